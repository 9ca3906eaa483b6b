"""Runs a build in a prepared tree, or one shard of it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from shelf.building.compile.crates import with_crates
from shelf.building.compile.failures import compile_failure
from shelf.building.compile.grafting import with_grafts
from shelf.building.compile.leaks import findable, refuse_leaks
from shelf.building.compile.outputs import lock_files, made_assets, only_wheel
from shelf.building.compile.preflight import preflight
from shelf.building.compile.prepare import Prepared, lay_out_source, prepared_tree
from shelf.building.compile.recording import build_record
from shelf.building.compile.trees import save_entrances
from shelf.building.compile.variables import compile_command, fill, fill_each, secrets_of
from shelf.building.machine import Machine
from shelf.building.parallel.objects import ObjectCarrier
from shelf.building.parallel.reports import Reports, ShardReport, part_of
from shelf.building.parallel.shard import Shard
from shelf.building.parallel.survey import MOST_SURVEYS, Passes, Survey
from shelf.building.plan.cell import Cell
from shelf.building.plan.request import Request
from shelf.building.results import BuildFailed
from shelf.building.reuse.builds import Compiled, keep_compiled
from shelf.channels.history import PastBuild
from shelf.channels.objects import Entries
from shelf.config.settings import CompilerCache
from shelf.inside.launch import KEEPS_NETWORK
from shelf.sources.cache import SourceCache
from shelf.support.secrets import scrub
from shelf.support.units import parse_duration
from shelf.toolchains import diagnosis as kinds
from shelf.toolchains.base import Mount, WheelJob
from shelf.toolchains.compiler_cache import with_compiler_cache
from shelf.toolchains.diagnosis import Diagnosis
from shelf.toolchains.entrances import COMPILE, Entrance, inside
from shelf.toolchains.log import BuildLog
from shelf.toolchains.native import compiled_native
from shelf.toolchains.process import Outcome, Watch
from shelf.toolchains.requirement_cache import Lock, with_overlay
from shelf.toolchains.toolbox import toolbox
from shelf.wheels.record import Usage
from shelf_index.stores import Store

_IN_THE_SOURCE = ("applied", "already in the source")


@dataclass(frozen=True)
class Task:
    """One compile, and what earlier builds decide for it."""

    request: Request
    cells: Sequence[Cell]  # that share it. It is made for the first
    lock: Lock
    cache: CompilerCache
    cache_id: str
    sibling_wheels: Sequence[Path]
    sibling_versions: Mapping[str, str]


def can_survey(cell: Cell, cache: CompilerCache) -> bool:
    return cell.recipe.build.survey and cache.enabled and cell.environment.builder.builds_in_place


def compile_whole(task: Task, sources: SourceCache, store: Store, machine: Machine, log: BuildLog) -> Compiled:
    """Its tree stays, in case the wheel fails a later phase."""
    log.restart()
    with _claim(task.cells[0], machine, log) as jobs:
        try:
            with _prepared(task, sources, log, stays=True) as prepared:
                return _Compilation(task, prepared, sources, store, machine, jobs, log).whole()
        except BuildFailed as failure:
            if failure.kind != kinds.OUT_OF_MEMORY or jobs == 1:
                raise
        log.write(f"shelf: out of memory with {jobs} jobs; trying once more with {jobs // 2}")
        with _prepared(task, sources, log, stays=True) as prepared:
            return _Compilation(task, prepared, sources, store, machine, jobs // 2, log).whole()


def compile_shard(
    task: Task, shard: Shard, sources: SourceCache, store: Store, machine: Machine, log: BuildLog
) -> Usage:
    with _claim(task.cells[0], machine, log) as jobs, _prepared(task, sources, log) as prepared:
        return _Compilation(task, prepared, sources, store, machine, jobs, log).part(shard)


@contextmanager
def _claim(cell: Cell, machine: Machine, log: BuildLog) -> Iterator[int]:
    def say_so() -> None:
        log.enter("wait", "for cores and memory", logged=False)

    with machine.budget.claim(cell.recipe.build, say_so) as jobs:
        yield jobs


def _prepared(task: Task, sources: SourceCache, log: BuildLog, stays: bool = False) -> AbstractContextManager[Prepared]:
    return prepared_tree(sources, task.cells[0], task.lock, log, task.sibling_wheels, stays)


class _Compilation:
    def __init__(
        self,
        task: Task,
        prepared: Prepared,
        sources: SourceCache,
        store: Store,
        machine: Machine,
        jobs: int,
        log: BuildLog,
    ) -> None:
        self._task, self._prepared, self._sources, self._jobs, self._log = task, prepared, sources, jobs, log
        self._cell = cell = task.cells[0]
        self._environment = environment = cell.environment.for_compiling()
        self._work = work = Mount("work", prepared.tree, writable=True)
        build = cell.recipe.build
        self._gpus = [gpu for gpu in machine.gpus if build.gpu and gpu.arch == environment.arch]

        places = preflight(cell, work, prepared.packages)
        command = compile_command(cell, environment, work, jobs, places)
        command = replace(command, cwd=environment.builder.where(work, prepared.project), gpus=self._gpus)
        command = with_overlay(command, environment, prepared.packages)
        command = with_crates(command, environment, work, prepared.crates)
        command = with_compiler_cache(command, environment, task.cache, work, task.cache_id)
        self._command = replace(command, argv=[fill(word, cell, jobs, places) for word in build.command])
        self._before = [fill(word, cell, jobs, places) for word in build.before]
        settings = fill_each(build.config_settings, cell, jobs, places)
        facts = environment.facts
        self._job = WheelJob(work, prepared.project, toolbox(environment.cache), facts.python, facts.machine, settings)
        self._save_entrance()

        self._survey = Survey(environment, self._command, work, jobs, log)
        self._passes = Passes(self._run_pass, self._reset, self._remaining)
        self._reports = Reports(store, task.request, cell)
        self._objects = ObjectCarrier(store, cell, prepared.tree, findable(secrets_of(cell)), log)
        self._times = self._reports.unit_times() if can_survey(cell, task.cache) else {}
        self._diagnosis = Diagnosis()
        self._had_network = command.network
        self._peak_before = 0
        self._started = time.monotonic()

    def whole(self) -> Compiled:
        task, cell, survey = self._task, self._cell, self._survey
        of_shards: Entries = {}
        for report in self._reports.read():
            # Direct mode does not read the toolchain's headers, and another host's may differ.
            survey.adopt(report.units, "" if cell.environment.builder.why_unnamed else report.run)
            of_shards |= report.objects
        self._download_objects(of_shards)
        outcome = survey.build(self._passes, self._times, MOST_SURVEYS if can_survey(cell, task.cache) else 0)
        usage, has_failed = self._usage(*survey.counts()), bool(outcome.status or outcome.timed_out)
        if task.request.publish:
            self._objects.upload(is_whole=not has_failed)
        self._reports.keep_unit_times(self._times, list(survey.units.values()))
        if has_failed:
            raise compile_failure(cell, outcome, self._diagnosis, survey.failed)
        compiled = self._keep(usage)
        self._reports.drop()
        return compiled

    def part(self, shard: Shard) -> Usage:
        """Units that fail are left to the last job to report."""
        survey = self._survey
        self._download_objects({})
        survey.list_units(self._passes)
        survey.compile(part_of(survey.recorded(), self._times, shard), self._passes, self._times)
        units = list(survey.units.values())
        self._reports.write(shard, ShardReport(run=survey.run, units=units, objects=self._objects.upload_shard()))
        hits = sum(unit.was_cached for unit in units)
        return self._usage(hits, len(units) - hits)

    def _save_entrance(self) -> None:
        command, prepared = self._command, self._prepared
        build = command.argv or self._environment.builder.front_end(command.python, self._job)
        again = [["cd", command.cwd], *filter(None, [self._before]), list(build)]
        shell = replace(command, argv=()).adding(self._job.tools)
        entrance = Entrance(again=again, inside=inside(self._environment, shell, secrets_of(self._cell), True))
        save_entrances(prepared.tree, prepared.top, self._task.cells, {COMPILE: entrance})
        self._log.tree = prepared.tree

    def _download_objects(self, of_shards: Entries) -> None:
        if self._task.cache.enabled and self._task.cache.in_store:
            self._objects.download(of_shards)
            self._started = time.monotonic()

    def _keep(self, usage: Usage) -> Compiled:
        task, cell, project = self._task, self._cell, self._prepared.tree / self._prepared.project
        output: Path | list[Path]
        image_libraries: tuple[str, ...] = ()
        if cell.recipe.output.assets:
            output = made_assets(cell, project)
        else:
            wheel = only_wheel(self._prepared.tree / "dist")
            self._log.enter("repair")
            excluded, watch = cell.recipe.repair.exclude, self._log.watch
            drop = [fill(pattern, cell, self._jobs) for pattern in cell.recipe.repair.drop]
            output, image_libraries = with_grafts(
                self._environment, self._command, self._work, wheel, excluded, drop, watch, secrets_of(cell)
            )
        patches = dict(self._prepared.patches)
        refuse_leaks(output, secrets_of(cell))
        found = {
            "build_requirements": {name: scrub(pin) for name, pin in self._prepared.pins.items()},
            "siblings": dict(task.sibling_versions),
            "patches": tuple(name for name, outcome in patches.items() if outcome in _IN_THE_SOURCE),
            "patch_outcomes": patches,
            "lock_files": lock_files(cell, project, self._prepared.crates),
            "image_libraries": image_libraries,
            "native": compiled_native(self._prepared.tree),
            "had_network": self._had_network,
            "fixed_path": self._environment.builder.has_fixed_paths,
            "cross_compiled": cell.recipe.build.gpu and not self._gpus,
        }
        record = build_record(cell, output if isinstance(output, Path) else None, usage).model_copy(update=found)
        made = PastBuild(
            key=cell.key,
            python=record.python,
            plan=task.request.id,
            at=record.built_at,
            siblings=record.siblings,
            requirements=record.build_requirements,
            cache_id=task.cache_id,
        )
        return keep_compiled(cell, output, record, made, self._log.packed())

    def _run_pass(self, watch: Watch) -> Outcome:
        self._diagnosis = Diagnosis()
        builder, watch = self._environment.builder, watch.also(self._read)
        if self._before:
            outcome = builder.run(replace(self._command, argv=self._before, timeout=self._remaining()), watch)
            self._peak_before = max(self._peak_before, outcome.peak_memory)
            if outcome.status or outcome.timed_out:
                return outcome
        command = replace(self._command, timeout=self._remaining())
        return builder.run(command, watch) if command.argv else builder.build_wheel(command, self._job, watch)

    def _read(self, line: str) -> None:
        self._had_network |= line == KEEPS_NETWORK
        self._diagnosis.read(scrub(line))  # before a long line is cut, perhaps through a secret

    def _reset(self) -> None:
        lay_out_source(self._sources, self._cell, self._prepared.tree)
        if crates := self._prepared.crates:
            crates.write_locks(self._prepared.tree / self._prepared.project)

    def _remaining(self) -> float | None:
        limit = parse_duration(self._cell.recipe.build.timeout or "0")
        return max(self._started + limit - time.monotonic(), 0.001) if limit else None

    def _usage(self, hits: int, misses: int) -> Usage:
        seconds = round(time.monotonic() - self._started, 1)
        peak = max(self._survey.peak_memory, self._peak_before)
        return Usage(seconds=seconds, peak_memory=peak, jobs=self._jobs, cache_hits=hits, cache_misses=misses)
