"""Finds kernels that a binary holds as plain data, as `xxd -i` or `.incbin` leave them."""

from collections.abc import Iterator
from contextlib import suppress

from shelf.gpu import VENDORS, Bundle, Vendor
from shelf.gpu.region import Damaged, Region
from shelf.wheels import elf
from shelf.wheels.elf import Elf
from shelf.wheels.kernels.reader import KernelReader

_DATA = (".rodata", ".data", ".lrodata", ".ldata")
_CHUNK = 1 << 20
_MOST_TRIED = 50_000


def embedded_bundles(file: Elf, reader: KernelReader) -> Iterator[Bundle]:
    """One for each vendor, with all the targets found."""
    targets: dict[Vendor, set[str]] = {vendor: set() for vendor in VENDORS}
    packed = {vendor.packed_magic: vendor for vendor in VENDORS}
    room = file.region.size  # real code objects do not overlap, so they add up to no more
    for section in file.sections:
        if section.type == elf.SHT_PROGBITS and file.section_name(section).startswith(_DATA):
            data = file.contents(section)
            for _, (magic, offset) in zip(range(_MOST_TRIED), _find(data, (elf.MAGIC_64, *packed)), strict=False):
                reader.end_bundle()
                with suppress(Damaged):  # code that handles such objects holds their magic numbers too
                    rest = data.rest(offset)
                    if vendor := packed.get(magic):
                        targets[vendor].update(_packed_targets(rest, vendor, reader))
                        continue
                    code = Elf(rest)
                    vendor, target = _bare_target(code)
                    targets[vendor].add(target)
                    if reader.wants(target) and code.extent <= room:
                        room -= code.extent
                        reader.read(target, rest.part(0, code.extent, "a code object").whole())
    for vendor, found_targets in targets.items():
        if found_targets:
            yield Bundle(vendor.runtime, tuple(sorted(found_targets)), embedded=True)


def _find(data: Region, magics: tuple[bytes, ...]) -> Iterator[tuple[bytes, int]]:
    for start in range(0, data.size, _CHUNK):
        chunk = data.peek(start, _CHUNK + max(map(len, magics)))
        for magic in magics:
            position = -1
            while 0 <= (position := chunk.find(magic, position + 1)) < _CHUNK:
                yield magic, start + position


def _packed_targets(data: Region, vendor: Vendor, reader: KernelReader) -> tuple[str, ...]:
    bundle = next(vendor.read_bundles(data, reader), None)
    return bundle.targets if bundle and bundle.has_code else ()


def _bare_target(code: Elf) -> tuple[Vendor, str]:
    header = code.header
    for vendor in VENDORS:
        if header.machine == vendor.elf_machine and header.sections_offset:
            return vendor, vendor.code_object_target(header.abi_version, header.flags)
    raise Damaged("it is no code object")
