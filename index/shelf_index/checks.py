"""The files of a Dockerfile's check: `<channel>/checks/<sha256>.py` and `.json`.

They lie outside the tag, since they come from the shelf that prints the Dockerfile. No state names them, and none is
ever deleted: a Dockerfile that was printed long ago may name it.
"""

import re
from collections.abc import Callable, Iterator, Mapping

from shelf_index import blobs
from shelf_index.state.records import Release
from shelf_index.stores import Store
from shelf_index.stores.base import sha256_of

CHECK_PATH = re.compile(r"checks/([0-9a-f]{64})\.(?:py|json)")  # in a channel's folder

CheckFiles = Callable[[Release], Mapping[str, bytes]]  # those that this shelf's Dockerfile names, by key


def check_key(channel: str, data: bytes, ending: str) -> str:
    return f"{channel}/checks/{sha256_of([data])}{ending}"


def put_checks(store: Store, files: Mapping[str, bytes]) -> None:
    for key, data in files.items():
        blobs.put_small(store, key, data)


def stored_checks(store: Store, channel: str) -> Iterator[str]:
    for info in store.walk(f"{channel}/checks/"):
        if CHECK_PATH.fullmatch(info.key.partition("/")[2]):
            yield info.key


def read_check(store: Store, key: str) -> bytes | None:
    """None unless it is there, and is what its name says."""
    stored = store.read(key)
    if stored and key.rpartition("/")[2].startswith(sha256_of([stored.data])):
        return stored.data
    return None
