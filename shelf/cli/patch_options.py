"""The arguments that `shelf edit` and `shelf bump` share."""

from pathlib import Path
from typing import Annotated

import typer

from shelf.cli import completion
from shelf.cli.options import toolchain_option
from shelf.gpu import parse_arch
from shelf.patching.target import View
from shelf.support.names import split_list

Recipe = Annotated[
    str, typer.Argument(metavar="RECIPE", help="A name or a folder.", autocompletion=completion.recipe_names)
]
Into = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The tree's folder; by default .shelf/edit/RECIPE in the project.")
]
Toolchain = Annotated[str | None, toolchain_option("Whose pin and patches; by default the project's.")]
Arch = Annotated[
    str | None,
    typer.Option(
        "--arch", metavar="ARCH", help="By default, the toolchain's first.", autocompletion=completion.arch_names
    ),
]
Options = Annotated[list[str] | None, typer.Option("--option", metavar="NAME,...", help="With this option's patches.")]
Drop = Annotated[bool, typer.Option("--drop", help="Go on without the patch at which it has stopped.")]
Continue = Annotated[bool, typer.Option("--continue", help="Go on, once the patch at which it stopped is mended.")]


def asked_view(toolchain: str | None, arch: str | None, options: list[str] | None) -> View:
    return View(toolchain=toolchain, arch=arch and parse_arch(arch), options=tuple(split_list(options or ())))


def recipe_argument(typed: str) -> str:
    """A folder is remembered by its whole path."""
    return str(Path(typed).expanduser().resolve()) if "/" in typed or typed == "." else typed.strip()
