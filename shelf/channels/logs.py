"""Finds logs: a cell's last one, on this machine or in the store, and the one that the store keeps with each file."""

import gzip
import io
from pathlib import Path
from typing import TextIO

from shelf.channels.store import find, open_store
from shelf.config.settings import Settings
from shelf.support.cache import Kind
from shelf.toolchains.log import STORED_LOGS, log_key, log_path
from shelf_index.blobs import build_log_key
from shelf_index.channel import Channel, Entry, list_channels
from shelf_index.errors import StoreError, UsageError, did_you_mean
from shelf_index.names import is_tag

_UPLOAD_SECONDS = 2  # the store's copy of this machine's own log is that much newer, and may be cut


def open_log(settings: Settings, cell: str) -> TextIO:
    """The newer of this machine's and the store's, which keeps only the two ends of a long one."""
    store, local = open_store(settings), log_path(settings.cache, cell)
    try:
        remote = store.stat(log_key(cell))
    except StoreError:
        if not local.exists():
            raise
        remote = None
    if local.exists() and not (remote and remote.modified > local.stat().st_mtime + _UPLOAD_SECONDS):
        return local.open(encoding="utf-8", errors="replace")
    if stored := store.read(log_key(cell)):
        return _unpacked(stored.data)
    raise UsageError(
        f"there is no log of {cell}", did_you_mean(cell, logged_cells(settings)) or "Nothing has been built yet"
    )


def built_files(settings: Settings, text: str) -> tuple[Channel, list[Entry]] | None:
    """Those of a release, or the wheel of this name. None if the text names neither."""
    store, filename = open_store(settings), Path(text.strip()).name
    if filename.lower().endswith(".whl"):
        known = []
        for channel in (Channel(store, name) for name in list_channels(store)):
            files = list(channel.read().files())
            if found := [entry for entry in files if entry.filename.lower() == filename.lower()]:
                return channel, found[:1]
            known += [entry.filename for entry in files]
        raise UsageError(f"{store.location} has no wheel {filename}", did_you_mean(filename, known))
    if "/" in text or "-" not in text:
        return None
    try:
        named = find(store, text)
    except UsageError:
        if is_tag(text.strip().lower()):
            raise
        return None
    if named.release is None:
        return None
    # The assets of one build share their log.
    builds = {entry.key if entry.kind == "asset" else entry.sha256: entry for entry in named.entries if entry.recipe}
    return named.channel, list(builds.values())


def open_file_log(channel: Channel, entry: Entry) -> TextIO | None:
    stored = channel.store.read(build_log_key(channel.name, entry))
    return _unpacked(stored.data) if stored else None


def _unpacked(data: bytes) -> TextIO:
    return gzip.open(io.BytesIO(data), "rt", encoding="utf-8", errors="replace")


def logged_cells(settings: Settings) -> list[str]:
    folder = settings.cache.folder(Kind.LOGS)
    known = {str(path.relative_to(folder)).removesuffix(".log") for path in folder.glob("*/*/*.log")}
    known |= {
        info.key.removeprefix(STORED_LOGS).removesuffix(".log.gz") for info in open_store(settings).walk(STORED_LOGS)
    }
    return sorted(known)
