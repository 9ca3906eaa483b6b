"""What is kept of a code object once it has been read."""

from collections.abc import Iterator
from struct import Struct
from typing import NamedTuple

from shelf.gpu.region import Damaged
from shelf.wheels.elf import Elf, Section
from shelf_index.kernels import Body

LONGEST_TRAP = 64 << 10  # bytes of a kernel that only prints a message and traps

_SYMBOL = Struct("<IBBHQQ")


class RawKernel(NamedTuple):
    """The fields are those of `shelf_index.kernels.Kernel`."""

    symbol: str
    body: Body
    size: int
    registers: int
    spills: int | None
    scratch: int
    shared: int


class CodeObject(NamedTuple):
    bundle: int  # its place among the binary's bundles; those that lie in its data follow
    target: str
    kernels: tuple[RawKernel, ...]


class Symbol(NamedTuple):
    name: bytes
    other: int
    section: int
    value: int
    size: int


def numbered_symbols(file: Elf, table: Section, kinds: tuple[int, ...]) -> Iterator[tuple[int, Symbol]]:
    """The defined symbols of these types. The file lies in memory, so tables are taken whole."""
    if table.link >= len(file.sections):
        raise Damaged("a code object's symbols have no names")
    names, entries = whole(file, file.sections[table.link]), whole(file, table)
    entries = entries[: len(entries) - len(entries) % _SYMBOL.size]
    room = 4 * len(names)  # names can share bytes, but not without end
    for number, (start, info, other, section, value, size) in enumerate(_SYMBOL.iter_unpack(entries)):
        if section and info & 0xF in kinds:
            name = names[start : names.find(b"\0", start)]
            room -= len(name)
            if room < 0:
                raise Damaged("a code object's symbol names overlap")
            yield number, Symbol(name, other, section, value, size)


def whole(file: Elf, section: Section) -> bytes:
    return file.contents(section).whole()
