"""Loads wheels and runs their GPU tests. Each result belongs to one digest, one image and one arch."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from shelf.evidence.results import CAUSE, NO_GPU
from shelf.evidence.runner import Load, Results, WheelSet, running, staying_in
from shelf.gpu import Gpu, runs_on
from shelf.signing.results import signed_results
from shelf.signing.trust import lacks_key
from shelf.support.secrets import scrub
from shelf.toolchains.entrances import Staging
from shelf.toolchains.environment import Environment
from shelf.toolchains.process import Watch
from shelf_index.blobs import put_small
from shelf_index.channel import Channel, Entry, Evidence, now
from shelf_index.state.evidence import TITLES
from shelf_index.state.records import EvidenceKind

logger = logging.getLogger(__name__)

# Gives the wheels that a set requires and the toolchain lacks.
Complete = Callable[[WheelSet], Sequence[Path]]
_LOG_BYTES = 4 << 20


@dataclass(frozen=True)
class Attempt:
    evidence: Evidence
    log: str = ""
    junit: bytes = b""
    staging: Staging | None = None  # it works for as long as the wheels are where they were

    def attached(self, channel: Channel, entry: Entry) -> Evidence:
        """Keeps the log and the report beside the wheel."""
        evidence = self.evidence
        if self.log:
            log = scrub(self.log[-_LOG_BYTES:]).encode()
            evidence = replace(evidence, log=channel.attach(entry, log, ".log"))
        if self.junit:
            evidence = replace(evidence, junit=channel.attach(entry, self.junit, ".xml"))
        return evidence

    def record(self, channel: Channel, entry: Entry) -> None:
        """Without the key only a failure is kept. A pass would count for nothing, and would hide a failure."""
        if self.evidence.status != "failed" and lacks_key(channel.store):
            logger.warning(
                "there is no signing key, so the %s of %s is not kept", TITLES[self.evidence.kind], entry.filename
            )
            return
        evidence = replace(self.attached(channel, entry), at=self.evidence.at or now())
        for suffix, statement in signed_results(channel, entry, [evidence]).items():
            put_small(channel.store, entry.path(channel.name) + suffix, statement)
        channel.record_evidence(entry.sha256, evidence)


def matching_gpus(gpus: Sequence[Gpu], arch: str, targets: Sequence[str] = ()) -> list[Gpu]:
    """Those that a channel of this arch is for, and that a wheel's kernels, if it has any, run on."""
    matching = [gpu for gpu in gpus if runs_on([arch], gpu.arch)]
    if targets:
        return [gpu for gpu in matching if runs_on(targets, gpu.arch)]
    return matching


def not_run(kind: EvidenceKind, environment: Environment, why: str, cause: str) -> Attempt:
    return Attempt(Evidence(kind, "not run", environment.place, environment.arch, why, facts={CAUSE: cause}))


def no_gpu(kind: EvidenceKind, environment: Environment, gpus: Sequence[Gpu]) -> Attempt:
    present = ", ".join(dict.fromkeys(gpu.arch for gpu in gpus)) or "no GPU"
    return not_run(kind, environment, f"it needs a {environment.arch} GPU, and this machine has {present}", NO_GPU)


def load_evidence(environment: Environment, load: Load) -> Evidence:
    evidence = Evidence("load", load.status, environment.place, environment.arch, load.detail, seconds=load.seconds)
    return replace(evidence, facts={CAUSE: NO_GPU}) if load.status == "not run" else evidence


def load_check(environment: Environment, wheels: WheelSet, complete: Complete, watch: Watch) -> Attempt:
    """Of the set's one subject."""
    results, log, staging = _check(environment, wheels, complete, watch, (), ())
    (load,) = results.loads.values()
    return Attempt(load_evidence(environment, load), "" if load.status == "passed" else log, staging=staging)


def gpu_tests(
    environment: Environment, wheels: WheelSet, projects: Collection[str], gpu: Gpu, complete: Complete, watch: Watch
) -> dict[str, Attempt]:
    """Runs these projects' tests alone, and then in one process with all the subjects."""
    results, log, staging = _check(environment, wheels, complete, watch, [gpu], projects)
    attempts = {}
    for project in projects:
        result = results.of(project)
        detail = result.detail or f"on a {gpu.arch} GPU"
        if results.together and result is not results.loads[project]:
            detail = f"passed alone, and failed with the others: {results.together.detail}"
        evidence = Evidence(
            "gpu", result.status, environment.place, environment.arch, detail, gpu=gpu.title, seconds=result.seconds
        )
        attempts[project] = Attempt(evidence, log, staging=staging)
    return attempts


def _check(
    environment: Environment,
    wheels: WheelSet,
    complete: Complete,
    watch: Watch,
    gpus: Sequence[Gpu],
    tests: Collection[str],
) -> tuple[Results, str, Staging]:
    def attempt(wheels: WheelSet) -> tuple[Results, str, Staging]:
        lines: list[str] = []
        with running(environment, wheels) as runner:
            results = runner.check(watch.also(lines.append), gpus=gpus, gpu_tests=tests)
        return results, "\n".join(lines), lambda tree: staying_in(tree, environment, wheels).check_entrance(gpus, tests)

    results, log, staging = attempt(wheels)
    if not any(load.lacks_package for load in results.loads.values()):
        return results, log, staging
    # Only now, since most checks need nothing more, and fetching needs a network.
    if more := complete(wheels):
        return attempt(wheels.adding(more))
    return results, log, staging
