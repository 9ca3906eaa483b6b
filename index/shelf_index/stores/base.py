"""What every store promises: whole files appear at once, and a write can be made conditional."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from shelf_index.errors import Refused, StoreError, UsageError
from shelf_index.json_input import OverLimit, check_json_size

REQUESTS_IN_FLIGHT = 8  # against a bucket, most of a request's time is waiting
NEW_STORE = "creating a new store in %s; if you meant another, check the path"
PRIVATE = "_private/"  # never served or checked
SIGNATURE = ".dsse.json"  # the one kind of file beside a blob that can be written again
CHUNK = 1 << 20
KMS_PERMISSIONS = "kms:GenerateDataKey and kms:Decrypt"  # what a writer needs under SSE-KMS


class ConditionFailed(Exception):
    """The key was not as the writer last saw it. A write whose reply was lost looks the same, so read again."""


class TooLarge(StoreError):
    """A file that is over the limit for reading it into memory."""


class DiskFull(StoreError):
    """A folder store's disk, or its owner's quota, has no room for a write."""


@dataclass(frozen=True)
class Stored:
    data: bytes
    etag: str


@dataclass(frozen=True)
class Info:
    key: str
    size: int
    modified: float


@dataclass(frozen=True)
class Unfinished:
    """An upload that was begun and never completed."""

    key: str
    id: str
    started: float


class Store(ABC):
    """A missing key reads as None. Every other failure is a StoreError."""

    location: str
    slash_keys = False  # whether a page must also be written at `folder/`, for want of index documents
    is_expected = False  # whether it can be created without the warning NEW_STORE
    is_read_only = False  # it then cannot list its keys either

    @property
    @abstractmethod
    def url(self) -> str:
        """Where clients read the store when no public address is configured."""

    @abstractmethod
    def read(self, key: str) -> Stored | None: ...

    @abstractmethod
    def etag(self, key: str) -> str | None:
        """The ETag that `read` would give, without the transfer. For state and pages; use `stat` for blobs."""

    @abstractmethod
    def stat(self, key: str) -> Info | None: ...

    @abstractmethod
    def stream(self, key: str, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        """The bytes from `start` up to `stop`, in chunks. Here a missing key is an error.

        It holds a file or a connection until it ends or is closed.
        """

    @abstractmethod
    def write(self, key: str, data: bytes, *, replaces: str | None = None) -> str:
        """Create the key, or replace the version whose ETag is `replaces`; else ConditionFailed. Gives the new ETag."""

    @abstractmethod
    def upload(self, key: str, path: Path, sha256: str) -> None:
        """Create the key from a file of any size that has this digest; ConditionFailed if the key exists."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """A key that is already gone is no error."""

    @abstractmethod
    def walk(self, prefix: str = "") -> Iterator[Info]:
        """Every key below a folder, which is given with its final slash."""

    @abstractmethod
    def folders(self) -> list[str]:
        """The names at the top of the store."""

    @abstractmethod
    def unfinished(self) -> Iterator[Unfinished]: ...

    @abstractmethod
    def abandon(self, upload: Unfinished) -> None: ...

    @property
    def needs_login(self) -> bool:
        """Whether its address has asked this reader for a token."""
        return False

    def presign(self, key: str, seconds: int) -> str | None:
        """An address at which anyone can read the key for a while, where the store has such a thing."""
        return None

    def kms_key(self, key: str) -> str | None:
        """The KMS key under which the store has encrypted this file, if it has."""
        return None

    def _check_size(self, key: str, size: int) -> None:
        """Before JSON is read into memory; and before it is written, so that all that is stored can be read."""
        if not key.endswith(".json"):
            return
        try:
            check_json_size(size)
        except OverLimit as error:
            hint = "If it is damaged, restore it from a backup. A channel that has grown so needs `shelf gc`"
            raise TooLarge(f"{self.location}/{key} is refused: {error}", hint) from None


def check_key(key: str) -> str:
    """No key leaves its store, or names the hidden files that a store keeps for itself."""
    parts = key.removesuffix("/").split("/")
    if "\0" in key or any(not part or part.startswith(".") for part in parts):
        raise UsageError(f"{key!r} is not a path inside the store")
    return key


def is_blob(key: str) -> bool:
    return key.split("/")[1:2] == ["blobs"]


def content_type(key: str) -> str:
    if is_blob(key) and not key.endswith(".log"):
        return "application/octet-stream"
    if key.endswith(".js"):
        return "text/javascript; charset=utf-8"
    if key.endswith(("/", ".html")):
        return "text/html; charset=utf-8"
    if key.endswith(".json"):
        return "application/json"
    return "text/plain; charset=utf-8"


def cache_control(key: str) -> str:
    if is_blob(key) and not key.endswith(SIGNATURE):
        return "max-age=31536000, immutable"
    return "no-cache"


def sha256_of(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def checked_chunks(path: Path, sha256: str, size: int = CHUNK) -> Iterator[bytes]:
    """Fails before it ends if the file is no longer the one that was checked."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(size):
            digest.update(chunk)
            yield chunk
    if digest.hexdigest() != sha256:
        raise Refused(f"{path} changed while it was being published", "Publish it again once it is complete")
