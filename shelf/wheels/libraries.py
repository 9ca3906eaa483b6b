"""Who provides each library that a wheel's binaries need: the wheel, the system, the image or nobody."""

import posixpath
import re
from collections.abc import Iterable, Sequence

from shelf.gpu import is_image_library
from shelf.gpu.vendor import matches
from shelf.wheels.process_wide import is_process_wide
from shelf.wheels.report import Binary, WheelReport

# What every manylinux system has (PEP 600). A test holds this to auditwheel's own list, which is slow to import.
# fmt: off
MANYLINUX_LIBRARIES = frozenset({
    "libc.so.6", "libm.so.6", "libmvec.so.1", "libdl.so.2", "librt.so.1", "libpthread.so.0", "libutil.so.1",
    "libanl.so.1", "libnsl.so.1", "libresolv.so.2", "libgcc_s.so.1", "libstdc++.so.6", "libatomic.so.1",
    "libz.so.1", "libexpat.so.1", "libglib-2.0.so.0", "libgobject-2.0.so.0", "libgthread-2.0.so.0",
    "libGL.so.1", "libICE.so.6", "libSM.so.6", "libX11.so.6", "libXext.so.6", "libXrender.so.1",
})
# fmt: on
_LOADER = re.compile(r"ld-linux.*|ld64\.so\.\d")
_INSTALLED_WITH_CODE = re.compile(r"[^/]+\.data/(?:platlib|purelib)/")


def installed_path(member: str) -> str:
    """Where a member lands, from site-packages."""
    prefix = _INSTALLED_WITH_CODE.match(member)
    return member[prefix.end() :] if prefix else member


def is_among(member: str, patterns: Sequence[str]) -> bool:
    return matches(member, patterns) or matches(installed_path(member), patterns)


def is_the_systems(soname: str) -> bool:
    """Whether the loader finds a library of this name with no help from a wheel."""
    return soname in MANYLINUX_LIBRARIES or _is_the_images(soname, ())


def own_libraries(report: WheelReport) -> set[str]:
    """The names under which the wheel's own binaries can be needed."""
    hosts = [binary for binary in report.binaries if binary.machine]
    return {posixpath.basename(binary.path) for binary in hosts} | {binary.soname for binary in hosts if binary.soname}


def outside_needs(report: WheelReport, image_libraries: Iterable[str] = ()) -> dict[str, list[Binary]]:
    """Each library that nobody is known to provide, with the binaries that need it."""
    provided, left_to_image = own_libraries(report) | MANYLINUX_LIBRARIES, tuple(image_libraries)
    needs: dict[str, list[Binary]] = {}
    for binary in report.binaries:
        for soname in binary.needed:
            needs.setdefault(soname, []).append(binary)
    return {
        soname: needs[soname]
        for soname in sorted(needs)
        if not (_is_provided(soname, provided) or _is_the_images(soname, left_to_image))
    }


def outside_libraries(report: WheelReport, image_libraries: Iterable[str] = ()) -> list[str]:
    """The sonames to graft."""
    return list(outside_needs(report, image_libraries))


def _is_the_images(soname: str, patterns: Sequence[str]) -> bool:
    return is_image_library(soname) or is_process_wide(soname) or matches(soname, patterns)


def _is_provided(soname: str, provided: set[str]) -> bool:
    name = posixpath.basename(soname) if soname.startswith(("$ORIGIN/", "${ORIGIN}/")) else soname
    return name in provided or _LOADER.fullmatch(name) is not None
