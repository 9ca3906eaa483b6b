"""Submits what a plan lacks, a job for each build and one for each GPU test, and follows them to the end."""

import os
import time
from pathlib import Path

from shelf.building.compile.failures import describe_failure
from shelf.building.executors.local import lanes, run_here
from shelf.building.executors.shards import sharded_builds
from shelf.building.executors.slurm import cluster
from shelf.building.executors.slurm.job import Job
from shelf.building.executors.slurm.resuming import forget_run, remember_run
from shelf.building.executors.slurm.worker import Order
from shelf.building.fetch import cell_log, fetch_for_build
from shelf.building.plan.cell import Cell
from shelf.building.plan.planning import Build
from shelf.building.results import TEST_PHASES, CellResult, Report, failed
from shelf.building.run import Run
from shelf.config.settings import SlurmRequest
from shelf.support.groups import grouped
from shelf.support.secrets import is_secret
from shelf.toolchains.steps import Step
from shelf_index.errors import ShelfError, StoreError, UsageError
from shelf_index.notify import Notify

# The controller is shared with the whole wanted, so it is asked less and less often.
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 10
MOST_FAILURES = 30  # of squeue, in a row
_SETTLED = ("passed", "none")
Options = dict[str, str]


def _suite_needs_gpu(cell: Cell) -> bool:
    return bool(cell.recipe.test.pytest) and cell.recipe.test.gpu


