"""The symbols and symbol versions that an ELF file asks of other libraries, and those that it offers them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from struct import Struct
from typing import NamedTuple

from shelf.gpu.region import Damaged, Region
from shelf.wheels import elf
from shelf.wheels.elf import Elf
from shelf_index.errors import Refused

_SYMBOL = Struct("<IBxH16x")  # name, binding and type, section
_VERSYM = Struct("<H")
_VERSION_NUMBER_BITS = 0x7FFF
_STB_WEAK = 2
_BATCH = _SYMBOL.size * 40_000


class Symbol(NamedTuple):
    name: str  # mangled
    version: str | None = None
    library: str | None = None  # known only for a versioned symbol


@dataclass(frozen=True)
class Imports:
    symbols: tuple[Symbol, ...]  # undefined, and not weak
    versions: dict[str, tuple[str, ...]]  # libc.so.6: (GLIBC_2.2.5, GLIBC_2.34)


def read_imports(path: Path) -> Imports:
    with _opened(path) as binary:
        return Imports(tuple(_undefined(binary)), _needed_versions(binary))


def read_exports(path: Path) -> list[str]:
    """The mangled names of the dynamic symbols that it defines."""
    with _opened(path) as binary:
        return [binary.string(name) for name, _, section in _symbols(binary) if name and section]


def python_symbols(binary: Elf) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Of the symbols that are named like those of Python's C API: those that it needs, and those that it defines."""
    starts = _python_name_offsets(binary)
    needed, defined = [], []
    for name, info, section in _symbols(binary) if starts else ():
        if name not in starts:
            continue
        if section:
            defined.append(binary.string(name))
        elif info >> 4 != _STB_WEAK:
            needed.append(binary.string(name))
    return tuple(needed), tuple(defined)


def _python_name_offsets(binary: Elf) -> set[int]:
    """One search of the string table is much quicker than reading each symbol's name."""
    starts = set()
    for chunk_start in range(0, min(binary.value(elf.DT_STRSZ) or 0, binary.strings.size), _BATCH):
        chunk = binary.strings.peek(chunk_start, _BATCH + 2)
        for match in re.finditer(rb"Py", chunk):
            starts.add(chunk_start + match.start())
            if chunk[match.start() - 1 : match.start()] == b"_":
                starts.add(chunk_start + match.start() - 1)
    return starts


def name_offsets(binary: Elf) -> Iterator[int]:
    """Where in the string table each symbol's and each version's name starts."""
    for name, _, _ in _symbols(binary):
        yield name
    for need in binary.version_needs:
        yield need.library
        yield need.name
    yield from binary.version_definitions


@contextmanager
def _opened(path: Path) -> Iterator[Elf]:
    with path.open("rb") as file:
        region = Region(file, 0, path.stat().st_size)
        try:
            if not region.peek(0, 16).startswith(elf.MAGIC_64):
                raise Damaged("it is not a 64-bit ELF file")
            yield Elf(region)
        except Damaged as error:
            raise Refused(f"Cannot read the symbols of {path.name}: {error}", "Build it again") from None


def _needed_versions(binary: Elf) -> dict[str, tuple[str, ...]]:
    versions: dict[str, tuple[str, ...]] = {}
    for need in binary.version_needs:
        library = binary.string(need.library)
        versions[library] = (*versions.get(library, ()), binary.string(need.name))
    return versions


def _undefined(binary: Elf) -> Iterator[Symbol]:
    needs = {need.number: need for need in binary.version_needs}
    numbers = binary.table(elf.DT_VERSYM)
    for index, (name, info, section) in enumerate(_symbols(binary)):
        is_weak = info >> 4 == _STB_WEAK
        if not name or section or is_weak:
            continue
        need = None
        if numbers:
            (number,) = numbers.unpack(_VERSYM, index * _VERSYM.size, "the symbol versions")
            need = needs.get(number & _VERSION_NUMBER_BITS)
        if need:
            yield Symbol(binary.string(name), binary.string(need.name), binary.string(need.library))
        else:
            yield Symbol(binary.string(name))


def _symbols(binary: Elf) -> Iterator[tuple[int, int, int]]:
    table = binary.symbol_table
    if table is None:
        return
    end = table.size - table.size % _SYMBOL.size
    for offset in range(0, end, _BATCH):
        yield from _SYMBOL.iter_unpack(table.peek(offset, min(_BATCH, end - offset)))
