"""The few tables of a 64-bit little-endian ELF file that shelf needs.

pyelftools builds an object for each record, which is most of what makes auditwheel slow, and it trusts counts that a
damaged file can set to billions. Every read here goes through `Region`.
"""

from collections.abc import Iterator
from functools import cached_property
from struct import Struct
from typing import NamedTuple

from shelf.gpu.region import Damaged, Region

MAGIC = b"\x7fELF"
MAGIC_64 = MAGIC + b"\2\1"
ET_REL, ET_EXEC, ET_DYN = 1, 2, 3
PT_LOAD, PT_DYNAMIC, PT_INTERP = 1, 2, 3
SHT_PROGBITS, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 1, 7, 8, 11
DT_NEEDED, DT_STRTAB, DT_SYMTAB, DT_SONAME, DT_RPATH, DT_RUNPATH = 1, 5, 6, 14, 15, 29
DT_STRSZ = 10
DT_VERSYM, DT_VERDEF, DT_VERNEED = 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE
DYNAMIC_ENTRY = Struct("<qQ")
NOTE = Struct("<III")  # the sizes of the owner's name and of the content, and the type

_HEADER = Struct("<6xBBB7sHHI8xQQI2xHH2xHH")
SEGMENT = Struct("<IIQQ8xQQQ")
_SECTION = Struct("<IIQ8xQQII16x")
_VERNEED = Struct("<4xIII")  # file, first version, next
_VERNAUX = Struct("<4xHHII")  # flags, number, name, next
_VERDEF = Struct("<12xII")  # first name, next
_VERDAUX = Struct("<I")  # name
_VER_FLG_WEAK = 2
_SHN_XINDEX = 0xFFFF
_MAX_DYNAMIC_ENTRIES = 4096
_MAX_VERSIONS = 4096
_MAX_STRING = 64 << 10
_MAX_NOTES = 64 << 10


class Header(NamedTuple):
    format_version: int
    os_abi: int
    abi_version: int
    padding: bytes
    type: int
    machine: int
    version: int
    segments_offset: int
    sections_offset: int
    flags: int
    segment_size: int
    segment_count: int
    section_count: int
    names_index: int


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    alignment: int

    @property
    def end(self) -> int:
        return self.address + self.memory_size


class Section(NamedTuple):
    name: int  # an offset into the section names
    type: int
    flags: int
    offset: int
    size: int
    link: int
    info: int


class VersionNeed(NamedTuple):
    number: int  # by which symbols refer to it
    library: int  # offsets into the string table
    name: int
    is_weak: bool


