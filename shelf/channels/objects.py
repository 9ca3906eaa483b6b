"""Compiler cache entries in the store, so that a builder with a cold cache starts from the last build's.

Each recipe and channel has a folder. It holds entries, named by their sha256, and for each Python a list of those that
its newest build used. What does not match its list is a miss, and where keys are trusted the list is signed.
"""

import hashlib
import logging
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

from pydantic import StringConstraints, TypeAdapter

from shelf.signing.notes import Note, unchecked
from shelf.signing.trust import Unsigned
from shelf.support.hashing import file_digest
from shelf_index.blobs import put_file, put_small
from shelf_index.stores import Info, Store
from shelf_index.stores.base import PRIVATE, REQUESTS_IN_FLIGHT

logger = logging.getLogger(__name__)

OBJECTS = f"{PRIVATE}objects/"
Name = Annotated[str, StringConstraints(pattern=r"^[0-9a-zA-Z]{8,80}$")]
Entries = dict[Name, Name]  # the sha256 of each, by ccache's key

_ENTRIES = TypeAdapter(Entries)
_LIST = ".json"


class StoredObjects:
    def __init__(self, store: Store, channel: str, recipe: str) -> None:
        self._store = store
        self._folder = f"{OBJECTS}{channel}/{recipe}/"
        self._present = {info.key.removeprefix(self._folder) for info in store.walk(self._folder)}
        self.lists: dict[str, Entries] = {}  # by Python
        for name in sorted(self._present):
            if name.endswith(_LIST):
                self.lists[name.removesuffix(_LIST)] = _read_list(store, self._folder + name, must_be_signed=True)

    def download(self, wanted: Mapping[str, Path]) -> None:
        """`wanted` has a place for each sha256."""
        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
            list(pool.map(self._download, wanted, wanted.values()))

    def upload(self, files: Mapping[str, Path], known: Entries) -> Entries:
        """`files` has entries by their keys. Those that are `known` and still there are not sent again."""
        entries = {key: known[key] for key in files if known.get(key) in self._present}
        new = [key for key in files if key not in entries]
        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
            entries.update(zip(new, pool.map(self._upload, [files[key] for key in new]), strict=True))
        return entries

    def keep_list(self, python: str, entries: Entries) -> None:
        if entries != self.lists.get(python, {}):
            note = Note(self._store, f"{self._folder}{python}{_LIST}")
            put_small(self._store, note.key, note.sealed(_ENTRIES.dump_json(entries)))

    def _download(self, sha256: str, path: Path) -> None:
        if sha256 not in self._present:
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        partial, digest = path.with_suffix(".partial"), hashlib.sha256()
        with partial.open("wb") as file:
            for chunk in self._store.stream(self._folder + sha256):
                digest.update(chunk)
                file.write(chunk)
        if digest.hexdigest() == sha256:
            partial.replace(path)
        else:
            logger.warning("%s%s is damaged, so its unit is compiled again", self._folder, sha256)
            self._present.discard(sha256)

    def _upload(self, path: Path) -> str:
        sha256 = file_digest(path)
        put_file(self._store, self._folder + sha256, path, sha256)
        return sha256


def old_objects(store: Store, channel: str, min_age: float) -> list[Info]:
    """The entries that no list names. A young one may be a running build's."""
    files = list(store.walk(f"{OBJECTS}{channel}/"))
    wanted = set()
    for info in files:
        if info.key.endswith(_LIST):
            folder = info.key.rpartition("/")[0]
            wanted.add(info.key)
            wanted.update(f"{folder}/{sha256}" for sha256 in _read_list(store, info.key, must_be_signed=False).values())
    return [info for info in files if info.key not in wanted and time.time() - info.modified >= min_age]


def _read_list(store: Store, key: str, *, must_be_signed: bool) -> Entries:
    stored = store.read(key)
    if stored is None:
        return {}
    try:
        return _ENTRIES.validate_json(
            Note(store, key).believed(stored.data) if must_be_signed else unchecked(stored.data)
        )
    except Unsigned as error:
        logger.warning("%s, so its units are compiled again", error.message)
        return {}
    except ValueError:
        logger.warning("%s is damaged, so its units are compiled again", key)
        return {}
