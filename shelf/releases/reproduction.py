"""Builds a release's files again from their trails, and compares them with what it holds."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from shelf.building.machine import Machine, budget_for
from shelf.building.plan.cell import Cell
from shelf.building.publish.versions import time_of
from shelf.building.replay.recall import CannotReplay, Substitutes, recall_cell
from shelf.building.replay.run import replay, with_empty_cache
from shelf.building.results import Report
from shelf.channels.selectors import called
from shelf.channels.trails import Trail, read_trail
from shelf.channels.user import current_user
from shelf.config.settings import Settings
from shelf.evidence.attempts import Attempt
from shelf.gpu import detect_gpus
from shelf.signing.files import believed_file, believed_record
from shelf.sources.cache import SourceCache
from shelf.support.groups import grouped
from shelf.toolchains.log import BuildLog
from shelf.wheels.comparison import Difference, compare_files, compare_wheels
from shelf.wheels.record import BuildRecord
from shelf.wheels.scan import scan_wheel
from shelf_index.channel import Entry, Evidence, Named
from shelf_index.errors import Refused, ShelfError, UsageError, did_you_mean
from shelf_index.notify import Notify
from shelf_index.state.pythons import fits
from shelf_index.state.records import Release


@dataclass(frozen=True)
class Outcome:
    file: Entry
    status: Literal["reproduced", "differs", "cannot be reproduced"]
    reason: str = ""
    differences: Sequence[Difference] = ()
    kept: Sequence[Path] = ()  # the released file and the new one, or the log of a build that failed


@dataclass(frozen=True)
class Order:
    projects: Sequence[str] = ()
    given: Substitutes = field(default_factory=Substitutes)
    jobs: int | None = None
    out: Path = Path("reproduce")


def chosen_builds(release: Release, order: Order) -> list[list[Entry]]:
    """The files of each build. Dependencies are upstream's own files, so they count only where they are named."""
    files = [] if order.projects else [entry for entry in release.files if entry.kind != "dependency"]
    for name in order.projects:
        found = [entry for entry in release.files if entry.filename == Path(name).name] or called(release.files, name)
        if not found:
            known = [entry.project or entry.recipe or entry.filename for entry in release.files]
            raise UsageError(f"{release.tag} has no {name}", did_you_mean(name, known))
        files += found
    if order.given.source and len({entry.recipe for entry in files}) > 1:
        raise UsageError(
            "--source is for one project at a time", f"As in: shelf reproduce {release.tag} PROJECT --source DIR"
        )
    return grouped(
        dict.fromkeys(files), lambda entry: entry.key if entry.kind == "asset" and entry.key else entry.sha256
    )


class Reproduction:
    """One empty cache serves the whole run, so a recipe's second Python finds the objects of its first."""

    def __init__(
        self, settings: Settings, named: Named, order: Order, scratch: Path, report: Report, notify: Notify
    ) -> None:
        self._settings = with_empty_cache(settings, scratch / "cache")
        self._sources = SourceCache(self._settings.cache)
        self._named = named
        self._channel = named.channel
        self._order = order
        self._scratch = scratch
        self._machine = Machine(budget_for(order.jobs), detect_gpus())
        self._report = report
        self._notify = notify

    def run(self, builds: Sequence[Sequence[Entry]]) -> Iterator[Outcome]:
        for files in builds:
            with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                try:
                    yield from self._build(files, Path(folder))
                except ShelfError as error:
                    yield from (Outcome(file, "cannot be reproduced", str(error)) for file in files)

    def _build(self, files: Sequence[Entry], folder: Path) -> list[Outcome]:
        first = files[0]
        trail = self._trail(first)
        record = BuildRecord.model_validate(believed_record(self._channel, first))
        cell = recall_cell(
            self._settings, self._sources, trail, record, self._order.given, folder / "recipe", self._notify
        )
        siblings = [
            self._sibling(name, version, record.python, folder) for name, version in trail.facts.siblings.items()
        ]
        log = BuildLog(self._settings.cache, [cell.id], self._report, self._machine.budget.stop)
        try:
            with closing(log):
                made = replay(
                    cell,
                    trail.facts,
                    record,
                    time_of(first),
                    siblings,
                    self._sources,
                    self._channel.store,
                    self._machine,
                    log,
                    folder,
                )
        except ShelfError as error:
            kept = [self._keep(log.path, "logs", f"{first.filename}.log")] if log.written else []
            return [Outcome(file, "cannot be reproduced", f"{log.phase}: {error.message}", kept=kept) for file in files]
        return [self._compare(file, made, cell, folder) for file in files]

    def _trail(self, file: Entry) -> Trail:
        if file.recipe is None:
            raise CannotReplay(
                "it is upstream's own file" if file.kind == "dependency" else "it was uploaded, not built"
            )
        trail = read_trail(self._channel, file)
        if trail is None:
            raise CannotReplay("the store has no trail of it: an earlier shelf built it, or it was published by hand")
        return trail

    def _sibling(self, recipe: str, version: str, python: str, folder: Path) -> Path:
        for wheel in (*self._named.entries, *self._named.state.files()):
            its_version = "-".join(filter(None, (wheel.version, wheel.build_tag)))
            if wheel.kind == "wheel" and (wheel.recipe, its_version) == (recipe, version) and fits(wheel, python):
                return self._channel.download(believed_file(self._channel, wheel), folder / "siblings")
        raise CannotReplay(f"it was built against {recipe} {version}, which the store no longer has")

    def _compare(self, file: Entry, made: Sequence[Path], cell: Cell, folder: Path) -> Outcome:
        released = self._channel.download(file, folder / "released")
        if file.kind == "wheel":
            _require_true_record(released)
            rebuilt, differences = made[0], compare_wheels(released, made[0])
        elif namesakes := [path for path in made if path.name == file.filename]:
            rebuilt, differences = namesakes[0], compare_files(released, namesakes[0])
        else:
            return Outcome(file, "differs", differences=[Difference(file.filename, "missing")])
        if differences:
            kept = [self._keep(released, "released", file.filename), self._keep(rebuilt, "rebuilt", file.filename)]
            return Outcome(file, "differs", differences=differences, kept=kept)
        self._record(file, cell)
        return Outcome(file, "reproduced")

    def _record(self, file: Entry, cell: Cell) -> None:
        """Someone who can only read the store still gets the answer."""
        by, environment = current_user(), cell.environment
        evidence = Evidence("reproduction", "passed", environment.place, environment.arch, f"by {by}", facts={"by": by})
        try:
            Attempt(evidence).record(self._channel, file)
        except ShelfError as error:
            self._notify(f"The match of {file.filename} is not kept in the store: {error.message}")

    def _keep(self, path: Path, kind: str, name: str) -> Path:
        folder = self._order.out / kind
        folder.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copyfile(path, folder / Path(name).name))


def _require_true_record(wheel: Path) -> None:
    """A payload is read from RECORD, which anyone who swapped a member would have left as it was."""
    for finding in scan_wheel(wheel, archs=()).findings:
        if finding.severity == "error":
            raise Refused(f"the released wheel is unsound: {finding}")
