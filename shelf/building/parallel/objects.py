"""Carries a build's compiler cache entries through the store. A failure here costs time, and never the build."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from shelf.building.plan.cell import Cell
from shelf.channels.objects import Entries, StoredObjects
from shelf.toolchains.compiler_cache import entries_in, entry_path, holds, is_manifest, mentions
from shelf.toolchains.log import BuildLog
from shelf_index.errors import StoreError
from shelf_index.stores import Store

logger = logging.getLogger(__name__)


class ObjectCarrier:
    def __init__(self, store: Store, cell: Cell, tree: Path, secrets: Collection[bytes], log: BuildLog) -> None:
        """An entry that holds one of the build's `secrets` stays on this machine."""
        self._secrets = secrets
        self._store = store
        self._cell = cell
        self._tree = tree
        self._log = log
        self._stored: StoredObjects | None = None
        self._known: Entries = {}
        self._downloaded: set[str] = set()

    def download(self, of_shards: Entries) -> None:
        """All that the store has for the recipe, for any Python, and this machine's cache lacks."""
        with self._tolerating("read"):
            self._stored = StoredObjects(self._store, self._cell.environment.channel, self._cell.recipe.name)
            for entries in () if self._cell.rebuild else self._stored.lists.values():
                self._known |= entries
            self._known |= of_shards
            self._downloaded = {key for key in self._known if not holds(self._cell.environment.cache.compiler, key)}
            if self._downloaded:
                self._log.enter("fetch", f"{len(self._downloaded)} compiler cache entries from the store")
                self._stored.download({self._known[key]: entry_path(self._tree, key) for key in self._downloaded})

    def upload_shard(self) -> Entries:
        with self._tolerating("write"):
            return self._stored.upload(self._used(), self._known) if self._stored else {}
        return {}

    def upload(self, is_whole: bool) -> None:
        """A build that stopped early adds to the last one's entries. A whole one replaces them."""
        if self._stored is None:
            return
        python = self._cell.environment.facts.python
        with self._tolerating("write"):
            objects = {key: path for key, path in self._used().items() if not is_manifest(path)}
            entries = self._stored.upload(objects, self._known)
            self._stored.keep_list(python, entries if is_whole else self._stored.lists.get(python, {}) | entries)

    def _used(self) -> dict[str, Path]:
        """ccache copies into its own folder each downloaded entry that it uses."""
        used = {}
        for key, path in entries_in(self._tree).items():
            is_used = key not in self._downloaded or holds(self._cell.environment.cache.compiler, key)
            if is_used and not (self._secrets and mentions(path, self._secrets)):
                used[key] = path
        return used

    @contextmanager
    def _tolerating(self, action: str) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            logger.warning("cannot %s the store's compiler cache entries: %s", action, error.message)
