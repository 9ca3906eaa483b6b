"""Keeps the cores busy. A build that leaves them idle only lists its units, which are then compiled side by side.

The build runs in passes. A pass that recorded no unit was a real build, and only such a pass makes the wheel.
"""

import json
import logging
import re
import shutil
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from pydantic import BaseModel

from shelf.building.parallel.progress import Progress
from shelf.inside.compiling.arguments import SOURCES
from shelf.inside.compiling.pool import UNIT_ENDED
from shelf.inside.compiling.snapshot import SNAPSHOT
from shelf.support.secrets import scrub
from shelf.toolchains.base import Command, Mount
from shelf.toolchains.compiler_cache import STATS, cache_counts, refusal
from shelf.toolchains.environment import Environment
from shelf.toolchains.log import BuildLog
from shelf.toolchains.process import Outcome, Watch, without_colour
from shelf.toolchains.wrappers import UNITS, stop_surveying

logger = logging.getLogger(__name__)

MOST_SURVEYS = 3
_MISSING_LIBRARY = re.compile(r"cannot find -l[^\s:]+|unable to find library -l\S+")
_MANY_SOURCES = 4
_LISTING = "the survey, which only lists units"
_RECORD = {"record": ""}  # see inside/compiling/stand_in.py


class Unit(BaseModel):
    """From inside/compiling/pool.py."""

    id: str
    source: str
    status: int
    seconds: float
    output: str
    was_cached: bool = False
    refusal: str = ""  # why the compiler cache cannot hold it

    @property
    def was_compiled(self) -> bool:
        """Into the cache, by this run."""
        return not (self.was_cached or self.status or self.refusal)

    @property
    def outcome(self) -> str:
        if self.status:
            return "failed"
        if self.refusal:
            return f"cannot be cached: {self.refusal}"
        return "was cached" if self.was_cached else f"took {self.seconds:.1f} s"


class _Ended(BaseModel):
    """From inside/compiling/pool.py, as each unit ends."""

    unit: Unit
    is_kernel: bool
    kernels_left: int
    running: list[float]  # the seconds so far of each unit that is being compiled


@dataclass(frozen=True)
class Passes:
    """How to run one build."""

    run: Callable[[Watch], Outcome]
    reset: Callable[[], None]  # lays the source out afresh, at the same path
    remaining: Callable[[], float | None]  # seconds until the recipe's timeout


