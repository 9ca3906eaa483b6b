"""Clang's offload bundles, plain and compressed, as they follow each other in `.hip_fatbin`."""

import io
import re
import zlib
from collections.abc import Iterator
from struct import Struct
from typing import IO, NamedTuple

import zstandard

from shelf.gpu.region import Damaged, Region, require_code_object_size, require_real_ratio
from shelf.gpu.vendor import Bundle, CodeReader

_PLAIN_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_PLAIN_HEADER = Struct("<24sQ")  # magic, count
_ENTRY = Struct("<QQQ")  # offset, size, length of the id
_COMPRESSED_MAGIC = b"CCOB"
_COMPRESSED_HEADER = Struct("<4sHH")  # magic, version, method
_SIZES = {1: Struct("<I8x"), 2: Struct("<II8x"), 3: Struct("<QQ8x")}  # total (not in version 1), raw
_METHODS = {0: "zlib", 1: "zstd"}

# hipv4-amdgcn-amd-amdhsa--gfx942:xnack-. Older compilers leave out the triple's empty fourth field.
_DEVICE_ID = re.compile(rb"\w+-[\w.]+-amd-amdhsa-(?:|-|unknown-)((?:gfx|amdgcnspirv)[\w:+-]*)")
_TABLE_BYTES = 32 << 10  # the table comes first, and this holds some 400 entries
_MAX_ENTRIES = 400
_MAX_ID = 256
_STEP = 4096
_CHUNK = 256 << 10


class _Entry(NamedTuple):
    offset: int
    size: int
    target: str


def read_bundles(region: Region, reader: CodeReader) -> Iterator[Bundle]:
    offset = region.skip_zeros(0)
    while offset < region.size:
        rest = region.rest(offset)
        if rest.peek(0, 4) == _COMPRESSED_MAGIC:
            bundle, size = _compressed(rest, reader)
        else:
            entries, size = _table(rest, rest.size)
            for entry in _wanted(entries, reader):
                reader.read(entry.target, rest.part(entry.offset, entry.size, "an offload bundle").whole())
            bundle = Bundle("rocm", tuple(entry.target for entry in entries))
        yield bundle
        offset = region.skip_zeros(offset + size)


def _wanted(entries: list[_Entry], reader: CodeReader) -> Iterator[_Entry]:
    """In the order in which they lie."""
    end = 0
    for entry in sorted(entries):
        if entry.offset < end:
            raise Damaged("an offload bundle's entries overlap")
        end = entry.offset + entry.size
        if reader.wants(entry.target):
            yield entry


def _table(head: Region, room: int) -> tuple[list[_Entry], int]:
    """The entries that have code, and the bundle's size, which must be within `room`."""
    magic, count = head.unpack(_PLAIN_HEADER, 0, "an offload bundle")
    if magic != _PLAIN_MAGIC:
        raise Damaged("an offload bundle has an unknown magic number")
    if not 0 < count <= _MAX_ENTRIES:
        raise Damaged(f"an offload bundle claims {count} entries")
    entries = []
    position, end = _PLAIN_HEADER.size, 0
    for _ in range(count):
        offset, size, id_length = head.unpack(_ENTRY, position, "an offload bundle's table")
        if id_length > _MAX_ID or offset + size > room:
            raise Damaged("an offload bundle's entry lies outside it")
        entry_id = head.read(position + _ENTRY.size, id_length, "an offload bundle's table")
        position += _ENTRY.size + id_length
        end = max(end, offset + size)
        if size and not entry_id.startswith(b"host-"):
            entries.append(_Entry(offset, size, _target(entry_id)))
    return entries, max(end, position)


def _target(entry_id: bytes) -> str:
    if match := _DEVICE_ID.fullmatch(entry_id):
        return match[1].decode()
    raise Damaged(f"an offload bundle names the unknown target {entry_id.decode(errors='replace')!r}")


