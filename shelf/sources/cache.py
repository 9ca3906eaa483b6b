"""Pins a recipe's source, keeps it in a cache, and lays out a fresh tree of it."""

import shutil
import threading
from pathlib import Path

from shelf.config.recipe import Origin, Recipe
from shelf.sources import archives, downloads, folders, git
from shelf.support.cache import Cache, Kind
from shelf.support.hashing import file_digest
from shelf.support.secrets import redact, scrub
from shelf.wheels.record import SourceRecord
from shelf_index.errors import Refused, UsageError


class SourceCache:
    def __init__(self, cache: Cache, offline: bool = False) -> None:
        self._folder = cache.folder(Kind.SOURCES)
        self._offline = offline
        self._stop = threading.Event()
        self._git_pins: dict[tuple[str, str], SourceRecord] = {}

    def interrupt(self) -> None:
        """Ends the downloads that other threads are making."""
        self._stop.set()

    def pin(self, recipe: Recipe, source: Origin | None = None) -> SourceRecord:
        """What exactly would be built. Asks a git server for its branches and tags, and downloads no files.

        Here and below, `source` is one of the recipe's further sources in place of its main one.
        """
        source = source or recipe.source
        if source.git and source.rev:
            return self._git_pin(source.git, source.rev)
        if source.path:
            path = Path(source.path)
            if not path.exists():
                raise UsageError(
                    f"recipe {recipe.name}: source.path: there is no {path}",
                    "Set [source] in its recipe; a path is relative to the file that names it",
                )
            digest = folders.digest(path, recipe.folder) if path.is_dir() else file_digest(path)
            return SourceRecord(kind="path", location=path.name, digest=digest)
        location = redact(source.sdist or source.url or "").partition("?")[0]
        return SourceRecord(kind="sdist" if source.sdist else "url", location=location, digest=source.sha256 or "")

    def _git_pin(self, remote: str, rev: str) -> SourceRecord:
        """A server is asked once, so all cells get the same commit."""
        if (remote, rev) not in self._git_pins:
            commit = git.resolve(remote, rev, self._folder, self._offline)
            tags = git.tags_of(remote, commit, self._folder, self._offline)
            pin = SourceRecord(kind="git", location=scrub(remote), digest=commit, rev=rev, tags=tags)
            self._git_pins[remote, rev] = pin
        return self._git_pins[remote, rev]

    def fetch(self, recipe: Recipe, pinned: SourceRecord, source: Origin | None = None) -> Path:
        """A folder or an archive that must not be changed."""
        source = source or recipe.source
        if source.path:
            return Path(source.path)
        if not source.git:
            wanted = source.sdist or source.url or ""
            return downloads.cached_file(wanted, pinned.digest, self._folder, self._offline, self._stop)
        return git.checkout(source.git, pinned.digest, pinned.tags, source.submodules, self._folder, self._offline)

    def fetch_further(self, recipe: Recipe) -> None:
        of_the_suite = recipe.test.source if recipe.test.pytest else None
        for source in filter(None, (*recipe.source.extra, of_the_suite)):
            self.fetch(recipe, self.pin(recipe, source), source)

    def adopt(self, url: str) -> str:
        """Downloads an archive that nobody pinned, and returns its digest."""
        if self._offline:
            raise UsageError("offline, an archive is found by its digest", "Add #sha256=DIGEST to its URL")
        return downloads.adopt(url, self._folder)

    def lay_out(self, recipe: Recipe, pinned: SourceRecord, tree: Path, source: Origin | None = None) -> Path:
        """Gives the top of the source. That is `tree`, unless the source is a folder deep in a git repository."""
        source = source or recipe.source
        origin, top = self.fetch(recipe, pinned, source), tree
        if origin.is_file():
            archives.extract(origin, tree)
        elif source.path:
            top = folders.copy(origin, tree, recipe.folder)
        else:
            shutil.copytree(origin, tree, symlinks=True)
        if source.path and self.pin(recipe, source) != pinned:
            raise Refused(f"{origin} changed after the build was planned", "Build again")
        return top

    def lay_out_extra(self, recipe: Recipe, tree: Path) -> None:
        for extra in recipe.source.extra:
            place, pinned = tree / extra.into, self.pin(recipe, extra)
            if not place.resolve().is_relative_to(tree.resolve()):
                raise Refused(f"{extra.into} leads out of the source, through a link", "Choose another `into`")
            if place.is_dir() and not any(place.iterdir()):  # a submodule that was not fetched
                place.rmdir()
            if place.exists():
                raise Refused(f"the source already has {extra.into}", "Choose another `into` under [[source.extra]]")
            place.parent.mkdir(parents=True, exist_ok=True)
            if extra.unpack:
                self.lay_out(recipe, pinned, place, extra)
            else:
                shutil.copyfile(self.fetch(recipe, pinned, extra), place)