class Survey:
    def __init__(self, environment: Environment, command: Command, work: Mount, jobs: int, log: BuildLog) -> None:
        self.units: dict[str, Unit] = {}
        self.run = uuid.uuid4().hex
        self.peak_memory = 0
        self._environment = environment
        self._command = command
        self._work = work
        self._folder = work.path / UNITS
        self._jobs = jobs
        self._log = log
        self._compiled_before = 0
        self._is_listing = False

    @property
    def failed(self) -> list[Unit]:
        return [unit for unit in self.units.values() if unit.status]

    def counts(self) -> tuple[int, int]:
        """The real build's units, as hits and misses. One that this run compiled earlier is a miss."""
        hits, misses = cache_counts(self._work.path / STATS)
        compiled_before = min(self._compiled_before, hits)
        return hits - compiled_before, misses + compiled_before

    def adopt(self, units: Sequence[Unit], run: str) -> None:
        """Units that have been tried, here or by a shard. Those of a named `run` need not be preprocessed again."""
        for unit in units:
            (self._folder / "known" / unit.id).write_text(run)
            self.units[unit.id] = unit
            self._compiled_before += unit.was_compiled

    def build(self, passes: Passes, times: Mapping[str, float], surveys: int) -> Outcome:
        """Ends with a real build. `times` has the seconds that units took before, by id."""
        flags = self._first_flags()
        for _ in range(surveys):
            outcome = self._list_units(passes, flags)
            recorded = self.recorded()
            if not recorded:
                return outcome
            self._log.write("shelf: that pass was the survey. It only listed units, so its errors do not count")
            last = outcome if outcome.timed_out else self.compile(recorded, passes, times)
            passes.reset()  # also for `shelf shell`, which must not find the empty objects
            if last.timed_out:
                return last
            if not outcome.status:
                break
            flags = _RECORD  # it may have run what it compiled, and gets further now
        self._set_flags({})
        self._log.enter("compile", "the real build" if self.units else _counted(self._jobs, "job"))
        return self._noted(passes.run(self._log.watch))

    def list_units(self, passes: Passes) -> Outcome:
        return self._list_units(passes, _RECORD)

    def recorded(self) -> list[str]:
        return sorted(file.name for file in (self._folder / "recorded").iterdir() if file.name not in self.units)

    def compile(self, units: Sequence[str], passes: Passes, times: Mapping[str, float]) -> Outcome:
        self._log.enter("compile", f"{_counted(len(units), 'unit')}, {_counted(self._jobs, 'job')}")
        order = {"units": units, "seconds": dict(times), "jobs": self._jobs}
        order |= {"run": self.run, "steady": self._steady_folders()}
        (self._folder / "order.json").write_text(json.dumps(order))
        progress = Progress(units, times, self._jobs)

        def read(line: str) -> None:
            if not line.startswith(UNIT_ENDED):
                self._log.write(line)
                return
            ended = _Ended.model_validate_json(line.removeprefix(UNIT_ENDED))
            unit = self._ended(ended.unit)
            progress.add(unit.id, unit.seconds, ended.is_kernel)
            self._log.count(progress.done, len(units), progress.time_left(ended.kernels_left, ended.running), "units")

        self._log.count(0, len(units), None, "units")
        folder = self._environment.builder.where(self._work, UNITS)
        argv = [*self._environment.compiler_script("pool"), folder]
        command = replace(self._command, argv=argv, cwd=folder, timeout=passes.remaining())
        outcome = self._noted(self._environment.builder.run(command, replace(self._log.watch, on_line=read)))
        self._warn_of_refusals(units)
        return outcome

    def _warn_of_refusals(self, units: Sequence[str]) -> None:
        refused = [self.units[unit] for unit in units if unit in self.units and self.units[unit].refusal]
        if refused:
            logger.warning(
                "%s: ccache refuses %s, such as %s (%s). Those are compiled by each build itself; check their flags",
                self._log.cells[0],
                _counted(len(refused), "unit"),
                refused[0].source,
                refused[0].refusal,
            )

    def _first_flags(self) -> dict[str, str]:
        flags = {"watch": str(self._jobs)}
        sources = (path for path in (self._work.path / "source").rglob("*") if path.name.endswith(SOURCES))
        if len(list(islice(sources, _MANY_SOURCES))) == _MANY_SOURCES:
            flags["eager"] = "yes"
        return flags

    def _list_units(self, passes: Passes, flags: Mapping[str, str]) -> Outcome:
        self._set_flags(flags)
        self._is_listing = flags == _RECORD
        self._log.enter("compile", _LISTING if self._is_listing else _counted(self._jobs, "job"))
        return self._noted(passes.run(replace(self._log.watch, on_line=self._read_pass)))

    def _steady_folders(self) -> list[str]:
        """The toolchain's own headers. Direct mode hits only within a run, so it need not read them for every unit."""
        environment = self._environment
        folders = ["/usr/include", "/usr/lib", *environment.facts.package_folders]
        if environment.runtime:
            folders.append(f"{environment.runtime.root}/include")
        return [folder for folder in folders if not environment.builder.where(self._work).startswith(f"{folder}/")]

    def _ended(self, unit: Unit) -> Unit:
        stats = self._folder / "stats" / unit.id
        hits, _ = cache_counts(stats)
        refused = "" if unit.status else unit.refusal or refusal(stats)
        output = scrub(without_colour(unit.output))
        unit = unit.model_copy(update={"was_cached": bool(hits), "refusal": refused, "output": output})
        self.adopt([unit], self.run)
        for line in (f"shelf: {unit.source} {unit.outcome}", *unit.output.splitlines()):
            self._log.write(line)
        return unit

    def _set_flags(self, flags: Mapping[str, str]) -> None:
        """Before each pass. What the last one really compiled is counted, and is a hit from now on."""
        self._compiled_before += cache_counts(self._work.path / STATS)[1]
        (self._work.path / STATS).unlink(missing_ok=True)
        stop_surveying(self._work.path)
        for folder in (self._work.path / "dist", self._folder / SNAPSHOT):
            shutil.rmtree(folder, ignore_errors=True)
        for file in (self._folder / "running").iterdir():  # of compiles that were killed
            file.unlink()
        for name, text in flags.items():
            (self._folder / name).write_text(text)

    def _read_pass(self, line: str) -> None:
        if not self._is_listing and (self._folder / "record").exists():
            self._is_listing = True
            self._log.enter("compile", f"from here on, {_LISTING}")
        self._log.write(line)
        if (missing := _MISSING_LIBRARY.search(line)) and self.recorded():
            logger.warning("%s will probably fail when it links: %s", self._log.cells[0], missing[0])

    def _noted(self, outcome: Outcome) -> Outcome:
        self.peak_memory = max(self.peak_memory, outcome.peak_memory)
        return outcome


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
