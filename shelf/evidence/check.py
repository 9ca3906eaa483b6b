"""Takes a release through every check, for each Python that was asked for. Nothing in the store changes."""

import logging
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from shelf.channels.listing import cautions
from shelf.channels.names import split_channel
from shelf.channels.store import find, open_store
from shelf.config.settings import Settings
from shelf.evidence import metadata
from shelf.evidence.attempts import load_evidence, not_run
from shelf.evidence.linking import Linking
from shelf.evidence.results import CANNOT_LOAD, RULED_OUT, UNJUDGED, SetFinding, Verdict, errors
from shelf.evidence.runner import InstallFailed, Results, WheelSet, running
from shelf.evidence.subjects import Subject, recipe_behind, subject_of
from shelf.signing.releases import believed
from shelf.support.names import python_version
from shelf.toolchains.environment import Environment
from shelf.toolchains.environments import Environments
from shelf.toolchains.process import Watch
from shelf.wheels.report import WheelReport, refusal
from shelf.wheels.scan import scan_wheel
from shelf_index.channel import Entry, Evidence, Named
from shelf_index.errors import UsageError
from shelf_index.notify import Notify
from shelf_index.state.pythons import serving

logger = logging.getLogger(__name__)

# A change in one of these changes the build key. After any other, `shelf build` may reuse the wheel that does not fit.
_IN_THE_KEY = {"python", "machine", "glibc", "torch", "gpu-runtime"}


@dataclass(frozen=True)
class CheckRequest:
    name: str  # a channel, release or alias
    toolchain: str | None = None
    image: str | None = None
    pythons: Sequence[str] = ()
    unused: Sequence[str] = ()


def check(settings: Settings, request: CheckRequest, notify: Notify) -> tuple[Named, list[Verdict]]:
    named = believed(find(open_store(settings), request.name))
    if not any(entry.kind == "wheel" for entry in named.entries):
        raise UsageError(f"{named.name} has no wheel to check", f"See `shelf list {named.name}`")
    for caution in cautions(named.state, named.release) if named.release else ():
        notify(caution)
    toolchain, arch = split_channel(named.channel.name)
    if request.toolchain:
        toolchain = request.toolchain
        settings.toolchain(toolchain)
    elif not request.image and toolchain not in settings.toolchains:
        raise UsageError(f"there is no toolchain {toolchain} here", "Name what to check with --image or --toolchain")
    environments = Environments(settings, notify, request.image).open_each(toolchain, arch, request.pythons)
    verdicts = []
    for environment in environments:
        with environment.scratch() as scratch:
            download = partial(named.channel.download, folder=scratch.path)
            verdicts.append(check_set(settings, environment, named.entries, download, notify, request))
    return named, verdicts


def check_set(
    settings: Settings,
    environment: Environment,
    files: Sequence[Entry],
    local_copy: Callable[[Entry], Path],
    notify: Notify,
    request: CheckRequest,
) -> Verdict:
    """For the environment's Python. Assets and other Pythons' wheels are passed over."""
    entries = [entry for entry in files if entry.kind != "asset"]
    findings = list(metadata.unserved(entries, environment.facts.python))
    served = serving(entries, environment.facts.python)
    wheels = [entry for entry in served if entry.kind == "wheel"] + [finding.wheel for finding in findings]
    carried = {entry.project: entry.version for entry in (*wheels, *served)}
    reports: dict[Entry, WheelReport] = {}
    subjects: dict[Entry, Subject] = {}
    for entry in served:
        notify(f"Reading {entry.filename}")
        reports[entry] = report = _sound(scan_wheel(local_copy(entry)))
        unused = [*request.unused, *(entry.unused or ())]
        subjects[entry] = subject_of(report, environment, recipe_behind(settings, report), unused)
        findings += _check_metadata(entry, subjects[entry].report, environment, carried)
    for entry in served:
        if entry.kind == "dependency":
            findings += metadata.check_vendor(entry, reports, environment)
    refused_by_pip = {finding.wheel for finding in findings if finding.code in ("python", "machine", "glibc")}
    installable = {entry: subject for entry, subject in subjects.items() if entry not in refused_by_pip}
    notify(
        f"Installing and loading in {environment.builder.image or 'this machine'}, with {environment.facts.executable}"
    )
    found, loads = _install_and_load(environment, installable)
    findings += found
    not_tried = not_run("load", environment, "its findings rule a load out", RULED_OUT).evidence
    cures = {
        item.wheel: _cure(item.wheel, reports.get(item.wheel), findings, environment, request)
        for item in errors(findings)
    }
    skipped = {entry: subject.skipped for entry, subject in subjects.items()}
    return Verdict(environment, findings, dict.fromkeys(wheels, not_tried) | loads, cures, skipped)


