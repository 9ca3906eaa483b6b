"""Will glibc's loader take the wheel's libraries and programs?"""

import posixpath
import re
from collections.abc import Iterator

from shelf.wheels.checks.contents import is_extension_name
from shelf.wheels.report import Binary, Finding, WheelReport

_LIBRARY = re.compile(r".*\.so(\.[\d.]+)?")
_USUAL_LOADER = re.compile(r"(/usr)?/lib(64)?/(ld-linux[\w-]*|ld64)\.so\.\d")


def check_loadable(report: WheelReport) -> Iterator[Finding]:
    needed = {soname for binary in report.binaries for soname in binary.needed}
    binaries = {binary.path: binary for binary in report.binaries}
    provided = {posixpath.basename(path) for path in binaries}
    for member in report.members:
        name = posixpath.basename(member)
        is_opened = is_extension_name(member) or name in needed
        if member not in binaries:
            if is_opened and name not in provided:
                message = "is no ELF file; it may be a link, which installers unpack as text, or a Git LFS pointer"
                yield Finding("unloadable", message, member)
        elif binaries[member].interpreter and not is_opened:
            yield from _check_program(binaries[member])
        elif is_opened or _LIBRARY.fullmatch(name):
            for flaw in binaries[member].flaws:
                if flaw.is_certain and (is_opened or not flaw.if_opened):
                    yield Finding("unloadable", f"cannot be loaded: {flaw.message}", member)
                else:
                    yield Finding("unloadable", f"may not load: {flaw.message}", member, "warning")


def _check_program(program: Binary) -> Iterator[Finding]:
    for flaw in program.flaws:
        if flaw.if_opened or flaw.spares_programs:
            continue
        if flaw.is_certain:
            yield Finding("unloadable", f"cannot be run: {flaw.message}", program.path)
        else:
            yield Finding("unloadable", f"may not run: {flaw.message}", program.path, "warning")
    if not _USUAL_LOADER.fullmatch(program.interpreter or ""):
        yield Finding("unloadable", f"runs only where the loader {program.interpreter} is", program.path, "warning")


def check_own_versions(report: WheelReport) -> Iterator[Finding]:
    """The loader refuses a library that defines versions, but not the one that is asked of it."""
    defined: dict[str, set[str]] = {}
    for binary in report.binaries:
        defined.setdefault(posixpath.basename(binary.path), set()).update(binary.versions_defined)
    for binary in report.binaries:
        for soname, version in binary.versions_needed:
            if defined.get(soname) and version not in defined[soname]:
                yield Finding(
                    "unloadable", f"needs version {version} of the wheel's {soname}, which lacks it", binary.path
                )