class SlurmRun:
    def __init__(self, run: Run, jobs: int | None, notify: Notify) -> None:
        """Fails here, before anything is submitted, if the cluster cannot meet a request."""
        cluster.require_slurm()
        cluster.clear_environment()
        self._run = run
        self._jobs_flag = jobs
        self._notify = notify
        self._queue: dict[str, cluster.Queued] = {}
        self._running: list[Job] = []
        self._is_last_try = False
        self._results: dict[str, CellResult] = {}
        self._report: Report = lambda event: None
        self._verdicts: dict[str, str | None] = {}
        self._compile_options = {
            cell.key: (cell.recipe.build.gpu and self._options(cell, gpu=True, compiles=True))
            or self._options(cell, gpu=False, compiles=True)
            for cell, *others in run.plan.builds
            if run.compiles([cell, *others])
        }
        self._test_options = {
            cell.id: self._options(cell, gpu=True, compiles=False)
            for cell in run.plan.cells
            if cell.checks["has_gpu_test"] or _suite_needs_gpu(cell)
        }
        sharded = sharded_builds(run) if run.plan.request.shards else []
        self._shard_options = {cell.key: self._options(cell, gpu=False, compiles=True) for cell, *_ in sharded}

    @property
    def archs_with_gpu(self) -> list[str]:
        """Of those that have a test for one."""
        return [cell.environment.arch for cell in self._run.plan.cells if self._test_options.get(cell.id)]

    def run(self, report: Report) -> list[CellResult]:
        self._report = report
        # A saved plan holds no credential; Slurm hands jobs this environment.
        os.environ |= {name: value for name, value in self._run.plan.request.env.items() if is_secret(name, value)}
        remember_run(self._run)
        try:
            self._submit_builds()
            reused = [cells for cells in self._run.plan.builds if not self._run.compiles(cells)]
            self._finish_here(reused)
            self._wait()
            self._is_last_try = True
            self._finish_here([cells for cells in self._run.plan.builds if self._results[cells[0].id].awaits_sibling])
            self._wait()
        except KeyboardInterrupt:  # after any other trouble here the jobs go on, and a rerun follows them
            cluster.cancel([each for job in self._running for each in job.ids])
            forget_run(self._run)
            raise
        forget_run(self._run)
        return [self._results[cell.id] for cell in self._run.plan.cells]

    def _options(self, cell: Cell, gpu: bool, compiles: bool) -> Options:
        """Empty where shelf.toml names no GPU and the cluster has none."""
        settings, arch = self._run.settings.file.slurm, cell.environment.arch
        own = settings.arch.get(arch, SlurmRequest())
        wanted = settings.model_copy(update=own.model_dump(exclude_unset=True))
        options = cluster.options_for(cell, wanted, gpu, compiles)
        asked = " ".join(f"--{name}={value}" for name, value in options.items())
        if is_new := asked not in self._verdicts:
            self._verdicts[asked] = cluster.refusal(options)
        if (cause := self._verdicts[asked]) is None:
            return options
        if not gpu or wanted.gres:
            raise UsageError(
                f"the cluster cannot run a job with {asked}: {cause}", f"Mend [slurm.arch.{arch}] in shelf.toml"
            )
        if is_new:
            self._notify(
                f"warning: no job gets a GPU for {arch} ({cause}). Set gres under [slurm.arch.{arch}] in shelf.toml"
            )
        return {}

    def _finish_here(self, builds: list[Build]) -> None:
        """What needs no compile."""
        results = {}
        for result in run_here(self._run, builds, self._steps_only, gpus=()):
            earlier = self._results.get(result.id)
            results[result.id] = result.after(earlier) if earlier else result
        self._built([cell for cells in builds for cell in cells], results)

    def _submit_builds(self) -> None:
        queue = self._queue = cluster.queue()
        builds = [cells for cells in self._run.plan.builds if self._run.compiles(cells)]
        ids: dict[str, str] = {}  # by key
        for cells in builds:
            lane = next(lane for lane in lanes(builds) if cells in lane)
            awaited = [*lane[: lane.index(cells)], *self._run.plan.waits_for(cells)]
            job = self._job(cells, self._compile_options[cells[0].key], run_gpu_tests=False)
            if job.queued_in(queue) or self._fetched(cells):
                self._running.append(job)
                job.start(queue, after=[ids[build[0].key] for build in awaited if ids.get(build[0].key)])
                ids[cells[0].key] = job.id

    def _fetched(self, cells: list[Cell]) -> bool:
        """Compute nodes may have no network."""
        log = cell_log(cells, self._report)
        try:
            fetch_for_build(self._run, cells[0], log)
        except (ShelfError, OSError) as error:
            for cell in cells:
                failure = describe_failure(error, cell, self._run.plan.request, log)
                self._end(failed(cell.id, cell.environment.channel, cell.key, failure, log.path))
            return False
        finally:
            log.close()
        return True

    def _job(self, cells: list[Cell], options: Options, run_gpu_tests: bool) -> Job:
        order = Order(
            plan=self._run.saved(only=cells),
            cwd=str(Path.cwd()),
            store=self._run.settings.store,
            holds_gpu="gres" in options,
            run_gpu_tests=run_gpu_tests,
            jobs=self._jobs_flag,
        )
        for_shards = None if run_gpu_tests else self._shard_options.get(cells[0].key)
        return Job(self._run, cells, order, options, self._report, for_shards)

    def _built(self, cells: list[Cell], results: dict[str, CellResult]) -> None:
        self._results |= results
        for same_wheel in grouped(cells, lambda cell: (cell.environment.channel, cell.key)):
            first = same_wheel[0]
            result, options = results[first.id], self._test_options.get(first.id)
            is_untested = result.gpu_test not in _SETTLED or (_suite_needs_gpu(first) and result.suite not in _SETTLED)
            if result.awaits_sibling and not self._is_last_try:
                continue
            if options and is_untested and (not result.failure or result.failure.phase in TEST_PHASES):
                self._running.append(job := self._job(same_wheel, options, run_gpu_tests=True))
                job.start(self._queue)
            else:
                for cell in same_wheel:
                    self._end(results[cell.id])

    def _tested(self, results: dict[str, CellResult]) -> None:
        for cell, tested in results.items():
            built = self._results[cell]
            outcome = {
                "gpu_test": tested.gpu_test,
                "suite": tested.suite,
                "failure": tested.failure,
                "log": tested.log or built.log,
            }
            self._end(built.model_copy(update={**outcome, "status": "failed" if tested.failure else built.status}))

    def _wait(self) -> None:
        pause, failures = FIRST_PAUSE, 0
        while self._running:
            time.sleep(pause)
            pause = min(pause * 1.03, LONGEST_PAUSE)
            try:
                self._queue = cluster.queue()
            except StoreError as error:  # a controller that is restarting must not cost the jobs
                failures += 1
                if failures == 1:
                    self._notify(f"warning: {error.message}")
                if failures == MOST_FAILURES:
                    hint = "The jobs go on. When Slurm answers again, the same command follows them"
                    raise StoreError(f"{error.message} ({failures} times in a row)", hint) from None
                continue
            failures = 0
            for job in list(self._running):
                job.follow(self._queue)
                if job.done:
                    self._running.remove(job)
                    if job.is_test:
                        self._tested(job.results)
                    else:
                        self._built(job.cells, job.results)

    def _end(self, result: CellResult) -> None:
        self._results[result.id] = result
        self._report(result)

    def _steps_only(self, event: Step | CellResult) -> None:
        if isinstance(event, Step):
            self._report(event)
