"""The files that never change: `<channel>/blobs/<sha256>/<filename>`, and beside a wheel its small files."""

import hashlib
import io
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from shelf_index.errors import Damaged
from shelf_index.json_input import parse_json
from shelf_index.kernels import KernelTable, decode_table, encode_table
from shelf_index.state.records import DebugFile, Entry
from shelf_index.stores import ConditionFailed, Store
from shelf_index.stores.base import PRIVATE, SIGNATURE, sha256_of
from shelf_index.stores.retry import attempts

METADATA = ".metadata"  # PEP 658
RECORD = ".build.json"
KERNELS = ".kernels.json.gz"  # no state names it: a wheel that an earlier shelf published has none
TRAIL = ".trail.zip"  # all that it takes to build it again
PROVENANCE, VOUCHER, RESULT = f".provenance{SIGNATURE}", f".voucher{SIGNATURE}", f".result{SIGNATURE}"

BUILD_LOGS = f"{PRIVATE}file-logs/"  # laid out as the blobs are. A build can print what nobody else may read

_TAIL = 1 << 16  # of a wheel: enough for a small one's list of members and its .dist-info
_FSCK_HINT = "Run `shelf fsck`, and publish the file again"


@dataclass(frozen=True)
class Upload:
    """A local file on its way to a channel."""

    entry: Entry
    path: Path
    metadata: bytes | None = None
    record: bytes | None = None
    debug: Mapping[str, Path] = field(default_factory=dict)  # the files of `entry.debug`, by build id
    kernels: KernelTable | None = None
    attached: Mapping[str, bytes] = field(default_factory=dict)  # more small files, by suffix
    log: bytes | None = None  # of its build, gzipped

    @property
    def build_record(self) -> dict[str, Any] | None:
        return dict(parse_json(self.record)) if self.record else None

    def sidecars(self) -> dict[str, bytes]:
        """Its small files, by suffix."""
        files = {}
        if self.metadata is not None:
            files[METADATA] = self.metadata
        if self.record is not None:
            files[record_suffix(self.entry)] = self.record
        if self.kernels is not None:
            files[KERNELS] = encode_table(self.kernels)
        return files | dict(self.attached)

    def put(self, store: Store, channel: str) -> bool:
        """Does only what is missing. True if it mended a stored copy that was damaged."""
        key = self.entry.path(channel)
        mended = put_file(store, key, self.path, self.entry.sha256)
        for file in self.entry.debug:
            if file.build_id in self.debug:
                put_file(store, key + file.suffix, self.debug[file.build_id], file.sha256)
        for suffix, data in self.sidecars().items():
            put_small(store, key + suffix, data)
        if self.log is not None:
            put_small(store, build_log_key(channel, self.entry), self.log)
        return mended


def put_file(store: Store, key: str, path: Path, sha256: str) -> bool:
    """True if it replaced a stored copy that was damaged."""
    mended = False
    for _ in attempts(key):
        if store.stat(key):
            if sha256_of(store.stream(key)) == sha256:
                break
            store.delete(key)
            mended = True
        with suppress(ConditionFailed):
            store.upload(key, path, sha256)
            break
    return mended


def put_small(store: Store, key: str, data: bytes) -> None:
    for _ in attempts(key):
        stored = store.read(key)
        if stored and stored.data == data:
            return
        with suppress(ConditionFailed):
            store.write(key, data, replaces=stored.etag if stored else None)
            return


def record_suffix(entry: Entry) -> str:
    return of_the_build(entry, RECORD)


def of_the_build(entry: Entry, suffix: str) -> str:
    """Two builds can give the very same asset, so each has its own of the files that say how."""
    if entry.kind != "asset":
        return suffix
    build = sha256_of([(entry.key or "").encode()])
    return f".{build[:12]}{suffix}"


def build_log_key(channel: str, entry: Entry) -> str:
    return BUILD_LOGS + entry.path(channel) + of_the_build(entry, ".log.gz")


def sidecars(entry: Entry) -> list[str]:
    """The suffixes of the small files beside an entry."""
    suffixes = []
    if entry.metadata_sha256:
        suffixes.append(METADATA)
    if entry.recipe:
        suffixes.append(record_suffix(entry))
    return suffixes


def is_whole(store: Store, key: str, entry: Entry) -> bool:
    return sha256_of(store.stream(key)) == entry.sha256


def read_sidecar(store: Store, channel: str, entry: Entry, suffix: str) -> bytes:
    key = entry.path(channel) + suffix
    stored = store.read(key)
    if stored is None:
        raise Damaged(f"{key} is missing from {store.location}", _FSCK_HINT)
    if suffix == METADATA and sha256_of([stored.data]) != entry.metadata_sha256:
        raise damaged(store, key)
    return stored.data


def read_kernels(store: Store, channel: str, entry: Entry) -> KernelTable | None:
    """None if the store does not know them. A wheel without device code has an empty table."""
    if not entry.targets:
        return KernelTable()
    key = entry.path(channel) + KERNELS
    stored = store.read(key)
    if stored is None:
        return None
    table = decode_table(stored.data)
    if table is None:
        raise damaged(store, key)
    return table


def download(store: Store, channel: str, entry: Entry, folder: Path) -> Path:
    return _download(store, entry.path(channel), entry, folder / Path(entry.filename).name)


def download_debug(store: Store, channel: str, wheel: Entry, file: DebugFile, path: Path) -> Path:
    return _download(store, wheel.path(channel) + file.suffix, file, path)


def _download(store: Store, key: str, wanted: Entry | DebugFile, path: Path) -> Path:
    """The file appears under its name only if its digest is right."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{wanted.sha256}.partial")
    digest = hashlib.sha256()
    try:
        with partial.open("wb") as file, closing(store.stream(key)) as chunks:
            for chunk in chunks:
                if file.tell() + len(chunk) > wanted.size:  # a server can send without end
                    raise damaged(store, key)
                digest.update(chunk)
                file.write(chunk)
        if digest.hexdigest() != wanted.sha256:
            raise damaged(store, key)
        return partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def open_zip(store: Store, channel: str, entry: Entry) -> Iterator[zipfile.ZipFile]:
    """A stored wheel, of which only the parts that are read are fetched."""
    key = entry.path(channel)
    try:
        with zipfile.ZipFile(io.BufferedReader(_Ranges(store, key, entry.size), 1 << 16)) as archive:
            yield archive
    except zipfile.BadZipFile as error:
        raise damaged(store, key) from error


def damaged(store: Store, key: str) -> Damaged:
    return Damaged(f"{key} in {store.location} is damaged", _FSCK_HINT)


class _Ranges(io.RawIOBase):
    def __init__(self, store: Store, key: str, size: int) -> None:
        self._store, self._key, self._size, self._position = store, key, size, 0
        self._tail_start = max(0, size - _TAIL)

    @cached_property
    def _tail(self) -> bytes:
        """zipfile reads here several times, and each would be a request."""
        return b"".join(self._store.stream(self._key, self._tail_start, self._size))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._size, self._position + len(buffer))
        if self._position >= self._tail_start:
            data = self._tail[self._position - self._tail_start : stop - self._tail_start]
        else:
            data = b"".join(self._store.stream(self._key, self._position, stop))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
