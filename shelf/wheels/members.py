"""Reading every member once, on several threads and in bounded memory."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import chain, islice
from tempfile import SpooledTemporaryFile
from typing import NamedTuple, TypeVar

from shelf.gpu.region import Region
from shelf.wheels.archive import Archive
from shelf.wheels.binary import MAGIC_LENGTH, MAGICS, read_binary
from shelf.wheels.report import Binary
from shelf.wheels.zip_format import Member

THREADS = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 2, 6)
_IN_MEMORY = 4 << 20  # a larger binary goes to a temporary file
_READ_AHEAD_FROM = 64 << 20
_BATCH_BYTES, _BATCH_MEMBERS = 1 << 20, 2000

_In = TypeVar("_In")
_Out = TypeVar("_Out")


class Scanned(NamedTuple):
    sha256: bytes
    binary: Binary | None = None


@contextmanager
def threads(archive: Archive) -> Iterator[Executor]:
    """A pool for work on `archive`, which stops at once on an error or Ctrl-C."""
    pool = ThreadPoolExecutor(THREADS)
    try:
        yield pool
    except BaseException:
        archive.abandon()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def open_member(
    archive: Archive, member: Member, archs: Sequence[str] | None = None
) -> Iterator[tuple[Scanned, Region | None]]:
    """Hash a member. A binary is also unpacked and read, since ELF keeps its tables at both ends."""
    chunks, head = archive.chunks(member), b""
    if member.size > _READ_AHEAD_FROM:
        chunks = _read_ahead(chunks)
    while len(head) < MAGIC_LENGTH and (chunk := next(chunks, None)):
        head += chunk
    digest = hashlib.sha256()
    if not head.startswith(MAGICS):
        for chunk in chain([head], chunks):
            digest.update(chunk)
        yield Scanned(digest.digest()), None
        return
    with SpooledTemporaryFile(_IN_MEMORY) as file:
        for chunk in chain([head], chunks):
            digest.update(chunk)
            file.write(chunk)
        region = Region(file, 0, member.size)
        yield Scanned(digest.digest(), read_binary(member.name, region, archs)), region


def map_members(pool: Executor, work: Callable[[Member], _Out], members: Iterable[Member]) -> dict[str, _Out]:
    """`work` for each member, by name. The largest start first, so that no thread ends up working alone."""

    def run(batch: list[Member]) -> list[tuple[str, _Out]]:
        return [(member.name, work(member)) for member in batch]

    futures = [pool.submit(run, batch) for batch in _batches(sorted(members, key=lambda member: -member.size))]
    for future in wait(futures, return_when="FIRST_EXCEPTION").done:
        future.result()
    return dict(chain.from_iterable(future.result() for future in futures))


def map_ahead(pool: Executor, work: Callable[[_In], _Out], items: Iterable[_In]) -> Iterator[_Out]:
    """Like `pool.map`, but holds only a few items and results at a time."""
    running: deque[Future[_Out]] = deque()
    for item in items:
        running.append(pool.submit(work, item))
        if len(running) > THREADS:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def _read_ahead(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Inflate on a thread of its own, so that a wheel which is one huge library still uses two cores."""

    def some() -> list[bytes]:
        return list(islice(chunks, 4))

    with ThreadPoolExecutor(1) as inflater:
        coming = inflater.submit(some)
        while ready := coming.result():
            coming = inflater.submit(some)
            yield from ready


def _batches(members: Iterable[Member]) -> Iterator[list[Member]]:
    batch, size = [], 0
    for member in members:
        batch.append(member)
        size += member.size
        if size >= _BATCH_BYTES or len(batch) == _BATCH_MEMBERS:
            yield batch
            batch, size = [], 0
    yield batch
