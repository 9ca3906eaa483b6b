"""Does the wheel hold what its recipe and its tags promise?"""

import re
from collections.abc import Container, Iterable, Iterator
from fnmatch import fnmatchcase

from shelf.wheels.dist_info import linux_machine
from shelf.wheels.libraries import installed_path
from shelf.wheels.report import Binary, Finding, WheelReport

_EXTENSION = re.compile(r"(?P<module>.+?)\.(?:cpython-(?P<abi>\d+[a-z]*)-[\w-]+|abi3)\.so")
_GLIBC = re.compile(r"GLIBC_2\.(\d+)[.\d]*")
_MANYLINUX = re.compile(r"manylinux(?:_2_(\d+)|(1|2010|2014))_.+")
_OLD_MANYLINUX = {"1": "5", "2010": "12", "2014": "17"}


def matching_members(report: WheelReport, pattern: str) -> list[str]:
    return [name for name in report.members if fnmatchcase(name, pattern) or fnmatchcase(installed_path(name), pattern)]


def is_extension(binary: Binary) -> bool:
    return is_extension_name(binary.path)


def is_extension_name(member: str) -> bool:
    return extension_abi(member) is not None


def extension_abi(member: str) -> str | None:
    """`cp312` or `abi3`, if the member is named like an extension."""
    match = _EXTENSION.fullmatch(member) if member.endswith(".so") else None
    if match is None:
        return None
    return f"cp{match['abi']}" if match["abi"] else "abi3"


def missing_file(pattern: str) -> Finding:
    return Finding("missing-file", "is expected but not in the wheel; check that the build's flags turn it on", pattern)


def check_expected_files(report: WheelReport, patterns: Iterable[str]) -> Iterator[Finding]:
    return (missing_file(pattern) for pattern in patterns if not matching_members(report, pattern))


def check_tags(report: WheelReport, idle: Container[str] = ()) -> Iterator[Finding]:
    """`idle` are the binaries that the image never loads."""
    hosts = [binary for binary in report.binaries if binary.machine]
    platforms = sorted({tag.platform for tag in report.tags})
    shown = ".".join(platforms)
    machines = set(filter(None, map(linux_machine, platforms)))
    if not machines and "any" not in platforms:
        yield Finding("tags", f"it is tagged {shown}, so nothing installs it on Linux")
    elif not report.binaries and platforms != ["any"]:
        yield Finding("tags", f"it is tagged {shown} but holds no Linux binary", severity="warning")
    strangers = [binary for binary in hosts if binary.machine not in machines]
    for binary in strangers:
        # Beside binaries for the right machine, a helper for another does no harm.
        is_helper = len(strangers) < len(hosts) and not is_extension(binary)
        message = f"is for {binary.machine}, but the wheel is tagged {shown}"
        if not machines:
            message += "; `shelf repair` gives it its true tag"
        yield Finding("tags", message, binary.path, "warning" if is_helper else "error")
    yield from _check_python(report, hosts)
    yield from _check_glibc(platforms, [host for host in hosts if host.machine in machines], idle)


def _check_python(report: WheelReport, hosts: list[Binary]) -> Iterator[Finding]:
    variants: dict[str, dict[str, str]] = {}
    for binary in hosts:
        if match := _EXTENSION.fullmatch(binary.path):
            variants.setdefault(match["module"], {})[extension_abi(binary.path) or ""] = binary.path
    tagged = {tag.interpreter if tag.abi == "none" else tag.abi for tag in report.tags}
    shown = ".".join(sorted({f"{tag.interpreter}-{tag.abi}" for tag in report.tags}))
    for paths in variants.values():
        if "abi3" not in paths and not tagged <= set(paths):
            message = f"loads only on {', '.join(paths)}, but the wheel is tagged {shown}"
            # A wheel with a copy for each of several Pythons has no exact tag to take.
            is_open_ended = len(paths) > 1 and not any(name.startswith("cp") for name in tagged)
            yield Finding("tags", message, min(paths.values()), "warning" if is_open_ended else "error")


def _check_glibc(platforms: list[str], hosts: list[Binary], idle: Container[str]) -> Iterator[Finding]:
    promises = [int(m[1] or _OLD_MANYLINUX[m[2]]) for name in platforms if (m := _MANYLINUX.fullmatch(name))]
    if not promises:
        return
    for binary in hosts:
        needed = max((int(m[1]) for need in binary.version_needs if (m := _GLIBC.fullmatch(need))), default=0)
        if needed <= min(promises):
            continue
        message = f"needs glibc 2.{needed}, but the wheel's tag promises 2.{min(promises)}"
        if binary.path in idle:
            yield Finding("tags", message, binary.path, "warning")
        else:
            yield Finding("tags", f"{message}; `shelf repair` gives it a tag that is true", binary.path)
