"""A cell's kept tree: what it notes of its source, and of the step that failed in it."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shelf.building.plan.cell import Cell
from shelf.building.plan.request import Request
from shelf.building.results import TEST_PHASES, BuildFailed
from shelf.building.reuse.builds import compiled_folder
from shelf.config.recipe import Patch
from shelf.config.settings import Settings
from shelf.support.edits import EDITS, last_built_at, leave
from shelf.toolchains.entrances import (
    COMPILE,
    Entrance,
    KeptTree,
    TreeSource,
    note_failure,
    tree_of_build,
    write_kept,
)
from shelf.toolchains.log import BuildLog
from shelf.toolchains.shell import find_edited_tree
from shelf.toolchains.trees import discard_trees
from shelf_index.errors import ShelfError, UsageError

PATCH = "patch"
_OF_A_WHEEL = ("repair", "verify", "load", *TEST_PHASES)


@dataclass(frozen=True)
class KeptSource:
    top: Path
    earlier_edits: Path  # copies of the files that were edited before the build ran again
    left_ns: int  # when shelf left the tree
    recipe: str
    toolchain: str
    arch: str
    options: list[str]
    digest: str
    patches: list[Patch]


def save_entrances(tree: Path, top: Path, cells: Sequence[Cell], entrances: Mapping[str, Entrance]) -> None:
    """Ahead of the step, so that a build that is killed can be entered too."""
    cell = cells[0]
    source = TreeSource(
        typed=cell.typed,
        recipe=cell.recipe.name,
        toolchain=cell.environment.toolchain,
        arch=cell.environment.arch,
        options=cell.recipe.options,
        digest=cell.source.digest,
        patches=cell.patches,
        top=top.relative_to(tree),
    )
    kept = KeptTree(cells=[cell.id for cell in cells], key=cell.key, source=source, entrances=dict(entrances))
    write_kept(tree, kept)


def patch_entrance(tree: Path, failed: int) -> Entrance:
    """`failed` is the patch's place in the cell's list."""
    return Entrance(again=[[sys.executable, "-P", "-m", f"{__package__}.patch_again", str(tree), str(failed)]])


@contextmanager
def keeping_failure(cells: Sequence[Cell], request: Request, log: BuildLog) -> Iterator[None]:
    """Makes the phase that fails one that `shelf shell` can enter, and points `log.tree` at its tree."""
    try:
        yield
    except (ShelfError, OSError) as error:
        _keep_failure(error, cells, request, log)
        raise


def _keep_failure(error: ShelfError | OSError, cells: Sequence[Cell], request: Request, log: BuildLog) -> None:
    first, ids = cells[0], [cell.id for cell in cells]
    cause = error.message if isinstance(error, ShelfError) else str(error)
    staging = error.staging if isinstance(error, BuildFailed) else None
    try:
        if log.phase in _OF_A_WHEEL:
            log.tree = tree_of_build(first.environment.cache, ids, first.key, first.recipe.source.path)
            note_failure(log.tree, ids, log.phase, cause, staging or (lambda _: _going_on(first, request)))
        elif log.phase in (PATCH, COMPILE) and log.tree:
            note_failure(log.tree, ids, log.phase, cause, None)
    except OSError as trouble:  # it must not hide the failure itself
        log.write(f"shelf: the failed step cannot be kept for `shelf shell`: {trouble}")
        log.tree = None


def _going_on(cell: Cell, request: Request) -> Entrance:
    """For a step that shelf does itself. The build goes on from its compiled wheel, and publishes nothing."""
    environment, trial = cell.environment, request.model_copy(update={"publish": False})
    build = trial.command(cell.typed, environment.toolchain, environment.arch, environment.facts.python)
    wheel = next(compiled_folder(cell).glob("*.whl"), None)
    again = [["cd", str(Path.cwd())], [sys.executable, "-m", *build]]
    return Entrance(again=again, note=f"The compiled wheel is {wheel}" if wheel else "")


def discard_trees_of(cells: Sequence[Cell]) -> None:
    for cell in cells:
        discard_trees(cell.environment.cache, cell.id, cell.recipe.source.path)


def kept_source(settings: Settings, cell: str) -> KeptSource:
    tree, kept = find_edited_tree(settings, cell)
    source = kept.source
    if source is None:
        raise UsageError(
            f"the tree of {cell} has no source, since its wheel was not compiled there", "Leave --from out"
        )
    leave(tree)  # a build that was killed could not
    facts = source.recipe, source.toolchain, source.arch, source.options, source.digest, source.patches
    return KeptSource(tree / source.top, tree / EDITS, last_built_at(tree), *facts)
