"""Runs a plan on this machine."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from shelf.building.compile.preflight import has_preflight, preflight
from shelf.building.compile.prepare import needs_of
from shelf.building.machine import Machine, budget_for
from shelf.building.pipeline import Pipeline
from shelf.building.plan.cell import Cell
from shelf.building.plan.planning import Build
from shelf.building.plan.rebuilds import remember_rebuild
from shelf.building.results import CellResult, Report
from shelf.building.run import Run
from shelf.channels.store import check_writable
from shelf.config.credentials import declared_secrets
from shelf.gpu import Gpu
from shelf.signing.trust import require_key
from shelf.support.groups import grouped
from shelf.toolchains.process import Watch
from shelf.toolchains.requirement_cache import overlay
from shelf.toolchains.toolbox import check_tools
from shelf_index.notify import Notify

logger = logging.getLogger(__name__)


def prepare(run: Run) -> None:
    """Finds now what would otherwise fail after hours of compiling."""
    compiled = [cells[0] for cells in run.plan.builds if run.compiles(cells)]
    if run.plan.request.publish:
        require_key(run.store, "publish a build")
    if compiled and run.plan.request.publish:
        check_writable(run.store)
    for cell in compiled:
        check_tools(cell.environment.facts.python_version)
        declared_secrets(cell.recipe.build.secrets, "build")
        _check_ahead(run, cell)
        remember_rebuild(cell)


def _check_ahead(run: Run, cell: Cell) -> None:
    """What a sibling brings is known only once that is built."""
    if has_preflight(cell) and not cell.siblings:
        needs, watch = needs_of(cell, cell.recipe.build.requires), Watch(lambda line: logger.debug("pip: %s", line))
        installed = overlay(cell.environment, needs, run.build_cache().lock(cell), watch)
        with cell.environment.scratch() as work:
            preflight(cell, work, installed.mount if installed else None)


def lanes(builds: Sequence[Build]) -> list[list[Build]]:
    """The Pythons of one recipe and arch go in turn, so that the later ones find the compiler cache warm."""
    return grouped(builds, lambda cells: (cells[0].recipe.name, cells[0].environment.channel))


class LocalRun:
    def __init__(self, run: Run, gpus: Sequence[Gpu], jobs: int | None, notify: Notify) -> None:
        self._run, self._gpus, self._jobs = run, gpus, jobs
        for cell, *_ in filter(run.compiles, run.plan.builds):
            if cell.recipe.build.gpu and all(gpu.arch != cell.environment.arch for gpu in gpus):
                arch = cell.environment.arch
                notify(f"warning: {cell.id} asks for a {arch} GPU while compiling; with none, it cross-compiles")

    def run(self, report: Report) -> list[CellResult]:
        plan = self._run.plan
        results = {result.id: result for result in run_here(self._run, plan.builds, report, self._gpus, self._jobs)}
        return [results[cell.id] for cell in plan.cells]


def run_here(
    run: Run,
    builds: Sequence[Build],
    report: Report,
    gpus: Sequence[Gpu],
    jobs: int | None = None,
    run_gpu_tests: bool = True,
) -> list[CellResult]:
    machine = Machine(budget_for(jobs), gpus, run_gpu_tests)
    ended = {cells[0].key: threading.Event() for cells in builds}

    def run_lane(lane: list[Build]) -> list[CellResult]:
        results = []
        try:
            for cells in lane:
                for awaited in run.plan.waits_for(cells):
                    if awaited[0].key in ended:
                        ended[awaited[0].key].wait()
                results += Pipeline(run, cells, machine, report, is_last_try=False).run()
                ended[cells[0].key].set()
        finally:
            for cells in lane:
                ended[cells[0].key].set()
        return results

    # Narrow builds first: they leave room for others beside them.
    ordered = sorted(lanes(builds), key=lambda lane: machine.budget.whole.jobs(lane[0][0].recipe.build))
    results: dict[str, CellResult] = {}
    with ThreadPoolExecutor(max(len(ordered), 1)) as pool:
        try:
            for lane_results in pool.map(run_lane, ordered):
                results.update((result.id, result) for result in lane_results)
        except BaseException:
            machine.budget.stop.set()
            run.sources.interrupt()
            raise

    for cells in builds:
        if any(results[cell.id].awaits_sibling for cell in cells):
            for result in Pipeline(run, cells, machine, report).run():
                results[result.id] = result.after(results[result.id])
    return list(results.values())
