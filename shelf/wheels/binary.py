"""From the bytes of one member to a `Binary`. Damage is recorded in the result and never raised."""

from collections.abc import Sequence
from dataclasses import replace

from shelf.gpu import VENDORS, Bundle, Vendor
from shelf.gpu.region import Damaged, Region
from shelf.wheels import elf
from shelf.wheels.elf import Elf
from shelf.wheels.embedded import embedded_bundles
from shelf.wheels.kernels.reader import KernelReader
from shelf.wheels.kernels.registered import registered_kernels
from shelf.wheels.loader import loader_flaws
from shelf.wheels.report import Binary
from shelf.wheels.rpaths import read_rpaths
from shelf.wheels.symbols import python_symbols

MAGICS = (elf.MAGIC, *(magic for vendor in VENDORS for magic in vendor.bundle_magics))
MAGIC_LENGTH = max(map(len, MAGICS))

MACHINES = {21: "ppc64le", 62: "x86_64", 183: "aarch64", 243: "riscv64"}
_DEBUG = (".debug_", ".zdebug_")
_MAX_BUNDLES = 200_000


def read_binary(path: str, region: Region, archs: Sequence[str] | None = None) -> Binary:
    """`region` starts with one of `MAGICS`. `archs` are those whose kernels are read; None for all."""
    binary, reader = Binary(path), KernelReader(archs)
    head = region.peek(0, MAGIC_LENGTH)
    try:
        for vendor in VENDORS:
            if head.startswith(vendor.bundle_magics):
                bundles = _bundles(vendor, region, reader)
                return replace(binary, bundles=bundles, code_objects=tuple(reader.found))
        if not head.startswith(elf.MAGIC_64):
            return replace(binary, machine=_other_machine(region))
        file = Elf(region)
        file.require_complete()
        for vendor in VENDORS:
            if file.header.machine == vendor.elf_machine:
                target = vendor.code_object_target(file.header.abi_version, file.header.flags)
                if reader.wants(target):
                    reader.read(target, region.whole())
                return replace(binary, bundles=(Bundle(vendor.runtime, (target,)),), code_objects=tuple(reader.found))
        binary = _host_binary(path, file)
        return _with_device_code(binary, file, reader)
    except Damaged as error:
        return replace(binary, damage=str(error))


def _other_machine(region: Region) -> str:
    """A 32-bit or big-endian file is for no machine with a GPU runtime, so its kind is all that matters."""
    header = region.read(0, 20, "the ELF header")
    if header[4] not in (1, 2) or header[5] not in (1, 2):
        raise Damaged("the ELF header is garbled")
    machine = int.from_bytes(header[18:], "little" if header[5] == 1 else "big")
    return {3: "i686", 22: "s390x", 40: "armv7l"}.get(machine, f"ELF machine {machine}, not 64-bit little-endian")


def _host_binary(path: str, file: Elf) -> Binary:
    python_imports, python_exports = python_symbols(file)
    return Binary(
        path,
        machine=MACHINES.get(file.header.machine, f"ELF machine {file.header.machine}"),
        needed=tuple(map(file.string, file.values(elf.DT_NEEDED))),
        soname=next(map(file.string, file.values(elf.DT_SONAME)), None),
        rpaths=read_rpaths(file),
        has_runpath=file.value(elf.DT_RUNPATH) is not None,
        interpreter=_interpreter(file),
        python_imports=python_imports,
        python_exports=python_exports,
        flaws=loader_flaws(file),
        versions_needed=tuple(
            (file.string(n.library), file.string(n.name)) for n in file.version_needs if not n.is_weak
        ),
        versions_defined=tuple(map(file.string, file.version_definitions)),
        size=file.region.size,
        debug_size=sum(part.size for part in file.sections if file.section_name(part).startswith(_DEBUG)),
        version_needs=tuple(sorted({file.string(need.name) for need in file.version_needs})),
    )


def _interpreter(file: Elf) -> str | None:
    """None for a library, even one that can be run as libc can."""
    for segment in file.segments(elf.PT_INTERP):
        if segment.file_size and not file.values(elf.DT_SONAME):
            return file.region.peek(segment.offset, 4096).partition(b"\0")[0].decode(errors="replace")
    return None


def _with_device_code(binary: Binary, file: Elf, reader: KernelReader) -> Binary:
    for vendor in VENDORS:
        if vendor.external_code_section and file.section(vendor.external_code_section):
            binary = replace(binary, external_code=True)
        elif section := file.section(vendor.section):
            binary = replace(binary, bundles=binary.bundles + _bundles(vendor, section, reader))
    if reader.found and binary.machine == "x86_64":
        binary = replace(binary, registered=registered_kernels(file))
    bundles = (*binary.bundles, *embedded_bundles(file, reader))
    return replace(binary, bundles=bundles, code_objects=tuple(reader.found))


def _bundles(vendor: Vendor, region: Region, reader: KernelReader) -> tuple[Bundle, ...]:
    alike: dict[Bundle, Bundle] = {}  # thousands of equal bundles share one object
    bundles = []
    for bundle in vendor.read_bundles(region, reader):
        bundles.append(alike.setdefault(bundle, bundle))
        reader.end_bundle()
        if len(bundles) == _MAX_BUNDLES:
            raise Damaged(f"it holds {_MAX_BUNDLES} bundles or more")
    return tuple(bundles)
