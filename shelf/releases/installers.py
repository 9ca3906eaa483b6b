"""pip and uv must install the same bytes from a tag, every time."""

import configparser
import re
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

from packaging.version import Version

from shelf.channels.payloads import Contents
from shelf.wheels.libraries import installed_path, is_among
from shelf.wheels.payload import recorded_hashes
from shelf.wheels.report import a_few
from shelf_index.channel import Entry
from shelf_index.state.pythons import fits, overlap
from shelf_index.stores.base import REQUESTS_IN_FLIGHT

_OUTSIDE_PACKAGES = re.compile(r"[^/]+\.data/(scripts|data)/")
_FROM_PREFIX = {"scripts": "PREFIX/bin/", "data": "PREFIX/"}


def outranking(wheels: Sequence[Entry]) -> Iterator[str]:
    """Where two wheels fit a Python, the index keeps pip from the later by a Requires-Python that uv does not obey."""
    for first, later in combinations(wheels, 2):
        if first.project == later.project and overlap(first, later) and _rank(later) > _rank(first):
            yield (
                f"from the index, pip would take {first.filename}, and uv {later.filename} in its place: "
                "--drop one, narrow the release with --python, or give the first the higher version"
            )


def _rank(wheel: Entry) -> tuple[bool, Version, bool, bool]:
    """Installers prefer a final version, then a higher one, then a wheel with a narrower tag."""
    version = Version(wheel.version)
    return not version.is_prerelease, version, wheel.abi_tag != "none", not wheel.filename.endswith("-any.whl")


def clashes(contents: Contents, wheels: Sequence[Entry]) -> Iterator[str]:
    """Whichever wheel is unpacked last wins a path, and uv unpacks them side by side."""
    if len({wheel.project for wheel in wheels}) < 2:
        return
    with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
        installed = list(pool.map(lambda wheel: _installed_files(contents, wheel), wheels))
    holders: dict[str, list[tuple[Entry, str]]] = {}
    for wheel, files in zip(wheels, installed, strict=True):
        for path, content in files.items():
            holders.setdefault(path, []).append((wheel, content))
    shared: dict[tuple[Entry, Entry], list[str]] = {}
    for path, held in holders.items():
        for (one, content), (other, other_content) in combinations(held, 2):
            if content != other_content and one.project != other.project:
                shared.setdefault((one, other), []).append(path)
    for (one, other), paths in shared.items():
        unused = [*(one.unused or ()), *(other.unused or ())]
        used = sorted(path for path in paths if not is_among(path, unused))
        if used and _meet(one, other):
            yield (
                f"{one.filename} and {other.filename} both install {a_few(used)}, with other bytes: "
                "leave one wheel out, `drop` the file in its recipe, or declare it unused"
            )


def _meet(one: Entry, other: Entry) -> bool:
    """Whether some Python takes both."""
    pythons = [*one.only_for, *other.only_for]
    if not pythons:
        return overlap(one, other)
    return any(_serves(one, python) and _serves(other, python) for python in pythons)


def _serves(wheel: Entry, python: str) -> bool:
    return python in wheel.only_for if wheel.only_for else fits(wheel, python)


def _installed_files(contents: Contents, wheel: Entry) -> dict[str, str]:
    """What stands for the content of each, by its path from site-packages or from PREFIX."""
    files: dict[str, str] = {}
    with contents.open(wheel) as archive:
        for name, content in recorded_hashes(archive).items():
            folder, _, rest = name.partition("/")
            if folder.endswith(".dist-info") and rest == "entry_points.txt":
                files.update(_commands(archive, name))
            elif outside := _OUTSIDE_PACKAGES.match(name):
                files[_FROM_PREFIX[outside[1]] + name[outside.end() :]] = content
            else:
                files[installed_path(name)] = content
    return files


def _commands(archive: zipfile.ZipFile, member: str) -> Iterator[tuple[str, str]]:
    """The scripts that an installer writes, each with the function that it calls."""
    entry_points = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    entry_points.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        entry_points.read_string(archive.read(member).decode(errors="replace"))
    except configparser.Error:  # then pip judges it, in the check
        return
    for section in ("console_scripts", "gui_scripts"):
        for name, function in entry_points.items(section) if section in entry_points else ():
            yield _FROM_PREFIX["scripts"] + name, function.replace(" ", "")
