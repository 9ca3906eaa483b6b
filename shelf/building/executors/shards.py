"""Compiles one shard of each of a plan's builds into the compiler cache. A later build of the plan makes the wheels."""

from contextlib import closing

from shelf.building.compile.compilation import can_survey, compile_shard
from shelf.building.compile.failures import describe_failure
from shelf.building.executors.local import lanes
from shelf.building.machine import Machine, budget_for
from shelf.building.parallel.reports import Reports
from shelf.building.parallel.shard import Shard
from shelf.building.plan.cell import Cell
from shelf.building.plan.planning import Build
from shelf.building.results import CellResult, Report
from shelf.building.run import Run
from shelf.toolchains.log import BuildLog
from shelf_index.errors import ShelfError


def sharded_builds(run: Run) -> list[Build]:
    """A recipe's later Pythons find nearly all in the cache, and so need no shards."""
    firsts = [lane[0] for lane in lanes(list(filter(run.compiles, run.plan.builds)))]
    return [cells for cells in firsts if can_survey(cells[0], run.settings.file.compiler_cache)]


def run_shard(run: Run, shard: Shard, jobs: int | None, report: Report) -> list[CellResult]:
    machine = Machine(budget_for(jobs), gpus=())
    results = []
    for cells in sharded_builds(run):
        results.append(_run(run, cells[0], shard, machine, report))
        report(results[-1])
    return results


def _run(run: Run, cell: Cell, shard: Shard, machine: Machine, report: Report) -> CellResult:
    result = CellResult(id=cell.id, status="built", channel=cell.environment.channel, key=cell.key)
    log = BuildLog(run.settings.cache, [f"{cell.id}.shard-{shard.number}"], report, machine.budget.stop)
    log.cells = [cell.id]
    if Reports(run.store, run.plan.request, cell).has(shard):
        return result
    with closing(log), cell.environment.scratch() as scratch:
        log.restart()
        try:
            task = run.task([cell], scratch.path, log)
            result.usage = compile_shard(task, shard, run.sources, run.store, machine, log)
        except (ShelfError, OSError) as error:
            result.status, result.failure = "failed", describe_failure(error, cell, run.plan.request, log)
    result.log = str(log.path)
    return result
