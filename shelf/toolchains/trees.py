"""Build trees. Each build gets a fresh one, and that of a cell's last failure is kept."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from shelf.support.cache import Cache
from shelf.support.edits import is_edited, leave
from shelf.support.locks import is_in_use, locked, using


@contextmanager
def fresh_tree(cache: Cache, cell: str, source: str | None = None) -> Iterator[Path]:
    """It stays until it is discarded. Its path is the same each time if it can be, for hosts that cannot hide it.

    `source` is the cell's own folder, if it has one. That may lie in an earlier tree.
    """
    with ExitStack() as stack:
        with locked(cache.work / "trees.lock"):
            _remove_earlier(cache, cell, source)
            tree = _make_first_free(cache.work, _prefix(cell))
            stack.enter_context(using(tree))
        try:
            yield tree
        finally:
            with suppress(OSError):  # a full disk is the build's to report
                leave(tree)


def discard_trees(cache: Cache, cell: str, source: str | None = None) -> None:
    """All that nobody uses or has edited."""
    if any(cache.work.glob(f"{_prefix(cell)}*")):
        with locked(cache.work / "trees.lock"):
            _remove_earlier(cache, cell, source)


def _prefix(cell: str) -> str:
    return cell.replace("/", "_") + "--"


def _remove_earlier(cache: Cache, cell: str, source: str | None) -> None:
    for earlier in cache.work.glob(f"{_prefix(cell)}*"):
        is_the_source = Path(source or "/").resolve().is_relative_to(earlier.resolve())
        if not (is_in_use(earlier) or is_edited(earlier) or is_the_source):
            shutil.rmtree(earlier, ignore_errors=True)


def _make_first_free(folder: Path, prefix: str) -> Path:
    number = 1
    while True:
        try:
            (folder / f"{prefix}{number}").mkdir(mode=0o700)
        except FileExistsError:
            number += 1
        else:
            return folder / f"{prefix}{number}"
