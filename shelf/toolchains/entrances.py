"""What a kept tree notes for `shelf shell`: how to get the environment of each phase, and run its step again."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from shelf.config.recipe import Patch
from shelf.support.cache import Cache
from shelf.support.files import write_whole
from shelf.support.locks import is_in_use
from shelf.support.secrets import scrub
from shelf.toolchains.base import Command
from shelf.toolchains.environment import Environment
from shelf.toolchains.trees import fresh_tree

logger = logging.getLogger(__name__)

COMPILE = "compile"
_FILE = "entrances.json"


class Inside(BaseModel):
    """A place in a toolchain."""

    toolchain: str
    arch: str
    python: str
    command: Command  # its arguments go before the shell's own, and may install what it is to see
    is_compiling: bool
    image: str | None = None  # in place of the toolchain's


class Entrance(BaseModel):
    again: list[list[str]]  # the commands that run the step again
    inside: Inside | None = None  # None for a step that shelf runs on this machine
    note: str = ""  # what else there is to look at


class TreeSource(BaseModel):
    """What a tree's source was made from."""

    typed: str  # the recipe's name or folder
    recipe: str
    toolchain: str
    arch: str
    options: list[str]
    digest: str
    patches: list[Patch]
    top: Path  # from the tree


class KeptTree(BaseModel):
    cells: list[str]
    key: str
    source: TreeSource | None = None  # None if the wheel was compiled elsewhere
    entrances: dict[str, Entrance] = {}  # by phase
    phase: str = COMPILE  # that failed
    cause: str = ""


# Puts into a tree what a failed step needs to run again.
Staging = Callable[[Path], Entrance]


def inside(environment: Environment, command: Command, secrets: Collection[str], is_compiling: bool) -> Inside:
    """`secrets` names the variables that must not be written down."""
    env = {name: value for name, value in command.env.items() if name not in secrets}
    return Inside(
        toolchain=environment.toolchain,
        arch=environment.arch,
        python=environment.facts.python,
        command=replace(command, env=env, timeout=None),
        is_compiling=is_compiling,
    )


def write_kept(tree: Path, kept: KeptTree) -> None:
    write_whole(tree / _FILE, kept.model_dump_json())


def read_kept(tree: Path) -> KeptTree | None:
    try:
        return KeptTree.model_validate_json((tree / _FILE).read_bytes())
    except (OSError, ValueError) as error:
        logger.debug("%s cannot be entered: %s", tree, error)
        return None


def all_kept_trees(cache: Cache) -> list[tuple[Path, KeptTree]]:
    """The oldest first."""
    trees = []
    for file in sorted(cache.work.glob(f"*/{_FILE}"), key=lambda file: file.stat().st_mtime_ns):
        if kept := read_kept(file.parent):
            trees.append((file.parent, kept))
    return trees


def kept_trees(cache: Cache) -> dict[str, tuple[Path, KeptTree]]:
    """The newest of each cell, by its id."""
    return {cell: (tree, kept) for tree, kept in all_kept_trees(cache) for cell in kept.cells}


def tree_of_build(cache: Cache, cells: Sequence[str], key: str, source: str | None = None) -> Path:
    """The kept tree in which a wheel was compiled, or else an empty one."""
    tree, kept = kept_trees(cache).get(cells[0], (None, None))
    if tree and kept and kept.key == key and not is_in_use(tree):
        return tree
    with fresh_tree(cache, cells[0], source) as tree:
        write_kept(tree, KeptTree(cells=list(cells), key=key))
    return tree


def note_failure(tree: Path, cells: Sequence[str], phase: str, cause: str, staging: Staging | None) -> None:
    """Without `staging`, the tree has that phase's entrance already."""
    kept = read_kept(tree)
    if kept is None:
        return
    if staging:
        earlier = {name: entrance for name, entrance in kept.entrances.items() if name == COMPILE}
        kept.cells, kept.entrances = list(cells), {**earlier, phase: staging(tree)}
    kept.phase, kept.cause = phase, scrub(cause)
    write_kept(tree, kept)
