"""Build trees. Each build gets a fresh one; that of a cell's last failure is kept, with the means to enter it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from shelf.building.compile.variables import secrets_of
from shelf.building.plan.cell import Cell
from shelf.config.settings import Settings
from shelf.support.edits import is_edited, leave
from shelf.support.locks import is_in_use, locked, using
from shelf.toolchains.base import Command
from shelf.toolchains.environments import Environments
from shelf_index.errors import UsageError, did_you_mean

_ENTRANCE = "shell.json"


@dataclass(frozen=True)
class Entrance:
    cells: list[str]
    toolchain: str
    arch: str
    python: str
    command: Command


@contextmanager
def fresh_tree(cell: Cell) -> Iterator[Path]:
    """Removed on success alone. Its path is the same each time if it can be, for hosts that cannot hide it."""
    folder, prefix = cell.environment.cache.work, cell.id.replace("/", "_") + "--"
    with ExitStack() as stack:
        with locked(folder / "trees.lock"):
            for earlier in folder.glob(f"{prefix}*"):
                is_the_source = Path(cell.recipe.source.path or "/").resolve().is_relative_to(earlier.resolve())
                if not (is_in_use(earlier) or is_edited(earlier) or is_the_source):
                    shutil.rmtree(earlier, ignore_errors=True)
            tree = _make_first_free(folder, prefix)
            stack.enter_context(using(tree))
        try:
            yield tree
        except BaseException:
            with suppress(OSError):  # a full disk is the build's to report
                leave(tree)
            raise
    shutil.rmtree(tree, ignore_errors=True)


def _make_first_free(folder: Path, prefix: str) -> Path:
    number = 1
    while True:
        try:
            (folder / f"{prefix}{number}").mkdir(mode=0o700)
        except FileExistsError:
            number += 1
        else:
            return folder / f"{prefix}{number}"


def save_entrance(tree: Path, cells: Sequence[Cell], command: Command) -> None:
    environment = cells[0].environment
    secrets = secrets_of(cells[0])
    command = replace(command, env={name: value for name, value in command.env.items() if name not in secrets})
    entrance = Entrance(
        [cell.id for cell in cells], environment.toolchain, environment.arch, environment.facts.python, command
    )
    (tree / _ENTRANCE).write_bytes(TypeAdapter(Entrance).dump_json(entrance))


def open_shell(settings: Settings, environments: Environments, cell: str, argv: Sequence[str]) -> int:
    files = sorted(settings.cache.work.glob(f"*/{_ENTRANCE}"), key=lambda file: file.stat().st_mtime)
    entrances = {file.parent: TypeAdapter(Entrance).validate_json(file.read_bytes()) for file in files}
    trees = {known: tree for tree, entrance in entrances.items() for known in entrance.cells}
    if cell not in trees:
        raise UsageError(
            f"no tree of {cell} is kept here", did_you_mean(cell, trees) or "Only a failed compile leaves one"
        )
    entrance = entrances[trees[cell]]
    environment = environments.open(entrance.toolchain, entrance.arch, entrance.python).for_compiling()
    shell = ["bash", "--norc"] if "bash" in environment.facts.programs else ["sh"]
    leave(trees[cell])  # a build that was killed could not
    with using(trees[cell]):
        return environment.builder.attach(replace(entrance.command, argv=argv or shell))
