"""Reading binary formats whose every offset and size may be wrong."""

from dataclasses import dataclass
from struct import Struct
from typing import IO, Any

MAX_READ = 64 << 20
MAX_CODE_OBJECT = 2 << 30
_STEP = 4096


class Damaged(Exception):
    """The bytes break their format. The message says how."""


def require_code_object_size(size: int) -> None:
    if size > MAX_CODE_OBJECT:
        raise Damaged("a code object is larger than 2 GiB, which is shelf's limit")


def require_real_ratio(packed_size: int, raw_size: int) -> None:
    """Real code packs far less well. A kernel's table of zeros can pack better, but is not huge."""
    if raw_size > max(256 << 20, 5000 * packed_size):
        raise Damaged("its device code unpacks to over 5,000 times its size, which is shelf's limit")


@dataclass(frozen=True)
class Region:
    """A window on a file. No read leaves it, and none but `whole` is larger than `MAX_READ`."""

    file: IO[bytes]
    start: int
    size: int

    def part(self, offset: int, size: int, what: str) -> "Region":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise Damaged(f"{what} is cut short")
        return Region(self.file, self.start + offset, size)

    def rest(self, offset: int) -> "Region":
        return self.part(offset, self.size - offset, "the data")

    def read(self, offset: int, size: int, what: str) -> bytes:
        part = self.part(offset, size, what)
        if size > MAX_READ:
            raise Damaged(f"{what} is too large to be real")
        self.file.seek(part.start)
        return self.file.read(size)

    def whole(self) -> bytes:
        """For a code object, or a part of one."""
        require_code_object_size(self.size)
        self.file.seek(self.start)
        return self.file.read(self.size)

    def peek(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes: fewer at the end."""
        if offset >= self.size:
            return b""
        return self.read(offset, min(size, self.size - offset), "the data")

    def unpack(self, layout: Struct, offset: int, what: str) -> tuple[Any, ...]:
        return layout.unpack(self.read(offset, layout.size, what))

    def skip_zeros(self, offset: int) -> int:
        """The offset of the next byte that is not padding, or the size."""
        while block := self.peek(offset, _STEP):
            rest = block.lstrip(b"\0")
            if rest:
                return offset + len(block) - len(rest)
            offset += len(block)
        return self.size
