"""Reads a binary's code objects one at a time, as the readers of bundles come to them."""

import io
from collections.abc import Sequence

from shelf.gpu import AMD, NVIDIA, Fit, best_fit
from shelf.gpu.region import Region
from shelf.wheels import elf
from shelf.wheels.elf import Elf
from shelf.wheels.kernels import amd, nvidia
from shelf.wheels.kernels.code_object import CodeObject

_READERS = {AMD.elf_machine: (AMD, amd.read_kernels), NVIDIA.elf_machine: (NVIDIA, nvidia.read_kernels)}


class KernelReader:
    """A `CodeReader`. `archs` are those whose code it reads; None for all."""

    def __init__(self, archs: Sequence[str] | None) -> None:
        self.found: list[CodeObject] = []
        self._archs = archs
        self._bundle = 0

    def wants(self, target: str) -> bool:
        if target.startswith(("compute", "amdgcnspirv")):
            return False
        return self._archs is None or any(best_fit([target], arch) > Fit.JIT for arch in self._archs)

    def read(self, target: str, data: bytes) -> None:
        """Passes over what is no finished code object, such as bitcode."""
        if not data.startswith(elf.MAGIC_64):
            return
        file = Elf(Region(io.BytesIO(data), 0, len(data)))
        vendor, read_kernels = _READERS.get(file.header.machine, (None, None))
        if vendor and read_kernels:
            kernels = read_kernels(file, data, vendor.code_object_target(file.header.abi_version, file.header.flags))
            if kernels is not None:
                self.found.append(CodeObject(self._bundle, target, kernels))

    def end_bundle(self) -> None:
        self._bundle += 1
