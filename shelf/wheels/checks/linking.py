"""Will the wheel's binaries find their libraries, and leave the image's alone?"""

from collections.abc import Iterator, Sequence

from shelf.gpu import is_image_distribution, is_image_library, vendor_of
from shelf.wheels.checks.contents import is_extension
from shelf.wheels.checks.device_code import vendors_of
from shelf.wheels.libraries import outside_needs
from shelf.wheels.places import OwnLibraries, search_folders
from shelf.wheels.process_wide import is_process_wide
from shelf.wheels.report import Binary, Finding, WheelReport
from shelf.wheels.rpaths import is_portable


def check_bundled_runtimes(report: WheelReport) -> Iterator[Finding]:
    if is_image_distribution(report.name):  # torch and the runtimes are where these libraries belong
        return
    sonames = {binary.path: binary.soname for binary in report.binaries if binary.soname}
    for member in report.members:
        if any(".so" in name and is_image_library(name) for name in (member, sonames.get(member, ""))):
            message = "belongs to the image, and a second copy breaks the process; leave it out of the wheel"
            yield Finding("bundled-runtime", message, member)
        elif ".so" in member and is_process_wide(member):
            message = "is a second copy of a library that a process should hold once; it may miss the system's plug-ins"
            yield Finding("bundled-runtime", message, member, "warning")


def check_needed_libraries(report: WheelReport, arch: str, image_libraries: Sequence[str]) -> Iterator[Finding]:
    missing: dict[Binary, list[str]] = {}
    for soname, binaries in outside_needs(report, image_libraries).items():
        for binary in binaries:
            missing.setdefault(binary, []).append(soname)
    idle = other_back_ends(report, arch, image_libraries)
    for binary, sonames in missing.items():
        message = f"needs {', '.join(sonames)}, which neither the wheel nor the image is known to provide"
        if binary.path in idle:
            message += "; this back end seems to be for other hardware"
            yield Finding("unresolved-library", message, binary.path, "warning")
        else:
            message += "; graft it with `shelf repair`, or exclude it if the image has it"
            yield Finding("unresolved-library", message, binary.path)


def other_back_ends(report: WheelReport, arch: str, image_libraries: Sequence[str]) -> set[str]:
    """In a wheel that picks among vendors: the binaries of another vendor, or of one whose runtime shelf lacks."""
    vendors = {binary.path: vendors_of(binary) for binary in report.binaries}
    if len(set().union(*vendors.values())) < 2:
        return set()
    idle = {path for path, own in vendors.items() if own and vendor_of(arch) not in own}
    for binaries in outside_needs(report, image_libraries).values():
        for binary in binaries:
            if not (vendors[binary.path] or is_extension(binary) or binary.interpreter):
                idle.add(binary.path)
    return idle


def check_search_paths(report: WheelReport) -> Iterator[Finding]:
    stray = {binary.path: [path for path in binary.rpaths if not is_portable(path)] for binary in report.binaries}
    if paths := [path for path, folders in stray.items() if folders]:
        others = f", as {len(paths) - 1} more binaries do" if paths[1:] else ""
        message = f"searches the build machine's {stray[paths[0]][0] or '.'}{others}; `shelf repair` clears that"
        yield Finding("rpath", message, paths[0], "warning")


def check_own_libraries(report: WheelReport) -> Iterator[Finding]:
    """A package can load a library before the extension that needs it. Nothing does that for a program."""
    own = OwnLibraries(report.binaries)
    all_folders = list({folder for binary in report.binaries for folder in search_folders(binary)})
    for binary in report.binaries:
        if binary.interpreter:
            for needer, soname in own.lost_to(binary):
                library = own.named(soname, needer)[0].path
                through = "" if needer is binary else f" through {needer.path}"
                message = f"cannot start: it needs {library}{through}, but no $ORIGIN RPATH leads there"
                yield Finding("unreachable-library", f"{message}; `shelf repair` adds one", binary.path)
            continue
        folders = search_folders(binary) if is_extension(binary) else all_folders
        for soname in own.out_of_reach(binary, folders):
            library = own.named(soname, binary)[0].path
            message = f"needs {library}, but no $ORIGIN RPATH leads there; the package must load it first"
            yield Finding("unreachable-library", message, binary.path, "warning")
