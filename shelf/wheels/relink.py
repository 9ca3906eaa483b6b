"""Leading a wheel's binaries to its own libraries, which a build folder's RPATH did before the repair."""

import os
import posixpath
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shelf.support.programs import last_line, run_program
from shelf.wheels.dist_info import WheelName
from shelf.wheels.places import SCRIPTS, OwnLibraries, is_in_site_packages, place_of, search_folders
from shelf.wheels.report import Binary
from shelf.wheels.rpaths import is_portable
from shelf_index.errors import Refused

_LAUNCHER = """\
#!python
import importlib.metadata
import os
import sys

os.execv(importlib.metadata.distribution({project!r}).locate_file({program!r}), sys.argv)
"""


@dataclass
class Relink:
    binary: Binary
    path: str  # in the new wheel
    rpaths: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)  # sonames, to the names of the files that have them

    @property
    def is_moved(self) -> bool:
        return self.path != self.binary.path


def plan_relinks(binaries: Sequence[Binary], name: WheelName) -> Iterator[Relink]:
    """`binaries` are as they were built."""
    own = OwnLibraries(binaries)
    for binary in binaries:
        wanted = {}
        for soname in own.out_of_reach(binary, search_folders(binary)):
            if library := _meant(binary, own.named(soname, binary)):
                wanted[soname] = library
        if not wanted or binary.damage:
            continue
        relink = Relink(binary, binary.path)
        if _must_move(binary, list(wanted.values())):
            relink.path = f"{name.distribution}.scripts/{posixpath.basename(binary.path)}"
            for soname in binary.needed:
                if library := own.find(soname, search_folders(binary)):
                    wanted[soname] = library
        else:
            relink.rpaths += filter(is_portable, binary.rpaths)
        if _lead(relink, wanted):
            yield relink


def launcher(relink: Relink, name: WheelName) -> tuple[str, bytes]:
    """The script that takes the place of a program that was moved."""
    data_folder = relink.binary.path.partition("/")[0]
    text = _LAUNCHER.format(project=name.project, program=relink.path)
    return f"{data_folder}/scripts/{posixpath.basename(relink.path)}", text.encode()


def apply_relink(relink: Relink, file: Path) -> None:
    """A longer search path has no room in the file, so patchelf lays the file out anew."""
    steps = [["--replace-needed", soname, filename] for soname, filename in relink.renamed.items()]
    steps.append(["--set-rpath", ":".join(relink.rpaths)])
    if relink.binary.rpaths and not relink.binary.has_runpath:
        steps[-1].append("--force-rpath")
    for step in steps:
        done = run_program(["patchelf", *step, str(file)], env=with_patchelf())
        if done.returncode:
            raise Refused(
                f"patchelf could not lead {relink.binary.path} to the wheel's libraries: {last_line(done.stderr)}",
                f"Link it with -Wl,-rpath,'{':'.join(relink.rpaths)}'",
            )


def with_patchelf() -> dict[str, str]:
    """This process's variables. patchelf lies beside our Python, whether or not that is on PATH."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    return {**os.environ, "PATH": path}


def _must_move(binary: Binary, libraries: Sequence[Binary]) -> bool:
    """No relative path leads from bin/ to site-packages in every environment."""
    is_command = binary.interpreter is not None and posixpath.dirname(place_of(binary.path)) == SCRIPTS
    return is_command and any(is_in_site_packages(place_of(library.path)) for library in libraries)


def _lead(relink: Relink, wanted: dict[str, Binary]) -> bool:
    """False if no path leads to any of them."""
    place, is_changed = place_of(relink.path), False
    for soname, library in wanted.items():
        folder, filename = posixpath.split(place_of(library.path))
        if is_in_site_packages(f"{folder}/") and not is_in_site_packages(place):
            continue
        entry = f"$ORIGIN/{posixpath.relpath(folder, posixpath.dirname(place))}".removesuffix("/.")
        if entry not in relink.rpaths:
            relink.rpaths.append(entry)
        if filename != soname:  # a wheel cannot hold the link that had this name
            relink.renamed[soname] = filename
        is_changed = True
    return is_changed


def _meant(binary: Binary, libraries: Sequence[Binary]) -> Binary | None:
    """Of namesakes, the one whose folder ends most like a build folder that the binary searched. None for a tie."""
    by_likeness: dict[int, list[Binary]] = {}
    for library in libraries:
        folders = posixpath.dirname(library.path).split("/")[::-1]
        likeness = 0
        for path in binary.rpaths:
            shared = os.path.commonprefix([folders, posixpath.normpath(path).split("/")[::-1]])  # noqa: RUF071
            likeness = max(likeness, len(shared))
        by_likeness.setdefault(likeness, []).append(library)
    best = by_likeness[max(by_likeness)]
    if len({posixpath.dirname(library.path) for library in best}) > 1:
        return None
    for library in best:  # copies in one folder stand for links, and the loader wants the one with the soname
        if posixpath.basename(library.path) in binary.needed:
            return library
    return best[0]
