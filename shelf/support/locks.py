"""Locks that only spare work, so a cluster file system without flock goes on without them."""

import fcntl
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO

logger = logging.getLogger(__name__)

_IN_USE = "in-use"


@contextmanager
def locked(path: Path, while_waiting: Callable[[], None] = lambda: None) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        if not _take(file, fcntl.LOCK_EX):
            logger.debug("waiting for the lock %s", path)
            while not _take(file, fcntl.LOCK_EX):
                while_waiting()
                time.sleep(0.2)
        yield


@contextmanager
def using(folder: Path) -> Iterator[None]:
    """Any number of processes can use a folder; see `is_in_use`."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _IN_USE).open("a+") as file:
        while not _take(file, fcntl.LOCK_SH):
            time.sleep(0.01)
        yield


def is_in_use(folder: Path) -> bool:
    """Also where that cannot be told, since what is not in use gets deleted."""
    marker = folder / _IN_USE
    try:
        with marker.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except BlockingIOError:
        return True
    except OSError as error:
        logger.warning(
            "cannot tell whether %s is in use (%s), so it stays. If no build is running, delete %s and try again",
            folder,
            error.strerror,
            marker,
        )
        return True
    return False


def _take(file: IO[str], kind: int) -> bool:
    """False only if another process holds the lock."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        logger.debug("cannot lock %s: %s", file.name, error.strerror)
        _warn_once(error.strerror)
    return True


@cache
def _warn_once(cause: str | None) -> None:
    logger.warning(
        "files in the cache cannot be locked (%s), so commands that run together may repeat each other's work, "
        "and `shelf clean` spares whatever a build has used",
        cause,
    )
