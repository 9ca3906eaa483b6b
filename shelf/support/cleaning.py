"""What shelf keeps on this machine, and freeing it."""

import logging
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shelf.support.cache import Cache, Kind
from shelf.support.edits import is_edited
from shelf.support.locks import is_in_use
from shelf_index.errors import Refused

logger = logging.getLogger(__name__)

# A scratch folder or a half-filled cache entry has no marker, and may be a running build's until it is this old.
_GRACE_SECONDS = 24 * 3600
_QUEUED_SECONDS = 7 * 24 * 3600  # a job finds its order in its folder, however long it has queued


@dataclass(frozen=True)
class Holding:
    kind: str
    folder: Path
    cost: str  # of doing without it
    items: list[Path]
    size: int


def survey(cache: Cache, older_than: float) -> list[Holding]:
    """Only what shelf made: the work folder may be a scratch folder that holds other things."""
    holdings = []
    for kind in Kind:
        folder = cache.folder(kind)
        age = older_than
        if kind is Kind.SLURM:
            age = max(age, _QUEUED_SECONDS)
        items: list[Path] = []
        for pattern in kind.items:
            items += [path for path in folder.glob(pattern) if _is_free(path, age)]
        size = sum(map(_size_on_disk, items))
        holdings.append(Holding(kind.title, folder, kind.cost, items, size))
    return holdings


def free(cache: Cache, holdings: Collection[Holding]) -> None:
    if any(holding.kind != Kind.TREES.title for holding in holdings) and is_in_use(cache.root):
        raise Refused("a running build uses this cache", "Wait for it; `shelf clean trees` is safe at any time")
    for holding in holdings:
        for item in holding.items:
            logger.debug("cache: removing %s", item)
            if item.is_dir() and not item.is_symlink():
                shutil.rmtree(item)
            else:
                item.unlink(missing_ok=True)


def _is_free(path: Path, older_than: float) -> bool:
    if path.name.startswith(("scratch-", ".partial-")):
        older_than = max(older_than, _GRACE_SECONDS)
    try:
        age = max(0, time.time() - path.lstat().st_mtime)  # a file server's clock may be ahead
    except FileNotFoundError:
        return False
    if age < older_than:
        logger.debug("cache: sparing %s, which is too new", path)
        return False
    if is_in_use(path):
        logger.debug("cache: sparing %s, which is in use", path)
        return False
    if is_edited(path):
        logger.warning("%s stays, since somebody has edited it. Remove it yourself once that work is saved", path)
        return False
    return True


def _size_on_disk(item: Path) -> int:
    size = 0
    for path in (item, *item.rglob("*")):
        with suppress(FileNotFoundError, PermissionError):  # a build is changing it, or it is a colleague's
            size += path.lstat().st_blocks * 512
    return size
