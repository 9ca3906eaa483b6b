"""Where a wheel's binaries are installed, and which of its own libraries their search paths lead to."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence

from shelf.wheels.libraries import installed_path, is_the_systems
from shelf.wheels.report import Binary
from shelf.wheels.rpaths import ORIGIN, is_portable

# One environment stands for all. They differ only in how they spell site-packages.
PREFIX = "/env"
SCRIPTS = f"{PREFIX}/bin"
SITE = f"{PREFIX}/lib/python/site-packages"
_ANY_SITE = re.compile(rf"{PREFIX}/lib(?:64)?/python[\d.]*t?/(?:site|dist)-packages(?=/|$)")
_SCHEME = re.compile(r"[^/]+\.data/(scripts|data|headers)/(.+)")
_SCHEME_FOLDERS = {"scripts": SCRIPTS, "data": PREFIX, "headers": f"{PREFIX}/include"}


def place_of(member: str) -> str:
    if match := _SCHEME.fullmatch(member):
        return _normal(f"{_SCHEME_FOLDERS[match[1]]}/{match[2]}")
    return _normal(f"{SITE}/{installed_path(member)}")


def is_in_site_packages(place: str) -> bool:
    return place.startswith(f"{SITE}/")


def search_folders(binary: Binary) -> list[str]:
    """Where its $ORIGIN search paths lead."""
    origin = posixpath.dirname(place_of(binary.path))
    return [_normal(origin + ORIGIN.sub("", path)) for path in binary.rpaths if is_portable(path)]


class OwnLibraries:
    """The libraries that a wheel holds, as the loader would look for them."""

    def __init__(self, binaries: Iterable[Binary]) -> None:
        self._by_place: dict[str, Binary] = {}
        self._by_name: dict[str, list[Binary]] = {}
        for binary in binaries:
            if binary.machine:
                self._by_place[place_of(binary.path)] = binary
                for name in {posixpath.basename(binary.path), binary.soname or ""} - {""}:
                    self._by_name.setdefault(name, []).append(binary)

    def named(self, soname: str, needer: Binary) -> list[Binary]:
        return [library for library in self._by_name.get(soname, ()) if library.machine == needer.machine]

    def find(self, soname: str, folders: Iterable[str]) -> Binary | None:
        for folder in folders:
            if library := self._by_place.get(f"{folder}/{soname}"):
                return library
        return None

    def out_of_reach(self, binary: Binary, folders: Sequence[str]) -> Iterator[str]:
        """What it needs that only the wheel has, and that lies in none of these folders."""
        for soname in binary.needed:
            if self.named(soname, binary) and not is_the_systems(soname) and not self.find(soname, folders):
                yield soname

    def lost_to(self, program: Binary) -> Iterator[tuple[Binary, str]]:
        """Follows the loader as it starts a program. Gives each library that it misses, with what needs it."""
        loaded: set[str] = set()
        queue: list[tuple[Binary, list[str]]] = [(program, [])]
        for binary, inherited in queue:
            own = search_folders(binary)
            folders = own if binary.has_runpath else [*own, *inherited]
            handed_down = inherited if binary.has_runpath else folders
            lost = set(self.out_of_reach(binary, folders))
            for soname in binary.needed:
                if soname in loaded:
                    continue
                loaded.add(soname)
                if soname in lost:
                    yield binary, soname
                elif library := self.find(soname, folders):
                    loaded.add(library.soname or soname)
                    queue.append((library, handed_down))


def _normal(path: str) -> str:
    return _ANY_SITE.sub(SITE, posixpath.normpath(path))
