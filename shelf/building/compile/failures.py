"""Turns whatever stopped a cell into a failure that people can act on."""

import errno
import os
import traceback
from collections.abc import Sequence

from shelf.building.parallel.survey import Unit
from shelf.building.plan.cell import Cell
from shelf.building.plan.request import Request
from shelf.building.results import BuildFailed, Failure
from shelf.sources.patches import PatchFailed
from shelf.support.secrets import scrub
from shelf.toolchains import diagnosis as kinds
from shelf.toolchains.diagnosis import Diagnosis
from shelf.toolchains.log import BuildLog
from shelf.toolchains.process import Outcome
from shelf_index.errors import ShelfError, StoreError

FREE_SPACE = "Free space with `shelf clean`, or move the trees with SHELF_WORK_DIR"
_GOING_ON = "Going on compiles only what changes"
_BEFORE_A_WHEEL = ("resolve", "wait", "fetch", "patch", "requirements", "compile")
_KILLED = 137
_HINTS = {
    kinds.OUT_OF_MEMORY: "Raise memory_per_job under [build], or pass a lower --jobs",
    kinds.DISK_FULL: FREE_SPACE,
    kinds.NETWORK: "Compiles have no network. Pin the download under [[source.extra]], or set [build] network = true",
    kinds.TIME_LIMIT: "Raise timeout under [build]; what was compiled is in the compiler cache",
    kinds.COMPILER: "Mend the source, or add a patch to the recipe; only what changes is compiled again",
}


def compile_failure(cell: Cell, outcome: Outcome, diagnosis: Diagnosis, units: Sequence[Unit]) -> BuildFailed:
    """`units` are those that failed when they were compiled ahead of the build."""
    kind, message = diagnosis.kind, diagnosis.headline or f"the build ended with status {outcome.status}"
    if outcome.timed_out:
        kind, message = kinds.TIME_LIMIT, f"the compile had not ended after {cell.recipe.build.timeout}"
    elif outcome.status == _KILLED and kind == kinds.OTHER:
        kind, message = kinds.OUT_OF_MEMORY, "the build was killed, as the kernel does when memory runs out"
    hint = "Check the network" if kind == kinds.NETWORK and cell.recipe.build.network else _HINTS.get(kind, "")
    excerpt = list(diagnosis.excerpt)
    if len(units) > 1:
        excerpt += ["", f"{len(units)} units do not compile:", *sorted(map(_first_error, units))]
    return BuildFailed(message, hint, kind, excerpt)


def _first_error(unit: Unit) -> str:
    diagnosis = Diagnosis()
    for line in unit.output.splitlines():
        diagnosis.read(line)
    return f"{unit.source}: {diagnosis.headline or f'status {unit.status}'}"


def describe_failure(error: Exception, cell: Cell, request: Request, log: BuildLog) -> Failure:
    known, kind = _explain(error)
    log.write(f"shelf: {log.phase} failed: {known}")
    if not isinstance(error, ShelfError | OSError):
        log.write("".join(traceback.format_exception(error)))
    return Failure(
        phase=log.phase,
        kind=kind,
        message=scrub(known.message),
        hint=scrub(known.hint) or (_GOING_ON if log.phase not in _BEFORE_A_WHEEL else ""),
        excerpt=list(map(scrub, known.excerpt)) if isinstance(known, BuildFailed) else [],
        tree=str(log.tree) if log.tree and log.tree.exists() else None,
        command=continuing_command(request, cell),
        exit_code=known.exit_code,
    )


def continuing_command(request: Request, cell: Cell) -> list[str]:
    environment = cell.environment
    return request.command(cell.typed, environment.toolchain, environment.arch, environment.facts.python)


def _explain(error: Exception) -> tuple[ShelfError, str]:
    match error:
        case BuildFailed():
            return error, error.kind
        case PatchFailed():
            return error, kinds.PATCH
        case ShelfError() | OSError() if _is_full_disk(error):
            return ShelfError(
                error.message if isinstance(error, ShelfError) else str(error)[:300], FREE_SPACE
            ), kinds.DISK_FULL
        case ShelfError():
            return error, kinds.NETWORK if isinstance(error, StoreError) else kinds.OTHER
        case OSError():
            return ShelfError(str(error)[:300], "Check the path and its permissions"), kinds.OTHER
    # One cell's surprise must not end the hours of work in the others.
    return ShelfError(
        f"{type(error).__name__}: {error}", "This is a fault in shelf; the log has the details"
    ), kinds.OTHER


def _is_full_disk(error: Exception) -> bool:
    """By its text, since git, pip and copytree pass on no errno."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT))