class Elf:
    """Anything read from it may raise `Damaged`."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self.header = Header(*region.unpack(_HEADER, 0, "the ELF header"))
        size = self.header.segment_count * SEGMENT.size
        table = region.read(self.header.segments_offset, size, "the ELF program header table")
        self._segments = list(map(Segment._make, SEGMENT.iter_unpack(table)))

    def segments(self, kind: int) -> list[Segment]:
        return [segment for segment in self._segments if segment.type == kind]

    def require_complete(self) -> None:
        for segment in self.segments(PT_LOAD):
            if segment.file_size:
                self.region.part(segment.offset, segment.file_size, "the ELF file")

    @property
    def extent(self) -> int:
        """Its size, where other data follows it. Linkers put one of its two tables last."""
        header = self.header
        sections_end = header.sections_offset + len(self.sections) * _SECTION.size
        return max(sections_end, header.segments_offset + header.segment_count * SEGMENT.size)

    def at_address(self, address: int) -> Region | None:
        """The bytes that are loaded from there to the end of the segment."""
        for segment in self.segments(PT_LOAD):
            if segment.address <= address < segment.address + segment.file_size:
                loaded = self.region.part(segment.offset, segment.file_size, "the ELF file")
                return loaded.rest(address - segment.address)
        return None

    @cached_property
    def sections(self) -> list[Section]:
        offset, what = self.header.sections_offset, "the ELF section table"
        if not offset:
            return []
        count = self.header.section_count
        if not count:  # a count beyond 16 bits is kept in the first section
            count = Section(*self.region.unpack(_SECTION, offset, what)).size
        table = self.region.read(offset, count * _SECTION.size, what)
        return list(map(Section._make, _SECTION.iter_unpack(table)))

    def section_name(self, section: Section) -> str:
        """Cut short if it is very long, as those of C++ functions are."""
        name = self._section_names[section.name : section.name + 64].partition(b"\0")[0]
        return name.decode(errors="replace")

    def section(self, name: str) -> Region | None:
        wanted = name.encode() + b"\0"
        for section in self.sections:
            if self._section_names.startswith(wanted, section.name):
                return self.contents(section)
        return None

    def contents(self, section: Section) -> Region:
        """No bytes at all for a section that takes no room in the file."""
        what = f"the section {self.section_name(section)}"
        if section.type == SHT_NOBITS:
            return self.region.part(0, 0, what)
        return self.region.part(section.offset, section.size, what)

    @cached_property
    def dynamic_segment(self) -> Region:
        for segment in self.segments(PT_DYNAMIC):
            if segment.file_size:
                return self.region.part(segment.offset, segment.file_size, "the dynamic section")
        return self.region.part(0, 0, "the dynamic section")

    @cached_property
    def dynamic(self) -> list[tuple[int, int]]:
        count = min(self.dynamic_segment.size // DYNAMIC_ENTRY.size, _MAX_DYNAMIC_ENTRIES)
        entries = []
        for tag, value in DYNAMIC_ENTRY.iter_unpack(self.dynamic_segment.peek(0, count * DYNAMIC_ENTRY.size)):
            if not tag:
                break
            entries.append((tag, value))
        return entries

    def values(self, tag: int) -> list[int]:
        return [value for entry_tag, value in self.dynamic if entry_tag == tag]

    def value(self, tag: int) -> int | None:
        """Of several entries with one tag, the loader takes the last."""
        return dict(self.dynamic).get(tag)

    def table(self, tag: int) -> Region | None:
        """From the address that a dynamic entry holds, to the end of its segment."""
        address = self.value(tag)
        if address is None:
            return None
        table = self.at_address(address)
        if table is None:
            raise Damaged("the dynamic section points outside the file")
        return table

    @cached_property
    def strings(self) -> Region:
        return self.table(DT_STRTAB) or self.region.part(0, 0, "the string table")

    def raw_string(self, offset: int) -> bytes:
        for size in (256, _MAX_STRING):
            text, end, _ = self.strings.peek(offset, size).partition(b"\0")
            if end:
                return text
        raise Damaged("a name lies outside the ELF string table")

    def string(self, offset: int) -> str:
        return self.raw_string(offset).decode(errors="replace")

    def names(self, tag: int) -> list[str]:
        """The strings that the dynamic entries with this tag name."""
        return [self.string(offset) for offset in self.values(tag)]

    @cached_property
    def symbol_table(self) -> Region | None:
        for section in self.sections:
            if section.type == SHT_DYNSYM:
                return self.region.part(section.offset, section.size, "the symbol table")
        symbols, start = self.table(DT_SYMTAB), self.value(DT_SYMTAB)
        if symbols is None or start is None:
            return None
        # Without section headers: linkers put the next table right after the symbols.
        size = symbols.size
        for address in self.values(DT_STRTAB) + self.values(DT_VERSYM):
            if address > start:
                size = min(size, address - start)
        return symbols.part(0, size, "the symbol table")

    @cached_property
    def version_needs(self) -> list[VersionNeed]:
        table = self.table(DT_VERNEED)
        needs: list[VersionNeed] = []
        for offset, (library, first) in _linked_records(table, _VERNEED, 0):
            for _, (flags, number, name) in _linked_records(table, _VERNAUX, offset + first):
                needs.append(VersionNeed(number, library, name, is_weak=bool(flags & _VER_FLG_WEAK)))
            if len(needs) > _MAX_VERSIONS:
                raise Damaged("the ELF version table has no end")
        return needs

    @cached_property
    def version_definitions(self) -> list[int]:
        """The offset of each one's name in the string table."""
        table = self.table(DT_VERDEF)
        if table is None:
            return []
        names: list[int] = []
        for offset, (first,) in _linked_records(table, _VERDEF, 0):
            # The names after the first are of other definitions.
            names += table.unpack(_VERDAUX, offset + first, "the ELF version table")
        return names

    @cached_property
    def _section_names(self) -> bytes:
        index = self.header.names_index
        if index == _SHN_XINDEX:
            index = self.sections[0].link
        if index >= len(self.sections):
            raise Damaged("the ELF section names are missing")
        names = self.sections[index]
        return self.region.read(names.offset, names.size, "the ELF section names")


def find_note(notes: Region, kind: int) -> bytes | None:
    """The content of the GNU note of this type."""
    return next(notes_in(notes.peek(0, _MAX_NOTES), b"GNU", kind), None)


def notes_in(data: bytes, owner: bytes, kind: int) -> Iterator[bytes]:
    position = 0
    while position + NOTE.size <= len(data):
        owner_size, size, found_kind = NOTE.unpack_from(data, position)
        start = position + NOTE.size + round_up(owner_size, 4)
        if found_kind == kind and data[position + NOTE.size : start].rstrip(b"\0") == owner:
            yield data[start : start + size]
        position = start + round_up(size, 4)


def round_up(size: int, step: int) -> int:
    return size + -size % step


def _linked_records(table: Region | None, layout: Struct, offset: int) -> Iterator[tuple[int, list[int]]]:
    """The offsets and fields of version records, whose last field is the distance to the next."""
    if table is None:
        return
    for _ in range(_MAX_VERSIONS):
        *fields, step = table.unpack(layout, offset, "the ELF version table")
        yield offset, fields
        if not step:
            return
        offset += step
    raise Damaged("the ELF version table has no end")