def _install_and_load(
    environment: Environment, subjects: Mapping[Entry, Subject]
) -> tuple[list[SetFinding], dict[Entry, Evidence]]:
    if not subjects:
        return [], {}
    linked = {entry: each.report for entry, each in subjects.items() if entry.kind == "wheel"}
    linked = {wheel: report for wheel, report in linked.items() if _can_link(report, environment)}
    why_not = environment.builder.toolchain.cannot_load
    loaded = [] if why_not else list(linked)
    others = [subject.report.path for entry, subject in subjects.items() if entry not in loaded]
    with running(environment, WheelSet([subjects[wheel] for wheel in loaded], others)) as runner:
        linking = Linking(runner, linked, [subject.report for subject in subjects.values()])
        try:
            results = runner.check(Watch(lambda line: logger.debug("check: %s", line)), requirements=True)
        except InstallFailed as failure:
            named = [entry for entry in subjects if entry.filename in unquote(failure.message)]
            return [SetFinding((named or list(subjects))[0], "install", failure.message)], {}
        findings = linking.findings()
    ruled_out = {finding.wheel for finding in errors(findings)}
    unjudged = {finding.wheel: finding.message for finding in findings if finding.code == UNJUDGED}
    loads = {}
    for wheel in linked:
        if why_not:
            loads[wheel] = not_run("load", environment, why_not, CANNOT_LOAD).evidence
        elif wheel not in ruled_out:
            load = results.of(wheel.project)
            loads[wheel] = load_evidence(environment, load)
            if load.status == "failed":
                findings.append(
                    SetFinding(wheel, "namesake" if load.is_shadowed else "load", load.detail, trace=load.trace)
                )
            elif load.status == "passed" and wheel in unjudged:
                loads[wheel] = not_run("load", environment, unjudged[wheel], UNJUDGED).evidence
    return [*findings, *_broken(results, subjects)], loads


def _broken(results: Results, entries: Collection[Entry]) -> Iterator[SetFinding]:
    """What the image's own packages required, and had until the set came. The set's own needs are judged apart."""
    by_project = {entry.project: entry for entry in entries}
    for unmet in results.unmet:
        if unmet.owner not in by_project and unmet.name in by_project:
            message = f"breaks a package of the image: {unmet.message.removesuffix('.')}"
            yield SetFinding(by_project[unmet.name], "breaks", message)


def _can_link(report: WheelReport, environment: Environment) -> bool:
    """Without a working torch, each of its libraries and symbols would be one more finding."""
    return not report.links_torch or (environment.facts.torch is not None and not environment.facts.torch.error)


def _sound(report: WheelReport) -> WheelReport:
    if unreadable := [item for item in report.findings if item.code == "metadata" and item.severity == "error"]:
        raise refusal(report.filename, unreadable)
    return report


def _check_metadata(
    entry: Entry, report: WheelReport, environment: Environment, carried: dict[str, str]
) -> list[SetFinding]:
    return [
        *metadata.check_tags(entry, report, environment.facts),
        *metadata.check_torch(entry, report, environment.facts),
        *metadata.check_runtime(entry, environment),
        *metadata.check_requirements(entry, report, environment.facts, carried),
        *metadata.check_replacement(entry, environment.facts),
    ]


def _cure(
    wheel: Entry,
    report: WheelReport | None,
    findings: list[SetFinding],
    environment: Environment,
    request: CheckRequest,
) -> str:
    own = [finding for finding in findings if finding.wheel == wheel]
    codes = {finding.code for finding in errors(own)}
    table = f"[toolchain.{environment.toolchain}]"
    if "wrong-vendor" in codes:
        other = f"a build of {wheel.project} for {environment.arch}"
        return f"Under {table}, `include` {other}, or this one with `unused` binaries"
    if "namesake" in codes:
        return "Take that path out of the image, or out of the variable or the .pth file that puts it first"
    if "breaks" in codes:
        return f"Choose a version that suits both, with `constraints` under {table}, or `include` a newer package"
    if wheel.kind == "dependency" or codes == {"requirement"}:
        return "Create a release with this image as the toolchain's, so that it carries what the image lacks"
    if wheel.recipe is None:
        return (
            f"{wheel.project} was uploaded and has no recipe: publish a build of it for this image. "
            "If the image never loads a binary, bring the wheel in again with --unused PATTERN"
        )
    if (
        report
        and report.record
        and environment.builder.image_id
        and report.record.image_id == environment.builder.image_id
    ):
        return f"It was built in this very image: mend the image or the recipe before you rebuild {wheel.recipe}"
    build = [
        "shelf",
        "build",
        wheel.recipe,
        "--arch",
        environment.arch,
        "--python",
        python_version(environment.facts.python),
    ]
    build += ["--toolchain", environment.toolchain]
    if _IN_THE_KEY.isdisjoint(finding.code for finding in own):
        build.append("--rebuild")
    where = f", with this image as toolchain {environment.toolchain}'s" if request.image else ""
    return f"Rebuild {wheel.recipe}{where}: {shlex.join(build)}"
