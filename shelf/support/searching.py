"""Looks for bytes in a stream of any length."""

from collections.abc import Collection
from typing import Protocol

_CHUNK = 1 << 20


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def first_found(stream: Readable, wanted: Collection[bytes]) -> bytes | None:
    overlap, tail = max(map(len, wanted)), b""
    while chunk := stream.read(_CHUNK):
        text = tail + chunk
        for each in wanted:
            if each in text:
                return each
        tail = text[-overlap:]
    return None
