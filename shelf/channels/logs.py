"""Finds a cell's log, on this machine or in the store."""

import gzip
import io
from typing import TextIO

from shelf.channels.store import open_store
from shelf.config.settings import Settings
from shelf.support.cache import Kind
from shelf.toolchains.log import STORED_LOGS, log_key, log_path
from shelf_index.errors import StoreError, UsageError, did_you_mean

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
        return gzip.open(io.BytesIO(stored.data), "rt", encoding="utf-8", errors="replace")
    raise UsageError(
        f"there is no log of {cell}", did_you_mean(cell, logged_cells(settings)) or "Nothing has been built yet"
    )


def logged_cells(settings: Settings) -> list[str]:
    folder = settings.cache.folder(Kind.LOGS)
    known = {str(path.relative_to(folder)).removesuffix(".log") for path in folder.glob("*/*/*.log")}
    known |= {
        info.key.removeprefix(STORED_LOGS).removesuffix(".log.gz") for info in open_store(settings).walk(STORED_LOGS)
    }
    return sorted(known)
