"""A release's record, its line in the state, its manifest, lock files and pages all say which bytes it holds.

shelf never writes them apart. If they differ, one was changed, and nothing tells which: so none is written again.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from shelf_index.errors import StoreError
from shelf_index.pages.digests import Page, rebinds
from shelf_index.pages.source import Source
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.records import Entry, Release
from shelf_index.stores.base import REQUESTS_IN_FLIGHT

LOCKS = ("requirements.txt", "pylock.toml")
MANIFEST = "manifest.json"
HOW_TO_SETTLE = (
    "Someone may have swapped a file, and shelf cannot tell which is true. "
    "Restore the changed ones from a backup, or delete the false pages and run `shelf fsck --fix`"
)


class Disputed(StoreError):
    def __init__(self, tag: str, keys: Iterable[str]) -> None:
        super().__init__(f"the record of {tag} and {', '.join(keys)} name different bytes", HOW_TO_SETTLE)


class Witnesses:
    """For one job: it remembers what it has read. `everywhere` also hears the aliases' and the channel's pages."""

    def __init__(self, source: Source, *, everywhere: bool) -> None:
        self._source = source
        self._store = source.store
        self._everywhere = everywhere
        self._against: dict[str, list[str]] = {}
        self._links: dict[str, dict[str, set[str]]] = {}

    def against(self, state: ChannelState, tag: str) -> list[str]:
        """The keys that contradict the release's record."""
        if tag not in self._against:
            release = self._source.release(tag, state)
            assert release
            self._against[tag] = list(self._contradicting(state, tag, release))
        return self._against[tag]

    def against_project(self, state: ChannelState, project: str) -> list[str]:
        """The copies of the channel's own page of a project that contradict the state."""
        return self._against_wheels(project, list(state.projects[project].wheels.values()))

    def _against_wheels(self, project: str, wheels: list[Entry]) -> list[str]:
        folder = f"{self._source.name}/simple/{project}/"
        keys = [f"{folder}index.html", folder] if self._store.slash_keys else [f"{folder}index.html"]
        for key in keys:
            if key not in self._links:
                self._links[key] = self._page(key).links()
        return [key for key in keys if rebinds(self._links[key], wheels)]

    def has_pages_of(self, alias: str, tag: str) -> bool:
        return any(self._page(f"{alias}/{lock}").is_of(tag) for lock in LOCKS)

    def _contradicting(self, state: ChannelState, tag: str, release: Release) -> Iterator[str]:
        if set(state.releases[tag].held.split()) != _short_digests(release):
            yield f"{state.name}/state.json"
        for path, page in self._pages_of(tag, release).items():
            if _own_page_differs(path, page, tag, release):
                yield f"{tag}/{path}"
        if not self._everywhere:
            return
        for alias in state.aliases_of(tag):
            for path, page in self._pages_of(alias, release).items():
                if _alias_page_differs(path, page, tag, release):
                    yield f"{alias}/{path}"
        for project in sorted({wheel.project for wheel in release.wheels}):
            yield from self._against_wheels(project, release.wheels)

    def _pages_of(self, name: str, release: Release) -> dict[str, Page]:
        """By their paths in its folder. A new release has none, which one request tells."""
        if self._store.is_read_only:
            projects = sorted({wheel.project for wheel in release.installable})
            paths = [*LOCKS, MANIFEST, "index.html", *(f"simple/{project}/index.html" for project in projects)]
        else:
            paths = [info.key.removeprefix(f"{name}/") for info in self._store.walk(f"{name}/")]
            paths = [path for path in paths if path in (*LOCKS, MANIFEST, "index.html", "") or _project_of(path)]
        keys = [f"{name}/{path}" for path in paths]
        if not self._store.slash_keys and not self._store.is_read_only:  # a folder is quicker without threads
            return dict(zip(paths, map(self._page, keys), strict=True))
        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
            return dict(zip(paths, pool.map(self._page, keys), strict=True))

    def _page(self, key: str) -> Page:
        stored = self._store.read(key)
        return Page(stored.data if stored else b"")


def require_agreed(source: Source, state: ChannelState, tags: Iterable[str]) -> None:
    """Before a release's digests are passed on: to an alias, a Dockerfile, another release or another store."""
    witnesses = Witnesses(source, everywhere=True)
    for tag in tags:
        if keys := witnesses.against(state, tag):
            raise Disputed(tag, keys)


def _own_page_differs(path: str, page: Page, tag: str, release: Release) -> bool:
    if path == MANIFEST:
        return page.lists_other_than(tag, release.files)
    if path in LOCKS:
        return page.pins_other_than(release.installable)
    if project := _project_of(path):
        wheels = [wheel for wheel in release.installable if wheel.project == project]
        return page.pins_other_than(wheels) or page.has_other_metadata(wheels)
    return page.held() not in (None, _short_digests(release)) or rebinds(page.links(), release.wheels)


def _alias_page_differs(path: str, page: Page, tag: str, release: Release) -> bool:
    """It may still be that of the release before, and is then merely stale."""
    if path == MANIFEST:
        return page.lists_other_than(tag, release.files)
    if path in LOCKS:
        return page.is_of(tag) and page.pins_other_than(release.installable)
    return rebinds(page.links(), release.wheels)


def _project_of(path: str) -> str | None:
    """Of `simple/PROJECT/` or its index.html."""
    parts = path.split("/")
    if len(parts) == 3 and parts[0] == "simple" and parts[2] in ("", "index.html"):
        return parts[1]
    return None


def _short_digests(release: Release) -> set[str]:
    return {entry.short_digest for entry in release.files}
