"""NVIDIA's fat binaries, as they follow each other in `.nv_fatbin`. The layout is unpublished; cuobjdump agrees."""

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

import lz4.block
import zstandard

from shelf.gpu.region import Damaged, Region, require_code_object_size, require_real_ratio
from shelf.gpu.vendor import Bundle, CodeReader

_MAGIC = 0xBA55ED50
_HEADER = Struct("<I2xHQ")  # magic, header size, size of the entries
_ENTRY = Struct("<H2xIQI8xI8xQ8xQ")  # kind, header size, padded size, packed size, arch, flags, raw size
_PTX, _CUBIN = 1, 2
_PREFIXES = {_PTX: "compute", _CUBIN: "sm"}
_COMPRESSIONS = {0x2000: "lz4", 0x8000: "zstd"}
_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_MAX_ENTRIES = 100_000
# An entry without code is a few kilobytes, so larger ones need not be unpacked to tell.
_SURELY_CODE = 256 << 10


class _Entry(NamedTuple):
    kind: int
    target: str
    compression: str | None
    payload: Region
    raw_size: int


def read_fatbins(region: Region, reader: CodeReader) -> Iterator[Bundle]:
    offset = region.skip_zeros(0)
    while offset < region.size:
        magic, header_size, size = region.unpack(_HEADER, offset, "a fat binary")
        if magic != _MAGIC or header_size < _HEADER.size:
            raise Damaged("a fat binary has an unknown magic number")
        entries = list(_entries(region.part(offset + header_size, size, "a fat binary")))
        for entry in entries:
            if reader.wants(entry.target):
                reader.read(entry.target, _unpack(entry))
        compressions = [entry.compression for entry in entries if entry.compression]
        yield Bundle(
            "cuda",
            tuple(entry.target for entry in entries),
            next(iter(compressions), None),
            # nvcc's link step adds a fat binary with no code, for its default arch.
            has_code=any(map(_has_code, entries)),
        )
        offset = region.skip_zeros(offset + header_size + size)


def _entries(body: Region) -> Iterator[_Entry]:
    offset = 0
    for _ in range(_MAX_ENTRIES):
        if offset == body.size:
            return
        kind, header_size, size, packed_size, arch, flags, raw_size = body.unpack(_ENTRY, offset, "a fat binary")
        if header_size < _ENTRY.size:
            raise Damaged("a fat binary's entry has no header")
        payload = body.part(offset + header_size, size, "a fat binary's entry")
        offset += header_size + size
        if kind not in _PREFIXES:  # such as input for link-time optimisation, which no GPU runs
            continue
        target = f"{_PREFIXES[kind]}{arch}{_flagged(flags, _SUFFIXES)}"
        if compression := _flagged(flags, _COMPRESSIONS):
            yield _Entry(kind, target, compression, payload.part(0, packed_size, "a fat binary's entry"), raw_size)
        else:
            yield _Entry(kind, target, None, payload, size)
    raise Damaged(f"a fat binary has over {_MAX_ENTRIES} entries")


def _flagged(flags: int, meanings: dict[int, str]) -> str:
    for bit, meaning in meanings.items():
        if flags & bit:
            return meaning
    return ""


def _has_code(entry: _Entry) -> bool:
    if max(entry.raw_size, entry.payload.size) > _SURELY_CODE:
        return True
    code = _unpack(entry)
    if entry.kind == _PTX:
        return b".entry" in code or b".func" in code
    if not code.startswith(b"\x7fELF"):
        raise Damaged(f"the cubin for {entry.target} is not ELF")
    return b".text." in code


def _unpack(entry: _Entry) -> bytes:
    require_code_object_size(entry.raw_size)
    require_real_ratio(entry.payload.size, entry.raw_size)
    data = entry.payload.whole()
    try:
        if entry.compression == "zstd":
            return zstandard.ZstdDecompressor().stream_reader(data).read(entry.raw_size)
        if entry.compression == "lz4":
            return bytes(lz4.block.decompress(data, uncompressed_size=entry.raw_size))
    except (zstandard.ZstdError, lz4.block.LZ4BlockError, OverflowError) as error:
        raise Damaged(f"the code for {entry.target} does not unpack ({error})") from None
    return data
