"""Takes what a build left, or what the store holds, into one channel: checked, published and tested."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from shelf.building.plan.cell import Cell
from shelf.building.plan.request import Request
from shelf.building.publish import finish, versions
from shelf.building.publish.dependencies import Dependencies, NotBuilt
from shelf.building.publish.keeping import same_assets, same_wheel
from shelf.building.publish.losses import refuse_lost_binaries
from shelf.building.results import BuildFailed, CellResult
from shelf.building.reuse.builds import Compiled, Stored
from shelf.channels.history import PastBuild, remember_build
from shelf.channels.payloads import local_payload, refuse_yanked, stored_payload
from shelf.channels.publish import Built, publish_assets, publish_report
from shelf.channels.trails import Trail
from shelf.evidence.attempts import Attempt, matching_gpus, not_run
from shelf.evidence.one_wheel import try_wheel
from shelf.evidence.results import NO_SIBLING
from shelf.gpu import Gpu
from shelf.sources.cache import SourceCache
from shelf.support.hashing import file_digest
from shelf.toolchains.entrances import Staging
from shelf.toolchains.log import BuildLog
from shelf.wheels.record import BuildRecord
from shelf.wheels.report import WheelReport
from shelf.wheels.scan import scan_wheel
from shelf_index.channel import Channel, Entry, Evidence
from shelf_index.state.evidence import TITLES, deciding, suite_lines
from shelf_index.state.records import EvidenceKind

DIST = Path("dist")


class Delivery:
    """Fills in `result` as it goes, so that a failure leaves what was reached."""

    def __init__(
        self,
        request: Request,
        channel: Channel,
        cells: Sequence[Cell],
        dependencies: Mapping[str, Dependencies],
        result: CellResult,
        gpus: Sequence[Gpu],
        scratch: Path,
        log: BuildLog,
    ) -> None:
        """`dependencies` has those of each cell, by its id."""
        self._request = request
        self._channel = channel
        self._cells = cells
        self._first = cells[0]
        self._environment = cells[0].environment
        self._dependencies = dependencies
        self._result = result
        self._gpus = gpus
        self._scratch = scratch
        self._log = log
        self._stagings: dict[EvidenceKind, Staging | None] = {}  # of each kind's last try

    def deliver(self, compiled: Compiled, sources: SourceCache, trail: Trail, is_new: bool) -> None:
        """`is_new` is false for a wheel of this channel that is only stamped again."""
        finish.refuse_native(self._first, compiled.record)
        if compiled.assets:
            self._deliver_assets(compiled, trail)
            return
        first, result, channel = self._first, self._result, self._channel
        self._log.enter("repair")
        stamp = versions.stamp_for(self._request.stamp, self._cells, compiled.record, channel)
        finished = finish.finish_wheel(sources, first, compiled, stamp, self._scratch, self._log)
        report = finished.report

        self._log.enter("verify", report.filename)
        result.notes += [*finish.check(report, self._cells), *finished.notes]
        payload = local_payload(report.path)
        if self._request.publish:
            refuse_yanked(channel, report.filename, payload)
        if kept := same_wheel(channel, first, compiled, report.filename, payload):
            self._keep(kept)
            return
        if is_new and self._request.publish and not self._request.accept_loss:
            refuse_lost_binaries(report, first, channel, self._scratch)
        if compiled.record.cross_compiled:
            result.notes.append(
                f"cross-compiled: the recipe asks for a {first.environment.arch} GPU, and none was visible"
            )
        loaded = self._try("load", report).evidence
        self._show(loaded)

        result.wheel, result.files = report.filename, {report.filename: report.sha256}
        entry = None
        if self._request.publish:
            self._log.enter("publish", channel.name)
            built = self._built(compiled, finish.placed(compiled.record, first), trail)
            entry = publish_report(channel.store, channel.name, report, [loaded], debug=finished.debug, built=built)
            self._remember(compiled.made, [entry])
        else:
            result.path = _to_dist(report.path)
        self._test(entry, report.targets, lambda: report)

    def reuse(self, stored: Stored) -> None:
        """A new image costs a load check and the tests; an old one costs nothing."""
        if stored.assets:
            self._reuse_assets(stored)
            return
        entry, result, channel = stored.entry, self._result, stored.channel
        yanked = (wheel for wheel in channel.read().wheels() if wheel.yanked is not None)
        if self._request.publish and any(wheel.key == entry.key for wheel in yanked):  # under another stamp
            refuse_yanked(channel, entry.filename, stored_payload(channel, entry))
        result.wheel, result.files = entry.filename, {entry.filename: entry.sha256}

        @cache
        def downloaded() -> WheelReport:
            self._log.enter("download", entry.filename)
            return scan_wheel(channel.download(entry, self._scratch))

        loaded = self._known(entry, "load")
        is_settled = loaded and (loaded.status == "passed" or self._environment.builder.toolchain.cannot_load)
        if not loaded or not is_settled:
            loaded = self._try("load", downloaded(), entry).evidence
        self._show(loaded)
        if self._request.publish:
            self._log.enter("publish", channel.name, logged=False)
            channel.make_current(entry.filename)
        else:
            result.path = _to_dist(downloaded().path)
        self._test(entry, entry.targets, downloaded)

    def _keep(self, kept: Stored) -> None:
        self._log.write(f"shelf: the build gave the payload of {kept.entry.filename}, which stays")
        self._result.is_kept = True
        if self._request.publish:
            self._remember(kept.made, kept.files)
        self.reuse(kept)

    def _built(self, compiled: Compiled, record: BuildRecord, trail: Trail) -> Built:
        log = compiled.log.read_bytes() if compiled.log.exists() else None
        locked = trail.with_locks(compiled.made.requirements, compiled.made.siblings)
        return Built(record, locked, self._request.id, log)

    def _remember(self, made: PastBuild, files: Sequence[Entry]) -> None:
        """For this plan too, which has just taken the build as its own."""
        made = made.model_copy(update={"plan": self._request.id, "files": [file.slot for file in files]})
        remember_build(self._channel.store, self._channel.name, self._first.recipe.name, made)

    def _leave_assets(self, assets: Sequence[Path]) -> None:
        self._result.load = "none"
        self._result.files = {path.name: file_digest(path) for path in assets}
        for path in reversed(assets):
            self._result.path = _to_dist(path)

    def _deliver_assets(self, compiled: Compiled, trail: Trail) -> None:
        if not self._request.publish:
            self._leave_assets(compiled.assets)
            return
        self._result.load = "none"
        if kept := same_assets(self._channel, self._first, compiled):
            self._keep(kept)
            return
        self._log.enter("publish", self._channel.name)
        record = finish.placed(compiled.record, self._first)
        # Assets have no stamp, so only their key tells two builds apart.
        if any(asset.key == record.key for asset in self._channel.read().built_assets()):
            record = record.model_copy(update={"key": f"{self._first.key}.{self._request.id}"})
        built = self._built(compiled, record, trail)
        assets = publish_assets(self._channel.store, self._channel.name, compiled.assets, record, built)
        self._remember(compiled.made, assets)
        self._result.files = {asset.filename: asset.sha256 for asset in assets}

    def _reuse_assets(self, stored: Stored) -> None:
        if not self._request.publish:
            self._leave_assets(stored.download(self._scratch / "stored").assets)
            return
        self._channel.make_assets_current(stored.record.key)
        self._result.load = "none"
        self._result.files = {asset.filename: asset.sha256 for asset in stored.assets}

    def _test(self, entry: Entry | None, targets: Sequence[str], report: Callable[[], WheelReport]) -> None:
        """Both kinds run, and only then does a failure end the cell."""
        failures = []
        kinds: tuple[EvidenceKind, ...] = ("gpu", "suite")
        for kind in kinds:
            evidence = self._known(entry, kind) if entry else None
            if (evidence is None or evidence.status != "passed") and self._can_run(kind, targets):
                evidence = self._try(kind, report(), entry).evidence
                if evidence.status == "failed":
                    failures.append((self._log.phase, evidence))
            if evidence:
                setattr(self._result, "gpu_test" if kind == "gpu" else "suite", evidence.status)
                self._result.notes += suite_lines(evidence) if evidence.status == "passed" else []
        if failures:
            self._log.phase, evidence = failures[0]
            raise BuildFailed(evidence.detail, excerpt=suite_lines(evidence), staging=self._stagings[evidence.kind])

    def _can_run(self, kind: EvidenceKind, targets: Sequence[str]) -> bool:
        has_gpu, suite = bool(matching_gpus(self._gpus, self._environment.arch, targets)), self._first.recipe.test
        if kind == "gpu":
            return self._first.checks["has_gpu_test"] and has_gpu
        return bool(suite.pytest) and (has_gpu or not suite.gpu)

    def _try(self, kind: EvidenceKind, report: WheelReport, entry: Entry | None = None) -> Attempt:
        """A wheel that serves several Pythons is loaded in each, and tested in the first."""
        for cell in self._cells if kind == "load" else self._cells[:1]:
            self._log.enter("gpu test" if kind == "gpu" else kind, cell.environment.facts.python)
            dependencies = self._dependencies[cell.id]
            try:
                attempt = try_wheel(
                    kind, report, cell.environment, cell.recipe, dependencies, self._gpus, self._log.watch
                )
            except NotBuilt as absent:
                attempt = not_run(kind, cell.environment, absent.message, NO_SIBLING)
            if attempt.evidence.status != "passed":
                break
        self._stagings[kind] = attempt.staging
        if entry and self._request.publish:
            attempt.record(self._channel, entry)
        if attempt.evidence.status == "not run":
            title = "load check" if kind == "load" else TITLES[kind]
            self._result.notes.append(f"{title} not run: {attempt.evidence.detail}")
        return attempt

    def _known(self, entry: Entry, kind: EvidenceKind) -> Evidence | None:
        return deciding(entry.evidence, kind, self._environment.place, self._environment.arch)

    def _show(self, loaded: Evidence) -> None:
        self._result.load = loaded.status
        if loaded.status == "failed":
            raise BuildFailed(loaded.detail, staging=self._stagings.get("load"))


def _to_dist(file: Path) -> str:
    DIST.mkdir(exist_ok=True)
    return str(Path(shutil.copy(file, DIST)).resolve())
