"""What a wheel's tags, requirements and build record ask of the image."""

import re
from collections.abc import Iterator, Mapping, Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from shelf.evidence.results import SetFinding
from shelf.gpu import is_image_distribution
from shelf.toolchains.environment import Environment
from shelf.toolchains.facts import Facts
from shelf.toolchains.requirements import applying
from shelf.wheels.checks.device_code import check_device_code
from shelf.wheels.dist_info import linux_machine
from shelf.wheels.report import WheelReport
from shelf_index.channel import Entry
from shelf_index.state.pythons import exact_pythons, serving

_MANYLINUX = re.compile(r"manylinux_(\d+_\d+)_.+")


def unserved(entries: Sequence[Entry], python: str) -> Iterator[SetFinding]:
    """The projects with no wheel for this Python. A dependency that is then lacking shows as a requirement."""
    wheels = [entry for entry in entries if entry.kind == "wheel"]
    for project in sorted({wheel.project for wheel in wheels} - {wheel.project for wheel in serving(wheels, python)}):
        own = [wheel for wheel in wheels if wheel.project == project]
        built_for = ", ".join(exact_pythons(own)) or f"{own[0].python_tag}-{own[0].abi_tag}"
        yield SetFinding(own[0], "python", f"is built for {built_for}, and the image's Python is {python}")


def check_tags(wheel: Entry, report: WheelReport, facts: Facts) -> Iterator[SetFinding]:
    """What makes an installer refuse the wheel."""
    if report.requires_python and not SpecifierSet(report.requires_python).contains(facts.python_version, True):
        message = f"requires Python {report.requires_python}, and the image has {facts.python_version}"
        yield SetFinding(wheel, "python", message)
    platforms = sorted({tag.platform for tag in report.tags})
    ours = [platform for platform in platforms if platform == "any" or linux_machine(platform) == facts.machine]
    if not ours:
        yield SetFinding(wheel, "machine", f"is built for {', '.join(platforms)}, and the image is for {facts.machine}")
    elif (oldest := min(map(_oldest_glibc, ours))) > numbers(facts.glibc):
        message = f"is tagged for glibc {'.'.join(map(str, oldest))}, and the image has {facts.glibc or 'none'}"
        yield SetFinding(wheel, "glibc", message)


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))


def _oldest_glibc(platform: str) -> tuple[int, ...]:
    match = _MANYLINUX.fullmatch(platform)
    return numbers(match[1]) if match else ()


def built_torch(wheel: Entry, report: WheelReport) -> str | None:
    return (report.record and report.record.torch) or wheel.torch


def check_torch(wheel: Entry, report: WheelReport, facts: Facts) -> Iterator[SetFinding]:
    """By the build record. The torch that an uploaded wheel pins is judged as a requirement."""
    built, torch = report.record and report.record.torch, facts.torch
    if not (built or report.links_torch):
        return
    if torch is None:
        yield SetFinding(wheel, "torch", f"needs torch{f' {built}' if built else ''}, and the image has none")
        return
    if torch.error:
        yield SetFinding(wheel, "torch", f"needs torch, which the image cannot import: {torch.error}")
    if built and built != torch.version:
        yield SetFinding(wheel, "torch", f"was built against torch {built}, and the image has torch {torch.version}")
    abi = report.record and report.record.torch_cxx11_abi
    if {abi, torch.cxx11_abi} == {True, False}:
        has, lacks = ("with", "without") if abi else ("without", "with")
        yield SetFinding(
            wheel, "torch", f"was built against a torch {has} the C++11 ABI, and the image's is {lacks} it"
        )


def check_runtime(wheel: Entry, environment: Environment) -> Iterator[SetFinding]:
    """Vendors keep their interfaces within a major version. Whether it works there, only a GPU can say."""
    name, _, built = (wheel.gpu_runtime or "").partition(" ")
    installed, torch = environment.facts.runtimes.get(name), environment.facts.torch
    has = installed.build if installed else torch and torch.runtimes.get(name)
    if has and numbers(has)[:1] != numbers(built)[:1]:
        yield SetFinding(wheel, "gpu-runtime", f"was built with {name} {built}, and the image has {has}")
    elif has and numbers(has)[:2] != numbers(built)[:2]:
        message = f"was built with {name} {built}, and the image has {has}; run `shelf test` in it on a GPU"
        yield SetFinding(wheel, "gpu-runtime", message, severity="warning")


def check_requirements(
    wheel: Entry, report: WheelReport, facts: Facts, carried: Mapping[str, str]
) -> Iterator[SetFinding]:
    """`carried` has the version of each project that is installed along with the wheel."""
    torch_is_judged = bool(report.record and report.record.torch) or (report.links_torch and not facts.torch)
    for requirement in applying(facts, report.requires_dist):
        name = canonicalize_name(requirement.name)
        version = carried.get(name) or facts.distributions.get(name)
        wanted = f"requires {requirement.name}{requirement.specifier}"
        code = "torch" if name == "torch" else "requirement"
        if name == "torch" and torch_is_judged:
            continue
        if version is None:
            # An image may have triton or a GPU runtime under another name.
            renamed = name != "torch" and is_image_distribution(name)
            message = f"{wanted}, which is neither in the image nor published with it"
            yield SetFinding(wheel, code, message, severity="warning" if renamed else "error")
        elif requirement.specifier and not requirement.specifier.contains(version, prereleases=True):
            holder = "it is published with" if name in carried else "the image has"
            yield SetFinding(wheel, code, f"{wanted}, and {holder} {requirement.name} {version}")


def check_replacement(wheel: Entry, facts: Facts) -> Iterator[SetFinding]:
    own = facts.distributions.get(wheel.project)
    if wheel.kind == "dependency" and own and own != wheel.version:
        yield SetFinding(wheel, "replaces", f"would replace the image's own {wheel.project} {own}", severity="warning")


def check_vendor(
    dependency: Entry, reports: Mapping[Entry, WheelReport], environment: Environment
) -> Iterator[SetFinding]:
    """An index knows nothing of GPUs, so pip can choose a build for another vendor's."""
    for finding in check_device_code(reports[dependency], environment.arch):
        if finding.code != "wrong-vendor":
            continue
        requirers = [entry.project for entry, report in reports.items() if _requires(report, dependency.project)]
        message = f"is required by {', '.join(requirers) or 'the set'}, and {finding.message}"
        yield SetFinding(dependency, "wrong-vendor", message)


def _requires(report: WheelReport, project: str) -> bool:
    return any(canonicalize_name(Requirement(line).name) == project for line in report.requires_dist)
