"""What glibc's loader holds against a shared object, by its headers alone. The rules are those of elf/dl-load.c."""

from collections.abc import Iterator
from itertools import pairwise

from shelf.wheels import elf
from shelf.wheels.elf import Elf
from shelf.wheels.report import Flaw

_PT_TLS, _PT_GNU_STACK, _PT_GNU_PROPERTY = 7, 0x6474E551, 0x6474E553
_DT_FLAGS, _DT_RELR, _DT_FLAGS_1 = 30, 36, 0x6FFFFFFB
_DF_STATIC_TLS, _DF_1_NOOPEN, _DF_1_PIE = 0x10, 0x40, 0x8000000
_EXECUTABLE = 1
_SYSV, _GNU, _GNU_ABI_VERSIONS = 0, 3, 4
_X86_64, _AARCH64 = 62, 183
_PAGE, _LARGE_PAGE = 4 << 10, 64 << 10
_SPARE_STATIC_TLS = 1664  # what glibc keeps for all libraries that are opened later, together
_NT_GNU_PROPERTY, _X86_ISA_NEEDED = 5, 0xC0008002


def loader_flaws(file: Elf) -> tuple[Flaw, ...]:
    if fault := _header_fault(file):
        return (Flaw(fault),)
    return (*_segment_flaws(file), *_dynamic_flaws(file), *_machine_flaws(file))


def _header_fault(file: Elf) -> str | None:
    header = file.header
    if header.format_version != 1 or header.version != 1:
        return "its ELF version is not 1"
    if header.os_abi not in (_SYSV, _GNU):
        return f"it is for another operating system (OS ABI {header.os_abi})"
    if header.abi_version >= (_GNU_ABI_VERSIONS if header.os_abi == _GNU else 1):
        return f"its ABI version {header.abi_version} is unknown to glibc"
    if any(header.padding):
        return "the padding in its ELF header is not zero"
    if header.type not in (elf.ET_DYN, elf.ET_EXEC):
        return "it is not a shared object; it may be an object file that was never linked"
    if header.segment_size != elf.SEGMENT.size:
        return "its program headers have the wrong size"
    return None


def _segment_flaws(file: Elf) -> Iterator[Flaw]:
    loads = file.segments(elf.PT_LOAD)
    if not loads:
        yield Flaw("it has no loadable segment")
    if any((segment.address - segment.offset) % _PAGE for segment in loads):
        yield Flaw("a segment's offset and address disagree modulo the page size, as an old patchelf can leave them")
    elif any(segment.alignment and (segment.address - segment.offset) % segment.alignment for segment in loads):
        yield Flaw("a segment is not aligned as it says, which glibc before 2.35 refuses", is_certain=False)
    if any(segment.file_size > segment.memory_size for segment in loads):
        yield Flaw("a segment is larger in the file than in memory")
    if any(first.address > second.address for first, second in pairwise(loads)):
        yield Flaw("its segments are not in the order of their addresses")


def _dynamic_flaws(file: Elf) -> Iterator[Flaw]:
    flags = file.value(_DT_FLAGS_1) or 0
    if file.header.type == elf.ET_EXEC or flags & _DF_1_PIE:
        yield Flaw("it is a program, and cannot be loaded as a library", if_opened=True)
    elif not file.dynamic:
        yield Flaw("it has no dynamic section")
    elif not any(file.at_address(segment.address) for segment in file.segments(elf.PT_DYNAMIC)):
        yield Flaw("its dynamic section lies in no loaded segment")
    if flags & _DF_1_NOOPEN:
        yield Flaw("it was linked with -z nodlopen", if_opened=True)
    if file.value(_DT_RELR) is not None:
        versions = [file.string(need.name) for need in file.version_needs]
        if versions and "libc.so.6" in file.names(elf.DT_NEEDED) and "GLIBC_ABI_DT_RELR" not in versions:
            yield Flaw("it has packed relocations, but does not require GLIBC_ABI_DT_RELR")
        else:
            yield Flaw("its packed relocations need glibc 2.36 or later", is_certain=False)


def _machine_flaws(file: Elf) -> Iterator[Flaw]:
    """Whether these stop it depends on the machine."""
    stacks, machine = file.segments(_PT_GNU_STACK), file.header.machine
    if any(stack.flags & _EXECUTABLE for stack in stacks) or (not stacks and machine == _X86_64):
        yield Flaw(
            "it asks for an executable stack, which glibc 2.41 and later refuse; link with -z noexecstack",
            False,
            spares_programs=True,
        )
    static_tls = sum(segment.memory_size for segment in file.segments(_PT_TLS))
    if (file.value(_DT_FLAGS) or 0) & _DF_STATIC_TLS and static_tls > _SPARE_STATIC_TLS:
        yield Flaw(
            f"it needs {static_tls} bytes of static TLS, more than glibc spares unless it is preloaded",
            False,
            spares_programs=True,
        )
    if machine == _AARCH64 and any((each.address - each.offset) % _LARGE_PAGE for each in file.segments(elf.PT_LOAD)):
        yield Flaw("its segments are not aligned for 64 kB pages, which Grace machines use", is_certain=False)
    if machine == _X86_64 and (level := _x86_level(file)) > 1:
        yield Flaw(f"it loads only on a CPU of level x86-64-v{level} or higher", is_certain=False)


def _x86_level(file: Elf) -> int:
    for segment in file.segments(_PT_GNU_PROPERTY):
        notes = file.region.part(segment.offset, segment.file_size, "the property note")
        data, position = elf.find_note(notes, _NT_GNU_PROPERTY) or b"", 0
        while position + 12 <= len(data):
            kind, size, value = elf.NOTE.unpack_from(data, position)
            if kind == _X86_ISA_NEEDED:
                return int(value.bit_length())
            position += 8 + elf.round_up(size, 8)
    return 0
