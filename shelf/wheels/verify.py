"""Judging a scanned wheel for one arch. docs/wheels.md lists the findings and their reasons."""

from collections.abc import Iterable
from dataclasses import replace

from shelf.wheels.checks.contents import check_expected_files, check_tags
from shelf.wheels.checks.device_code import check_device_code, check_expected_kernels
from shelf.wheels.checks.kernels import check_kernel_bodies, check_named_kernels, check_registered_kernels
from shelf.wheels.checks.linking import (
    check_bundled_runtimes,
    check_needed_libraries,
    check_own_libraries,
    check_search_paths,
    other_back_ends,
)
from shelf.wheels.checks.loading import check_loadable, check_own_versions
from shelf.wheels.checks.stable_abi import check_stable_abi
from shelf.wheels.libraries import is_among
from shelf.wheels.record import Expectations
from shelf.wheels.report import Finding, WheelReport, counted, refusal

_HARMLESS_IF_UNUSED = {
    "wrong-arch",
    "needs-jit",
    "lost-kernels",
    "unresolved-library",
    "unreachable-library",
    "damaged",
    "unloadable",
    "abi3",
}


def verify(
    report: WheelReport,
    arch: str,
    expect: Expectations | None = None,
    image_libraries: Iterable[str] = (),
    unused: Iterable[str] = (),
    *,
    jit: bool = False,
) -> list[Finding]:
    """All findings, errors first.

    `image_libraries` are sonames or patterns that the image provides, beyond those known by name and those in the
    build record. `unused` are patterns of binaries that the image never loads, which need not suit it. `jit`
    accepts code that the driver must compile first.
    """
    assert report.kernel_archs is None or arch in report.kernel_archs, "it was scanned for other archs"
    record, unused = report.record, tuple(unused)
    if expect is None:
        expect = record.expect if record else Expectations()
    unused += expect.unused
    left_to_image = (*image_libraries, *(record.image_libraries if record else ()))
    idle = other_back_ends(report, arch, left_to_image)
    idle.update(binary.path for binary in report.binaries if is_among(binary.path, unused))
    findings = [
        *report.findings,
        *check_device_code(report, arch, unused),
        *check_registered_kernels(report, arch),
        *check_loadable(report),
        *check_own_versions(report),
        *check_needed_libraries(report, arch, left_to_image),
        *check_own_libraries(report),
        *check_stable_abi(report),
    ]
    findings = [
        *(_excused(finding, unused) for finding in findings),
        *check_expected_files(report, expect.files),
        *check_expected_kernels(report, arch, expect.device_code),
        *check_kernel_bodies(report, arch, expect.device_code),
        *check_named_kernels(report, arch, expect.kernels, unused),
        *check_bundled_runtimes(report),
        *check_search_paths(report),
        *check_tags(report, idle),
    ]
    if jit or expect.jit:
        findings = [_with_jit_meant(finding) for finding in findings]
    return sorted(counted(dict.fromkeys(findings)), key=lambda finding: finding.severity != "error")


def require_sound(
    report: WheelReport,
    arch: str,
    expect: Expectations | None = None,
    image_libraries: Iterable[str] = (),
    unused: Iterable[str] = (),
    *,
    jit: bool = False,
) -> list[Finding]:
    """Raise one `Refused` with every error, or return the warnings."""
    findings = verify(report, arch, expect, image_libraries, unused, jit=jit)
    if errors := [finding for finding in findings if finding.severity == "error"]:
        raise refusal(report.filename, errors)
    return findings


def _with_jit_meant(finding: Finding) -> Finding:
    return replace(finding, severity="warning") if finding.code == "needs-jit" else finding


def _excused(finding: Finding, unused: tuple[str, ...]) -> Finding:
    is_unused = finding.code in _HARMLESS_IF_UNUSED and is_among(finding.path or "", unused)
    return replace(finding, severity="warning") if is_unused else finding
