"""The kernels that a binary's host code registers with the GPU runtime, on x86-64.

Compilers emit one call for each: `__hipRegisterFunction(module, stub, name, name, -1, ...)`, and the same for CUDA.
Other code does not pass one string as its third and fourth arguments and -1 as its fifth, so the calls are found by
those alone. That needs no symbol, and is not misled by the mangled names of variables or of kernels in other files.
"""

import re
import sys
from collections.abc import Iterator

from shelf.wheels import elf
from shelf.wheels.elf import Elf, Segment

_EXECUTABLE = 1
_CHUNK, _REACH = 1 << 20, 96
_MINUS_ONE = b"\x41\xb8\xff\xff\xff\xff"  # mov r8d, -1
_CALL = re.compile(rb"(?s)(?=(?:\xe8|\xff\x15)(....))")
_LOAD = re.compile(rb"(?s)\x48\x8d([\x0d\x15])(....)")  # lea rcx or rdx, [rip + distance]
_COPIES = {b"\x0d": b"\x48\x89\xca", b"\x15": b"\x48\x89\xd1"}  # mov rdx, rcx; and mov rcx, rdx
_NAME = re.compile(rb"[A-Za-z_$][\w$.]*(?=\0)")
_LONGEST_NAME = 1 << 20


def registered_kernels(file: Elf) -> frozenset[str]:
    addresses: set[int] = set()
    for segment in file.segments(elf.PT_LOAD)[:16]:
        if segment.flags & _EXECUTABLE:
            addresses.update(_name_addresses(file, segment))
    names, read_up_to = set(), 0
    for address in sorted(addresses):
        # Linkers let a name be the tail of another, but a chain of tails is no compiler's work.
        if name := _name_at(file, address, _LONGEST_NAME if address >= read_up_to else 256):
            names.add(name)
            read_up_to = address + len(name)
    return frozenset(names)


def _name_addresses(file: Elf, segment: Segment) -> Iterator[int]:
    code = file.region.part(segment.offset, segment.file_size, "the ELF file")
    for start in range(0, code.size, _CHUNK):
        before = min(start, _REACH)
        chunk = code.peek(start - before, before + _CHUNK + _REACH)
        position = before - 1
        while 0 <= (position := chunk.find(_MINUS_ONE, position + 1)) < before + _CHUNK:
            first, last = _between_calls(chunk, position, code.size)
            if (place := _string_passed_twice(chunk, first, last)) is not None:
                yield segment.address + start - before + place


def _between_calls(chunk: bytes, position: int, longest_jump: int) -> tuple[int, int]:
    """The instructions that prepare one call. Bytes that only look like a call seldom lead anywhere near."""
    first = max(0, position - _REACH)
    for call in _CALL.finditer(chunk, first, position + _REACH):
        is_indirect = chunk[call.start()] == 0xFF
        if not is_indirect and abs(int.from_bytes(call[1], "little", signed=True)) > longest_jump:
            continue
        if call.start() > position:
            return first, call.start()
        if call.end(1) <= position:
            first = call.end(1)
    return position, position


def _string_passed_twice(chunk: bytes, first: int, last: int) -> int | None:
    """Where it lies, counted from the start of the chunk."""
    places = {}
    for load in _LOAD.finditer(chunk, first, last):
        places[load[1]] = load.end() + int.from_bytes(load[2], "little", signed=True)
        if chunk.find(_COPIES[load[1]], load.end(), last) >= 0:
            return places[load[1]]
    if len(places) == 2 and len(set(places.values())) == 1:
        return places[b"\x0d"]
    return None


def _name_at(file: Elf, address: int, longest: int) -> str | None:
    data = file.at_address(address)
    for size in (min(4096, longest), longest):
        text = data.peek(0, size) if data else b""
        if b"\0" in text:
            match = _NAME.match(text)
            return sys.intern(match[0].decode()) if match else None
    return None
