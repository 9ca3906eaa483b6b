"""The small stored files that Dockerfiles and `shelf --store URL` read. No key of another shape is served."""

import re

from msgspec.structs import replace

from shelf_index import blobs
from shelf_index.checks import CHECK_PATH
from shelf_index.server.catalog import Snapshot
from shelf_index.state.channel_state import FORMAT
from shelf_index.state.formats import encode
from shelf_index.stores.base import SIGNATURE

_SIGNATURE_FILE = re.compile(rf"[^./\0][^/\0]*{re.escape(SIGNATURE)}")
_TRAIL_FILE = re.compile(rf"[^./\0][^/\0]*{re.escape(blobs.TRAIL)}")


def stored_record(snapshot: Snapshot, name: str, path: str) -> bytes | None:
    """What lies at `path` below a name of this channel, if that is a record and the store has it. Blocks."""
    state = snapshot.state
    if (name, path) == (state.name, "state.json") and snapshot.channel.recovered:
        return encode(replace(state, format=FORMAT))
    if not _is_record(snapshot, name, path):
        return None
    stored = snapshot.channel.store.read(f"{name}/{path}")
    return stored.data if stored else None


def _is_record(snapshot: Snapshot, name: str, path: str) -> bool:
    state = snapshot.state
    if name != state.name:
        return name in state.releases and bool(_SIGNATURE_FILE.fullmatch(path))
    folder, _, filename = path.rpartition("/")
    if folder == "releases":
        return filename.endswith(".json") and filename.removesuffix(".json") in state.releases
    if folder.startswith("blobs/") and (_SIGNATURE_FILE.fullmatch(filename) or _TRAIL_FILE.fullmatch(filename)):
        return folder.removeprefix("blobs/") in snapshot.digests
    if filename.endswith(blobs.KERNELS):
        return snapshot.file_at(f"{name}/{path.removesuffix(blobs.KERNELS)}") is not None
    return path == "state.json" or bool(CHECK_PATH.fullmatch(path))
