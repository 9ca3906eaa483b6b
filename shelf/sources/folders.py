"""Sources that are folders on this machine, as pip would see them.

A link that leads out of the folder stands for what it leads to. Build folders are neither hashed nor copied, and any
other output of an earlier build is made older than the sources, so that make does not take it for a fresh one.
"""

import os
import shutil
import stat
from fnmatch import fnmatchcase
from pathlib import Path

from shelf.inside.compiling.files import FILE_TIME
from shelf.sources.archives import MAX_DEPTH, MAX_MEMBERS
from shelf.sources.checkouts import Checkout, checkout_of, copy_repository
from shelf.support.hashing import digest_of, file_digest
from shelf.support.secrets import is_secret_file
from shelf_index.errors import Refused

_LEFTOVER_NAMES = (
    *(".shelf", ".tox", ".*_cache", "__pycache__", "*.egg-info"),
    *(".ninja_log", ".ninja_deps", "CMakeCache.txt", "CMakeFiles"),
)
_LEFTOVER_PATHS = ("build/lib", "build/lib.*", "build/temp.*", "build/bdist.*", "dist/*.whl", "dist/*.tar.gz")
_BUILD_FOLDER_MARKS = ("CMakeCache.txt", "meson-private", "CACHEDIR.TAG", "pyvenv.cfg")
_COMPILED = (b"\x7fELF", b"!<arch>\n", b"!<thin>\n", b"BC\xc0\xde", b"__CLANG_OFFLOAD", b"gpch", b"CPCH")
_OLDEST_OUTPUT = 315619200  # 1980, before which a zip file has no dates
_NEWEST_OUTPUT = FILE_TIME - 2
# These say how to build, and what they say enters the key by its meaning.
_RECIPE_FILES = ("recipe.toml", "smoke.py")


def digest(folder: Path, recipe_folder: Path) -> str:
    listing = _Listing(folder, recipe_folder)
    repositories = []
    for name, checkout in listing.checkouts.items():
        repositories.append([name, checkout.visible(listing.left_out_below(name))])
    return digest_of([*_content(listing), repositories])


def content_digest(folder: Path, recipe_folder: Path) -> str:
    """Without what git knows of it, which changes with each commit and differs from clone to clone."""
    return digest_of(_content(_Listing(folder, recipe_folder)))


def _content(listing: "_Listing") -> list[object]:
    files = {}
    for name, path in listing.files.items():
        files[str(name)] = file_digest(path), bool(path.stat().st_mode & stat.S_IXUSR)
    return [files, list(listing.links.items()), listing.folders]


def copy(folder: Path, tree: Path, recipe_folder: Path) -> Path:
    """Gives the top of the copy. It lies as deep in `tree` as the folder does in its git repository."""
    listing = _Listing(folder, recipe_folder)
    outermost = listing.checkouts.get(Path())
    top = tree / outermost.below if outermost else tree
    top.mkdir(parents=True)
    for name in listing.folders:
        (top / name).mkdir()
    for name, path in listing.files.items():
        shutil.copy2(path, top / name)
        (top / name).chmod(path.stat().st_mode | stat.S_IWUSR)
    for name, target in listing.links.items():
        (top / name).symlink_to(target)
    _age_outputs(listing, top)
    for name, checkout in reversed(listing.checkouts.items()):
        copy_repository(checkout, tree if checkout is outermost else top / name, listing.left_out_below(name))
    return top


