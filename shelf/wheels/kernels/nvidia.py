"""The kernels of a cubin. The layout is unpublished; `cuobjdump -res-usage` agrees."""

import sys
from struct import Struct

from shelf.gpu.region import Damaged
from shelf.wheels.elf import Elf
from shelf.wheels.kernels.code_object import LONGEST_TRAP, RawKernel, numbered_symbols
from shelf_index.kernels import Body

_SHT_SYMTAB, _STT_FUNC, _STO_ENTRY = 2, 2, 0x10
_SHARED = ".nv.shared."
_ATTRIBUTE = Struct("<BBH")  # format, kind, and a size or a value
_OF_SYMBOL = Struct("<II")  # the symbol's number, and the value
_SIZED = 4
_STACK, _REGISTERS = 0x12, 0x2F
_UNBOUNDED = 0xFFFFFFFF  # the stack of a kernel that recurses

# From sm70 on an instruction has 16 bytes. The first two are its opcode and its predicate, here "always".
_INSTRUCTION = 16
_EXIT, _TRAP = b"\x4d\x79", b"\x5c\x79"


def read_kernels(file: Elf, data: bytes, target: str) -> tuple[RawKernel, ...] | None:
    tables = [section for section in file.sections if section.type == _SHT_SYMTAB]
    if not tables:
        return None
    attributes = _attributes(file)
    shared = {}
    for section in file.sections:
        if file.section_name(section).startswith(_SHARED):
            shared[section.info] = section.size  # by the section of its kernel's code
    can_decode = int(target.strip("smaf")) >= 70
    kernels = []
    for number, symbol in numbered_symbols(file, tables[0], (_STT_FUNC,)):
        if not symbol.other & _STO_ENTRY:
            continue
        body: Body = "code"
        if can_decode and symbol.section < len(file.sections):
            start = file.sections[symbol.section].offset + symbol.value
            if start + symbol.size > len(data):
                raise Damaged(f"a kernel for {target} lies outside its cubin")
            body = _body(data, start, start + symbol.size)
        stack = attributes.get((_STACK, number), 0)
        kernel = RawKernel(
            sys.intern(symbol.name.decode(errors="replace")),
            body,
            symbol.size,
            registers=attributes.get((_REGISTERS, number), 0),
            spills=None,
            scratch=0 if stack == _UNBOUNDED else stack,
            shared=shared.get(symbol.section, 0),
        )
        kernels.append(kernel)
    return tuple(kernels)


def _attributes(file: Elf) -> dict[tuple[int, int], int]:
    """By their kind and their symbol's number."""
    section = file.section(".nv.info")
    info = section.whole() if section else b""
    found, position = {}, 0
    while position + _ATTRIBUTE.size <= len(info):
        form, kind, size = _ATTRIBUTE.unpack_from(info, position)
        position += _ATTRIBUTE.size
        if form != _SIZED:
            continue
        if size == _OF_SYMBOL.size and position + size <= len(info):
            symbol, value = _OF_SYMBOL.unpack_from(info, position)
            found[kind, symbol] = value
        position += size
    return found


def _body(data: bytes, start: int, end: int) -> Body:
    for place in (start, start + _INSTRUCTION):  # the first instruction sets the stack pointer
        if data.startswith(_EXIT, place, end):
            return "empty"
        if data.startswith(_TRAP, place, end):
            return "trap"
    if end - start > LONGEST_TRAP:
        return "code"
    # One that prints a message first has no way to end but the trap. An exit counts under any predicate.
    opcodes = data[start:end:_INSTRUCTION]
    if _EXIT[0] not in opcodes and (index := opcodes.rfind(_TRAP[0])) >= 0:
        return "trap" if data.startswith(_TRAP, start + index * _INSTRUCTION) else "code"
    return "code"
