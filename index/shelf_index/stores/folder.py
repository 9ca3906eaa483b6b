"""A store in a folder. Create is write, fsync, link; replace is lock, compare, rename."""

import errno
import fcntl
import hashlib
import logging
import os
import stat
import threading
import uuid
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shelf_index.errors import StoreError
from shelf_index.stores.base import (
    CHUNK,
    NEW_STORE,
    ConditionFailed,
    DiskFull,
    Info,
    Store,
    Stored,
    Unfinished,
    check_key,
    checked_chunks,
    is_blob,
)

logger = logging.getLogger(__name__)

_NO_SUCH_KEY = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG}
_NO_ROOM = {errno.ENOSPC, errno.EDQUOT}


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.location = str(self.root)
        self._drafts = self.root / ".uploads"
        self._lock_holder: int | None = None  # a thread

    @property
    def url(self) -> str:
        return self.root.as_uri()

    def path(self, key: str) -> Path:
        return self.root / check_key(key)

    def read(self, key: str) -> Stored | None:
        with self._request("read", key), self._missing_is_none(), self.path(key).open("rb") as file:
            self._check_size(key, os.fstat(file.fileno()).st_size)
            data = file.read()
            return Stored(data, _etag(data))
        return None

    def etag(self, key: str) -> str | None:
        # Inodes are reused and cluster file systems keep whole seconds, so only the content tells two versions apart.
        stored = self.read(key)
        return stored.etag if stored else None

    def stat(self, key: str) -> Info | None:
        with self._request("stat", key), self._missing_is_none():
            found = self.path(key).stat()
            if stat.S_ISREG(found.st_mode):
                return Info(key, found.st_size, found.st_mtime)
        return None

    def stream(self, key: str, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        with self._request("stream", key), self.path(key).open("rb") as file:
            if stop is None:
                stop = os.fstat(file.fileno()).st_size
            file.seek(start)
            while file.tell() < stop:
                chunk = file.read(min(CHUNK, stop - file.tell()))
                if not chunk:
                    return
                yield chunk

    def write(self, key: str, data: bytes, *, replaces: str | None = None) -> str:
        path = self.path(key)
        self._check_size(key, len(data))
        with self._request("write", key), self._draft([data]) as draft:
            if replaces is None:
                _create(draft, path)
            else:
                with self._lock():
                    if self.etag(key) != replaces:
                        raise ConditionFailed(key)
                    draft.replace(path)
                _sync_folder(path.parent)
        return _etag(data)

    def upload(self, key: str, path: Path, sha256: str) -> None:
        with self._request("upload", key), self._draft(checked_chunks(path, sha256)) as draft:
            _create(draft, self.path(key))

    def delete(self, key: str) -> None:
        path = self.path(key)
        with self._request("delete", key):
            path.unlink(missing_ok=True)
        if is_blob(key):
            with suppress(OSError):  # its other files are still there
                path.parent.rmdir()

    def walk(self, prefix: str = "") -> Iterator[Info]:
        folder = self.path(prefix) if prefix else self.root
        for child in self._children(folder):
            if child.is_dir(follow_symlinks=False):
                yield from self.walk(f"{prefix}{child.name}/")
            elif info := self.stat(prefix + child.name):
                yield info

    def folders(self) -> list[str]:
        return [child.name for child in self._children(self.root) if child.is_dir()]

    def unfinished(self) -> Iterator[Unfinished]:
        for child in self._children(self._drafts):
            with suppress(FileNotFoundError):  # it has just finished
                yield Unfinished(f"{self._drafts.name}/{child.name}", child.name, child.stat().st_mtime)

    def abandon(self, upload: Unfinished) -> None:
        with self._request("delete", upload.key):
            (self._drafts / upload.id).unlink(missing_ok=True)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Meanwhile only this thread can replace a key. Other writers wait."""
        with self._request("lock", ".lock"), self._lock():
            yield

    def _children(self, folder: Path) -> list[os.DirEntry[str]]:
        with self._request("list", folder.relative_to(self.root)), self._missing_is_none(), os.scandir(folder) as found:
            visible = [child for child in found if not child.name.startswith(".")]
            return sorted(visible, key=lambda child: child.name)
        return []

    @contextmanager
    def _draft(self, chunks: Iterable[bytes]) -> Iterator[Path]:
        if not self.is_expected and not self.root.exists():
            logger.warning(NEW_STORE, self.location)
        self._drafts.mkdir(parents=True, exist_ok=True)
        draft = self._drafts / uuid.uuid4().hex
        try:
            with draft.open("xb") as file:
                file.writelines(chunks)
                file.flush()
                os.fsync(file.fileno())
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        if self._lock_holder == threading.get_ident():
            yield
            return
        with (self.root / ".lock").open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError as error:
                raise StoreError(
                    f"The store {self.location} is on a file system that cannot lock files: {error}",
                    "Mount it with locks (Lustre: -o flock; NFS: without nolock), or use another disk or a bucket",
                ) from error
            self._lock_holder = threading.get_ident()
            try:
                yield
            finally:
                self._lock_holder = None

    @contextmanager
    def _missing_is_none(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            root_is_a_file = error.errno == errno.ENOTDIR and not self.root.is_dir()
            if root_is_a_file or error.errno not in _NO_SUCH_KEY:
                raise

    @contextmanager
    def _request(self, action: str, key: str | Path) -> Iterator[None]:
        logger.debug("store %s %s/%s", action, self.location, key)
        try:
            yield
        except OSError as error:
            if error.errno in _NO_ROOM:
                hint = "Free some space there: `shelf gc --delete` works on a full disk"
                raise DiskFull(f"The store {self.location} failed: {error.strerror}", hint) from error
            raise StoreError(
                f"The store {self.location} failed: {error}", "Check the path, its permissions and the free space"
            ) from error


def _etag(data: bytes) -> str:
    return f'"{hashlib.sha256(data).hexdigest()[:32]}"'


def _create(draft: Path, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.hardlink_to(draft)
    except FileExistsError:
        raise ConditionFailed(str(path)) from None
    _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