def _compressed(region: Region, reader: CodeReader) -> tuple[Bundle, int]:
    _, version, method = region.unpack(_COMPRESSED_HEADER, 0, "a compressed bundle")
    if version not in _SIZES or method not in _METHODS:
        raise Damaged(f"a compressed bundle has version {version} and method {method}, which shelf does not know")
    sizes = region.unpack(_SIZES[version], _COMPRESSED_HEADER.size, "a compressed bundle")
    raw_size, compression = sizes[-1], _METHODS[method]
    start = _COMPRESSED_HEADER.size + _SIZES[version].size
    try:
        if version > 1:
            length = sizes[0] - start
        elif compression == "zstd":
            length = _zstd_length(region.rest(start))
        else:
            length = _zlib_length(region.rest(start), raw_size)
        payload = region.part(start, length, "a compressed bundle")
        require_real_ratio(payload.size, raw_size)
        head = _take(_unpacking(payload, compression), _TABLE_BYTES)
        entries, _ = _table(Region(io.BytesIO(head), 0, len(head)), raw_size)
        _read_packed(_unpacking(payload, compression), entries, reader)
    except (zlib.error, zstandard.ZstdError) as error:
        raise Damaged(f"a compressed bundle does not unpack ({error})") from None
    return Bundle("rocm", tuple(entry.target for entry in entries), compression), start + length


def _read_packed(stream: IO[bytes], entries: list[_Entry], reader: CodeReader) -> None:
    """Unpacks as far as the last wanted code object, and holds one at a time."""
    position = 0
    for entry in _wanted(entries, reader):
        require_code_object_size(entry.size)
        while position < entry.offset and (skipped := stream.read(min(_CHUNK, entry.offset - position))):
            position += len(skipped)
        code = _take(stream, entry.size)
        position += len(code)
        if position != entry.offset + entry.size:
            raise Damaged("a compressed bundle is not of its stated size")
        reader.read(entry.target, code)


def _take(stream: IO[bytes], size: int) -> bytes:
    """In pieces, so that a false size costs no memory."""
    taken = io.BytesIO()
    while piece := stream.read(min(_CHUNK, size - taken.tell())):
        taken.write(piece)
    return taken.getvalue()


def _unpacking(payload: Region, compression: str) -> IO[bytes]:
    if compression == "zlib":
        return _Inflater(payload)
    # Clang asks for windows beyond zstd's default limit.
    return zstandard.ZstdDecompressor(max_window_size=1 << 31).stream_reader(_Packed(payload))


class _Packed(io.BytesIO):
    """A region as a stream."""

    def __init__(self, payload: Region) -> None:
        self._payload, self._position = payload, 0

    def read(self, size: int | None = _CHUNK, /) -> bytes:
        data = self._payload.peek(self._position, size or 0)
        self._position += len(data)
        return data


class _Inflater(io.BytesIO):
    def __init__(self, payload: Region) -> None:
        self._packed, self._stream = _Packed(payload), zlib.decompressobj()

    def read(self, size: int | None = _CHUNK, /) -> bytes:
        while size and not self._stream.eof:
            packed = self._stream.unconsumed_tail or self._packed.read(_STEP)
            data = self._stream.decompress(packed, size)
            if data or not packed:
                return data
        return b""


def _zstd_length(payload: Region) -> int:
    """Version 1 stores no total size, so walk the frame's blocks (RFC 8878)."""
    header = payload.peek(0, 18)
    position, last = zstandard.frame_header_size(header), 0
    while not last:
        block = int.from_bytes(payload.read(position, 3, "a compressed bundle"), "little")
        last = block & 1
        is_run = block >> 1 & 3 == 1
        size = block >> 3
        if not size and not last:
            raise Damaged("a compressed bundle holds an empty block")
        position += 3 + (1 if is_run else size)
    checksum = 4 * zstandard.get_frame_parameters(header).has_checksum
    return payload.part(0, position + checksum, "a compressed bundle").size


def _zlib_length(payload: Region, raw_size: int) -> int:
    stream, position = zlib.decompressobj(), 0
    while not stream.eof:
        data = payload.peek(position, _STEP)
        raw_size -= len(stream.decompress(data))
        if not data or raw_size < 0:
            raise Damaged("a compressed bundle is not of its stated size")
        position += len(data)
    return position - len(stream.unused_data)
