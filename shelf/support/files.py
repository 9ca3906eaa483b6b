"""Files and folders that appear whole or not at all, since caches are shared by processes that can be killed."""

import io
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shelf_index.errors import UsageError

MAX_READ = 64 << 20


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".partial-{uuid.uuid4().hex[:12]}")


def write_whole(path: Path, content: str | bytes) -> None:
    partial = _beside(path)
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yields an empty folder that becomes `folder` on success. If another process made it first, theirs stays."""
    partial = _beside(folder)
    partial.mkdir()
    try:
        yield partial
        try:
            partial.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def read_bytes(path: Path, limit: int = MAX_READ) -> bytes:
    """A file that a user named. It can be a pipe or a device, whose size only reading tells."""
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise UsageError(f"{path} is over the limit of {limit >> 20} MiB", "Check that it is the right file")
    return data


def read_text(path: Path, limit: int = MAX_READ) -> str:
    """A file that a user saved: UTF-8 or UTF-16, with or without a byte-order mark, and with any line ends."""
    data = read_bytes(path, limit)
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