class _Listing:
    """Everything is named by its path in the copy."""

    def __init__(self, folder: Path, recipe_folder: Path) -> None:
        self.files: dict[Path, Path] = {}
        self.links: dict[Path, Path] = {}
        self.folders: list[Path] = []
        self.checkouts: dict[Path, Checkout] = {}  # the outer ones first
        self._left_out: list[Path] = []
        self._tracked: set[Path] = set()  # files, and their folders
        self._root = folder.resolve()
        self._recipe_folder = recipe_folder.resolve()
        self._entered: dict[Path, Path] = {}  # the name of each folder, by its real path
        self._enter(self._root, Path())

    def left_out_below(self, folder: Path) -> set[Path]:
        return {name.relative_to(folder) for name in self._left_out if name.is_relative_to(folder)}

    def is_output(self, name: Path) -> bool:
        if name in self._tracked:
            return False
        for folder, checkout in self.checkouts.items():
            if name.is_relative_to(folder):
                inside = name.relative_to(folder)
                if not checkout.ignored.isdisjoint((inside, *inside.parents)):
                    return True
        with self.files[name].open("rb") as file:
            return file.read(16).startswith(_COMPILED)

    def _enter(self, folder: Path, name: Path) -> None:
        self._refuse_excess(name)
        self._entered[folder] = name
        if (folder == self._root or (folder / ".git").exists()) and (checkout := checkout_of(folder)):
            self.checkouts[name] = checkout
            for path in checkout.tracked:
                self._tracked.update((name / path, *(name / path).parents))
        for path in sorted(folder.iterdir()):
            if self._is_left_out(path, name / path.name):
                self._left_out.append(name / path.name)
            else:
                self._add(path, name / path.name)

    def _add(self, path: Path, name: Path) -> None:
        real = Path(os.path.realpath(path))
        if path.is_symlink() and self._stays_inside(path):
            self.links[name] = path.readlink()
        elif real.is_relative_to(self._root) and real != self._root / name:
            self._link(name, real.relative_to(self._root))
        elif real in self._entered:
            self._link(name, self._entered[real])
        elif real.is_dir():
            self.folders.append(name)
            entries, left_out = self._count(), len(self._left_out)
            self._enter(real, name)
            if self._count() == entries and len(self._left_out) > left_out:  # it held only leftovers
                self.folders.pop()
        elif real.is_file():
            self.files[name] = real
        elif path.is_symlink():  # it may lead somewhere in the toolchain
            self.links[name] = path.readlink()

    def _count(self) -> int:
        return len(self.files) + len(self.folders) + len(self.links)

    def _stays_inside(self, link: Path) -> bool:
        """Whether it means the same in the copy, as it is written."""
        if not link.is_relative_to(self._root) or link.readlink().is_absolute():
            return False
        from_top = os.path.normpath(link.parent.relative_to(self._root) / link.readlink())
        return Path(from_top).parts[:1] != ("..",) and Path(os.path.realpath(link)).is_relative_to(self._root)

    def _link(self, name: Path, target: Path) -> None:
        self.links[name] = Path(os.path.relpath("/" / target, "/" / name.parent))

    def _is_left_out(self, path: Path, name: Path) -> bool:
        is_recipes = path.name in _RECIPE_FILES and path.parent == self._recipe_folder
        if path.name == ".git" or name == Path("shelf.toml") or is_recipes:
            return True
        if is_secret_file(path):
            if name in self._tracked:
                hint = "Anyone who has the repository can sign. Make a new key, and keep it out of git"
                raise Refused(f"git tracks the signing key, {path}, so a build would get it", hint)
            return True
        if name in self._tracked:
            return False
        if any(fnmatchcase(path.name, pattern) for pattern in _LEFTOVER_NAMES):
            return True
        if any(fnmatchcase(str(name), pattern) for pattern in _LEFTOVER_PATHS):
            return True
        return path.is_dir() and _is_build_folder(path)

    def _refuse_excess(self, name: Path) -> None:
        hint = "A link that leads out of a source is followed. Check the source's links, and its path"
        if len(name.parts) > MAX_DEPTH:
            raise Refused(f"{self._root} has folders more than {MAX_DEPTH} deep, in {name.parts[0]}", hint)
        if self._count() > MAX_MEMBERS:
            raise Refused(f"{self._root} has more than {MAX_MEMBERS:,} entries; the last is {name}", hint)


def _is_build_folder(folder: Path) -> bool:
    """CMake can also be run among the sources."""
    return any((folder / mark).exists() for mark in _BUILD_FOLDER_MARKS) and not (folder / "CMakeLists.txt").exists()


def _age_outputs(listing: _Listing, top: Path) -> None:
    """All by the same time, since some may be the inputs of others."""
    outputs = {name: (top / name).stat().st_mtime for name in listing.files if listing.is_output(name)}
    shift = max(outputs.values(), default=0) - _NEWEST_OUTPUT
    for name, modified in outputs.items():
        aged = max(modified - shift, _OLDEST_OUTPUT)
        os.utime(top / name, (aged, aged))
