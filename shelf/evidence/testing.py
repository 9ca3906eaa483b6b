"""Tests published wheels on this machine: their GPU tests, alone and in one process, and then upstream's suites."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from shelf.channels.names import split_channel
from shelf.channels.selectors import called
from shelf.channels.store import find, open_store
from shelf.config.settings import Settings
from shelf.evidence.attempts import Attempt, gpu_tests, matching_gpus, no_gpu
from shelf.evidence.metadata import serving
from shelf.evidence.runner import WheelSet
from shelf.evidence.subjects import Subject, recipe_behind, subject_of
from shelf.evidence.suites import run_suite
from shelf.gpu import detect_gpus
from shelf.toolchains.environment import Environment
from shelf.toolchains.environments import Environments
from shelf.toolchains.log import BuildLog
from shelf.toolchains.requirement_cache import cached_wheels
from shelf.wheels.scan import scan_wheel
from shelf_index.channel import Entry, Named
from shelf_index.errors import UsageError, did_you_mean
from shelf_index.notify import Notify
from shelf_index.state.pythons import exact_pythons


@dataclass(frozen=True)
class Tested:
    wheel: Entry
    python: str
    attempt: Attempt
    log: Path | None = None


@dataclass(frozen=True)
class Selection:
    name: str  # a channel, release or alias
    recipes: Sequence[str] = ()
    pythons: Sequence[str] = ()
    toolchain: str | None = None
    image: str | None = None
    options: Sequence[str] = ()  # of the recipes, that choose other tests


def run_tests(settings: Settings, selection: Selection, notify: Notify) -> list[Tested]:
    named = find(open_store(settings), selection.name)
    toolchain, arch = split_channel(named.channel.name)
    wheels = _chosen([entry for entry in named.entries if entry.kind == "wheel"], selection)
    environments = Environments(settings, notify, selection.image)
    tested: list[Tested] = []
    for environment in environments.open_each(
        selection.toolchain or toolchain, arch, selection.pythons or exact_pythons(wheels)
    ):
        log = BuildLog(
            settings.cache,
            [f"tests/{environment.channel}/{environment.facts.python}"],
            lambda _: None,
            threading.Event(),
        )
        log.restart()
        with closing(log), environment.scratch() as scratch:
            tested += _Session(settings, selection, named, environment, scratch.path, log, notify).test(wheels)
    if not tested:
        message = f"{named.name} has no wheel with a GPU test or a suite for that Python"
        raise UsageError(message, f"See `shelf list {named.name}`")
    # A wheel that serves several Pythons has failed if it failed in any, so failures are recorded last.
    for result in sorted(tested, key=lambda result: result.attempt.evidence.status == "failed"):
        result.attempt.record(named.channel, result.wheel)
    return tested


def _chosen(wheels: list[Entry], selection: Selection) -> list[Entry]:
    if not selection.recipes:
        return wheels
    chosen = []
    for name in selection.recipes:
        found = called(wheels, name)
        if not found:
            raise UsageError(f"{selection.name} has no {name}", did_you_mean(name, (wheel.project for wheel in wheels)))
        chosen += found
    return chosen


@dataclass
class _Session:
    """The tests for one Python. Whichever are chosen, the whole set is installed."""

    settings: Settings
    selection: Selection
    named: Named
    environment: Environment
    scratch: Path
    log: BuildLog
    notify: Notify

    def __post_init__(self) -> None:
        installable = [entry for entry in self.named.entries if entry.kind != "asset"]
        self._entries = serving(installable, self.environment.facts.python)
        self._gpus = detect_gpus()

    def test(self, chosen: Sequence[Entry]) -> Iterator[Tested]:
        wheels = [entry for entry in self._entries if entry in chosen]
        covered = [wheel for wheel in wheels if matching_gpus(self._gpus, self.environment.arch, wheel.targets)]
        for wheel in wheels:
            if wheel.has_gpu_test and wheel not in covered:
                yield Tested(wheel, self.environment.facts.python, no_gpu("gpu", self.environment, self._gpus))
        if any(wheel.has_gpu_test for wheel in covered):
            yield from self._gpu_tests(covered)
        for wheel in wheels:
            if wheel.has_suite:
                self._enter("suite", [wheel])
                attempt = run_suite(
                    self.environment, self._subject(wheel), self._beside([wheel]), self._gpus, self.log.watch
                )
                yield Tested(wheel, self.environment.facts.python, attempt, self.log.path)

    def _gpu_tests(self, wheels: Sequence[Entry]) -> Iterator[Tested]:
        tested = [wheel for wheel in wheels if wheel.has_gpu_test]
        gpus = self._gpus
        for wheel in wheels:
            gpus = matching_gpus(gpus, self.environment.arch, wheel.targets) or gpus
        self._enter("gpu test", tested)
        installed = WheelSet([self._subject(wheel) for wheel in wheels], self._beside(wheels))
        projects = [wheel.project for wheel in tested]
        attempts = gpu_tests(self.environment, installed, projects, gpus[0], self._complete, self.log.watch)
        for wheel in tested:
            yield Tested(wheel, self.environment.facts.python, attempts[wheel.project], self.log.path)

    def _enter(self, phase: str, wheels: Sequence[Entry]) -> None:
        for wheel in wheels:
            self.notify(f"Testing {wheel.filename} in {self.environment.builder.image or 'this machine'} ({phase})")
        self.log.enter(phase, ", ".join(wheel.filename for wheel in wheels))

    def _complete(self, wheels: WheelSet) -> list[Path]:
        return cached_wheels(self.environment, [], wheels.paths, self.log.watch)

    @cached_property
    def _files(self) -> dict[Entry, Path]:
        return {entry: self.named.channel.download(entry, self.scratch) for entry in self._entries}

    def _beside(self, wheels: Sequence[Entry]) -> list[Path]:
        return [path for entry, path in self._files.items() if entry not in wheels]

    def _subject(self, wheel: Entry) -> Subject:
        report = scan_wheel(self._files[wheel])
        recipe = recipe_behind(self.settings, report, self.selection.options)
        return subject_of(report, self.environment, recipe, wheel.unused or ())
