"""Runs a plan while the user watches. `shelf build` and `shelf ship` share it."""

from collections.abc import Sequence
from pathlib import Path

import typer

from shelf.building.executors import local
from shelf.building.executors.shards import run_shard
from shelf.building.executors.slurm.resuming import resumed
from shelf.building.executors.slurm.run import SlurmRun
from shelf.building.parallel.shard import Shard
from shelf.building.plan import saved
from shelf.building.plan.planning import make_plan
from shelf.building.plan.request import Request
from shelf.building.results import CellResult
from shelf.building.run import Run
from shelf.cli import output, progress
from shelf.cli.build_options import INTERRUPTED, Executor
from shelf.config.settings import Settings
from shelf.gpu import detect_gpus
from shelf.signing.trust import lacks_key
from shelf.sources.cache import SourceCache
from shelf.support.locks import using
from shelf.support.secrets import SIGNING_KEY
from shelf.toolchains.environments import Environments
from shelf_index.errors import UsageError


def new_run(settings: Settings, request: Request, only: Sequence[str], offline: bool, executor: Executor) -> Run:
    sources, environments = SourceCache(settings.cache, offline), Environments(settings, output.note)
    run = Run(settings, sources, make_plan(settings, request, sources, environments, output.note, only))
    return resumed(run) if executor is Executor.slurm else run


def saved_run(settings: Settings, file: Path, only: Sequence[str], offline: bool) -> Run:
    sources = SourceCache(settings.cache, offline)
    return Run(settings, sources, saved.restore(settings, saved.read(file), only, sources, output.note))


def as_trial_without_key(run: Run) -> Run:
    if not (run.plan.request.publish and lacks_key(run.store)):
        return run
    output.note(
        f"There is no signing key here, so this is a trial: it publishes nothing. To publish, set {SIGNING_KEY}"
    )
    return run.with_request(publish=False)


def carry_out(run: Run, executor: Executor, jobs: int | None) -> list[CellResult]:
    """A result for each of the plan's cells, in their order."""
    local.prepare(run)
    if executor is Executor.slurm:
        execute = SlurmRun(run, jobs, output.note).run
    else:
        execute = local.LocalRun(run, detect_gpus(), jobs, output.note).run
    try:
        with using(run.settings.cache.root), progress.showing([cell.id for cell in run.plan.cells]) as report:
            return execute(report)
    except KeyboardInterrupt:
        output.note("Interrupted. The same command continues, and what was compiled is cached.")
        raise typer.Exit(INTERRUPTED) from None


def run_one_shard(run: Run, shard: Shard, jobs: int | None) -> list[CellResult]:
    if run.plan.request.shards != shard.of:
        raise UsageError(
            f"--shard {shard} needs a saved plan with that many", f"Make one with `shelf plan --shards {shard.of}`"
        )
    cache = run.settings.file.compiler_cache
    if not (cache.remote or cache.in_store):
        output.note("note: with in_store = false and no `remote`, only a builder with this cache folder gains from it")
    with using(run.settings.cache.root), progress.showing([cell.id for cell in run.plan.cells]) as report:
        return run_shard(run, shard, jobs, report)
