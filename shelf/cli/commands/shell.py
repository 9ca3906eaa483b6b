"""`shelf shell`."""

import shlex
from collections.abc import Iterator
from typing import Annotated

import typer

from shelf.cli import output
from shelf.cli.cell_argument import Cell, cell_id
from shelf.config.settings import load_settings
from shelf.toolchains.entrances import COMPILE
from shelf.toolchains.shell import AGAIN, Shell, find_shell


def run(
    cell: Cell,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Instead of a shell.")] = None,
    phase: Annotated[
        str | None, typer.Option("--phase", metavar="PHASE", help="Instead of the one that failed: compile.")
    ] = None,
) -> None:

    cell = cell_id(cell)
    shell = find_shell(load_settings(), cell, phase, output.note)
    if not command:
        output.note("\n".join(_greeting(cell, shell)))
    raise typer.Exit(shell.run(command or ()))


def _greeting(cell: str, shell: Shell) -> Iterator[str]:
    kept, source = shell.kept, shell.kept.source
    if kept.cause:
        yield f"{cell} failed in {kept.phase}: {kept.cause.splitlines()[0]}"
    image = shell.environment.builder.image if shell.environment else None
    yield f"This is the environment of its {shell.phase} phase, {f'in {image}' if image else 'on this machine'}."
    if shell.entrance.note:
        yield f"{shell.entrance.note}."
    steps = {"run the step again": AGAIN}
    if source is None:
        steps["get its source"] = shlex.join(["shelf", "edit", cell.partition("/")[0]])
    elif kept.phase == "patch":
        edit = ["shelf", "edit", source.typed, "--toolchain", source.toolchain, "--arch", source.arch]
        steps["mend the patch for good"] = shlex.join(edit)
    else:
        yield f"The source is in {shell.where(source.top)}, and your edits there stay."
        if shell.phase != COMPILE:
            yield f"Here `{AGAIN}` takes the wheel as it was built. Only a new build has your edits."
            steps["compile, from outside"] = shlex.join(["shelf", "shell", cell, "--phase", COMPILE])
        steps["get edits ready to build, from outside"] = shlex.join(["shelf", "edit", source.typed, "--from", cell])
        save = ["shelf", "edit", source.typed, "--from", cell, "--save", "-m", "What it mends"]
        steps["keep edits as a patch, from outside"] = shlex.join(save)
    for title, command in steps.items():
        yield f"  {f'{title}:':<{max(map(len, steps)) + 2}}{command}"
