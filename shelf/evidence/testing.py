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
from shelf.evidence.attempts import Attempt, gpu_tests, matching_gpus, no_gpu, not_run
from shelf.evidence.results import CANNOT_LOAD
from shelf.evidence.runner import WheelSet
from shelf.evidence.subjects import Subject, recipe_behind, subject_of
from shelf.evidence.suites import run_suite
from shelf.gpu import detect_gpus
from shelf.signing.releases import believed
from shelf.toolchains.entrances import Entrance, note_failure, tree_of_build
from shelf.toolchains.environment import Environment
from shelf.toolchains.environments import Environments
from shelf.toolchains.log import BuildLog
from shelf.toolchains.requirement_cache import cached_wheels
from shelf.wheels.scan import scan_wheel
from shelf_index.channel import Entry, Named
from shelf_index.errors import UsageError, did_you_mean
from shelf_index.notify import Notify
from shelf_index.state.pythons import exact_pythons, serving
from shelf_index.state.records import EvidenceKind


@dataclass(frozen=True)
class Tested:
    wheel: Entry
    python: str
    attempt: Attempt
    log: Path | None = None
    cell: str = ""  # that `shelf shell` enters, after a failure


@dataclass(frozen=True)
class Selection:
    name: str  # a channel, release or alias
    recipes: Sequence[str] = ()
    pythons: Sequence[str] = ()
    toolchain: str | None = None
    image: str | None = None
    options: Sequence[str] = ()  # of the recipes, that choose other tests


def run_tests(settings: Settings, selection: Selection, notify: Notify) -> list[Tested]:
    named = believed(find(open_store(settings), selection.name))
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
        if reason := self.environment.builder.toolchain.cannot_load:
            yield from self._not_run(wheels, reason)
            return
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
                yield self._tested(wheel, attempt)

    def _not_run(self, wheels: Sequence[Entry], reason: str) -> Iterator[Tested]:
        for wheel in wheels:
            kinds: dict[EvidenceKind, bool] = {"gpu": wheel.has_gpu_test, "suite": wheel.has_suite}
            for kind in filter(kinds.get, kinds):
                yield Tested(wheel, self.environment.facts.python, not_run(kind, self.environment, reason, CANNOT_LOAD))

    def _tested(self, wheel: Entry, attempt: Attempt) -> Tested:
        """Keeps a wheel's failure for `shelf shell`."""
        environment, staging = self.environment, attempt.staging
        if attempt.evidence.status != "failed" or staging is None:
            return Tested(wheel, environment.facts.python, attempt, self.log.path)

        def in_this_image(tree: Path) -> Entrance:
            entrance = staging(tree)
            assert entrance.inside
            entrance.inside.image = self.selection.image
            return entrance

        cell = f"{wheel.recipe or wheel.project}/{self.named.channel.name}/{environment.facts.python}"
        try:
            tree = tree_of_build(environment.cache, [cell], wheel.key or wheel.sha256)
            note_failure(tree, [cell], self.log.phase, attempt.evidence.detail, in_this_image)
        except OSError as error:  # the result must still be recorded
            self.notify(f"warning: the failed test cannot be kept for `shelf shell`: {error}")
            cell = ""
        return Tested(wheel, environment.facts.python, attempt, self.log.path, cell)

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
            yield self._tested(wheel, attempts[wheel.project])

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
