"""Carries the cells that share one build from wherever earlier work left them to published and tested."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from shelf.building.compile.compilation import compile_whole
from shelf.building.compile.failures import describe_failure
from shelf.building.compile.trees import discard_trees_of, keeping_failure
from shelf.building.machine import Machine
from shelf.building.plan.cell import Cell
from shelf.building.plan.rebuilds import forget_rebuild
from shelf.building.publish.delivery import Delivery
from shelf.building.publish.trail import trail_of
from shelf.building.results import CellResult, Report
from shelf.building.reuse.builds import Compiled, Stored, compiled_folder
from shelf.building.run import Run
from shelf.channels.payloads import Yanked
from shelf.support.groups import grouped
from shelf.support.locks import locked
from shelf.toolchains.log import BuildLog
from shelf.toolchains.process import Stopped
from shelf.wheels.record import Usage
from shelf_index.channel import Channel


class Pipeline:
    def __init__(
        self, run: Run, cells: Sequence[Cell], machine: Machine, report: Report, is_last_try: bool = True
    ) -> None:
        self._run = run
        self._request = run.plan.request
        self._cells = cells
        self._machine = machine
        self._report = report
        self._is_last_try = is_last_try
        self._log = BuildLog(run.settings.cache, [cell.id for cell in cells], report, machine.budget.stop)
        self._failure: Exception | None = None
        self._usage: dict[str, Usage] = {}  # by the cell that compiled

    def run(self) -> list[CellResult]:
        results, first = [], self._cells[0]
        try:
            # A second process that wants the same key waits, and then finds it built or its objects cached.
            with locked(compiled_folder(first).with_suffix(".lock"), self._wait_for_twin):
                for cells in grouped(self._cells, lambda cell: cell.environment.channel):
                    results += self._channel(cells)
                if not any(result.failure for result in results):
                    forget_rebuild(first)
                    discard_trees_of(self._cells)
                    if self._request.publish:
                        shutil.rmtree(compiled_folder(first), ignore_errors=True)
        finally:
            self._log.close(self._run.store if self._request.publish else None)
        return results

    def _wait_for_twin(self) -> None:
        if self._log.watch.stop.is_set():
            raise Stopped
        self._log.enter("wait", "for another process with the same build", logged=False)

    def _channel(self, cells: list[Cell]) -> list[CellResult]:
        first, log = cells[0], self._log
        log.cells = [cell.id for cell in cells]
        result = CellResult(id=first.id, status="reused", channel=first.environment.channel, key=first.key)
        result.gpu_test = "not run" if first.checks["has_gpu_test"] else "none"
        result.suite = "not run" if first.checks["suite"] else "none"
        try:
            # A failure is kept while the files in the scratch folder are still there.
            with first.environment.scratch() as scratch, keeping_failure(cells, self._request, log):
                self._advance(cells, result, scratch.path)
            result.status = "built" if self._usage and not result.is_kept else "reused"
        except Stopped:
            raise
        except Exception as error:
            result.status, result.failure = "failed", describe_failure(error, first, self._request, log)
        result.log = str(log.path) if log.written else None

        results = []
        for cell in cells:
            usage = self._usage.get(cell.id)
            results.append(result.model_copy(update={"id": cell.id, "usage": usage}))
            if not result.awaits_sibling or self._is_last_try:
                self._report(results[-1])
        return results

    def _advance(self, cells: list[Cell], result: CellResult, scratch: Path) -> None:
        run, first, log = self._run, cells[0], self._log
        if not self._usage:
            log.enter("resolve", logged=False)
        cache, channel = run.build_cache(), Channel(run.store, first.environment.channel)
        found = cache.find(first)
        if not found and self._request.publish and (yanked := cache.yanked(first)):
            raise Yanked(channel.name, yanked)

        gpus = self._machine.gpus if self._machine.run_gpu_tests else ()
        dependencies = {cell.id: run.dependencies(cell, scratch, log) for cell in cells}
        delivery = Delivery(self._request, channel, cells, dependencies, result, gpus, scratch, log)
        if isinstance(found, Stored) and found.serves(first) and found.fits(cells):
            delivery.reuse(found)
            return
        trail = trail_of(first, run.settings.root)
        if isinstance(found, Stored):
            log.enter("download", found.entry.filename)
            delivery.deliver(found.download(scratch / "stored"), run.sources, trail, found.channel.name != channel.name)
        else:
            delivery.deliver(found or self._compile(cells, scratch), run.sources, trail, is_new=True)

    def _compile(self, cells: list[Cell], scratch: Path) -> Compiled:
        """Other channels find what it leaves, or share its failure."""
        if self._failure:
            raise self._failure
        run, sharing = self._run, [*cells, *(cell for cell in self._cells if cell not in cells)]
        try:
            task = run.task(sharing, scratch, self._log)
            compiled = compile_whole(task, run.sources, run.store, self._machine, self._log)
        except Exception as error:
            self._failure = error
            raise
        self._usage[cells[0].id] = compiled.record.usage
        return compiled
