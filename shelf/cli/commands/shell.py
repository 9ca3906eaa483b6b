"""`shelf shell`."""

from typing import Annotated

import typer

from shelf.building.compile.trees import open_shell
from shelf.cli import output
from shelf.cli.cell_argument import Cell, cell_id
from shelf.config.settings import load_settings
from shelf.toolchains.environments import Environments


def run(
    cell: Cell,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Instead of a shell.")] = None,
) -> None:

    settings = load_settings()
    raise typer.Exit(open_shell(settings, Environments(settings, output.note), cell_id(cell), command or ()))
