"""The kernels of an AMD code object: its msgpack note, its symbols, and the first instructions of each."""

import re
import sys
from typing import NamedTuple

import msgspec

from shelf.gpu.region import Damaged
from shelf.wheels import elf
from shelf.wheels.elf import Elf
from shelf.wheels.kernels.code_object import LONGEST_TRAP, RawKernel, Symbol, numbered_symbols, whole
from shelf_index.kernels import Body

_NT_AMDGPU_METADATA = 32
_STT_OBJECT, _STT_FUNC = 1, 2
_PRELOAD_FIELD, _PRELOAD_HEADER = 58, 256  # in a kernel's descriptor; and the bytes that the GPU then skips
_FROM_GFX11 = re.compile(r"gfx1[1-9]")


class _Described(msgspec.Struct, gc=False):
    descriptor: str = msgspec.field(name=".symbol")
    registers: int = msgspec.field(name=".vgpr_count", default=0)
    spills: int = msgspec.field(name=".vgpr_spill_count", default=0)
    scratch: int = msgspec.field(name=".private_segment_fixed_size", default=0)
    shared: int = msgspec.field(name=".group_segment_fixed_size", default=0)


class _Metadata(msgspec.Struct):
    kernels: list[_Described] = msgspec.field(name="amdhsa.kernels", default_factory=list)


class _Encoding(NamedTuple):
    """Instructions as they lie in the file."""

    end: bytes
    trap: bytes
    prologue: re.Pattern[bytes]  # s_nop, and s_setreg_imm32_b32 with its value


_BEFORE_GFX11 = _Encoding(b"\0\0\x81\xbf", b"\2\0\x92\xbf", re.compile(rb"(?s)(?:..\x80\xbf)*"))
_SINCE_GFX11 = _Encoding(b"\0\0\xb0\xbf", b"\2\0\x90\xbf", re.compile(rb"(?s)(?:..\x80\xbf|..\x80\xb9....)*"))


def read_kernels(file: Elf, data: bytes, target: str) -> tuple[RawKernel, ...] | None:
    """None for a code object that does not describe its kernels, as those before version 3 do not."""
    notes = _metadata_notes(file)
    tables = [section for section in file.sections if section.type == elf.SHT_DYNSYM]
    if not notes or not tables:
        return None
    symbols = {symbol.name: symbol for _, symbol in numbered_symbols(file, tables[0], (_STT_OBJECT, _STT_FUNC))}
    encoding = _SINCE_GFX11 if _FROM_GFX11.match(target) else _BEFORE_GFX11
    loads = file.segments(elf.PT_LOAD)

    def offset_of(symbol: Symbol) -> int:
        for segment in loads:
            if segment.address <= symbol.value < segment.address + segment.file_size:
                return symbol.value - segment.address + segment.offset
        raise Damaged(f"a kernel for {target} lies outside its code object")

    kernels = []
    for described in _described_kernels(notes, target):
        name = sys.intern(described.descriptor.removesuffix(".kd"))  # each target has the same names
        code, descriptor = symbols.get(name.encode()), symbols.get(described.descriptor.encode())
        body: Body = "code"
        if code and descriptor and code.size:  # hand-written assembly often states no size
            start, field = offset_of(code), offset_of(descriptor) + _PRELOAD_FIELD
            skipped = _PRELOAD_HEADER if any(data[field : field + 1]) else 0
            body = _body(data, start + skipped, start + code.size, encoding)
        size = code.size if code else 0
        kernels.append(
            RawKernel(name, body, size, described.registers, described.spills, described.scratch, described.shared)
        )
    return tuple(kernels)


def _metadata_notes(file: Elf) -> list[bytes]:
    """A code object that was linked from several has a note from each."""
    found: list[bytes] = []
    for section in [section for section in file.sections if section.type == elf.SHT_NOTE][:16]:
        found += elf.notes_in(whole(file, section), b"AMDGPU", _NT_AMDGPU_METADATA)
    return found


def _described_kernels(notes: list[bytes], target: str) -> list[_Described]:
    kernels = []
    for note in notes:
        try:
            kernels += msgspec.msgpack.decode(note, type=_Metadata).kernels
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Damaged(f"the metadata for {target} cannot be read ({error})") from None
    return kernels


def _body(data: bytes, start: int, end: int, encoding: _Encoding) -> Body:
    prologue = encoding.prologue.match(data, start, end)
    first = prologue.end() if prologue else start
    if data.startswith(encoding.end, first):
        return "empty"
    if data.startswith(encoding.trap, first):
        return "trap"
    if end - start > LONGEST_TRAP:
        return "code"
    # One that prints a message first, as a failed assertion does, has no way to end but the trap.
    if data.rfind(encoding.end, start, end) < 0 and data.rfind(encoding.trap, start, end) >= 0:
        return "trap"
    return "code"
