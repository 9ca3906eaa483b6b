"""What shelf needs to know about a maker of GPUs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from fnmatch import fnmatchcase
from typing import Protocol

from shelf.gpu.region import Region

_LIBRARY = re.compile(r"(.+?)(?:[-.][0-9a-f]{6,})*\.so(?:\.[\w.-]+)?")


@dataclass(frozen=True)
class Gpu:
    arch: str
    index: int  # among all of its vendor's GPUs on this machine, hidden ones included
    devices: tuple[str, ...] = ()
    uuid: str = ""
    model: str = field(default="", compare=False)

    @property
    def title(self) -> str:
        return f"{self.model} ({self.arch})" if self.model else self.arch


@dataclass(frozen=True)
class Bundle:
    """The device code of one source file, for each target that it was compiled for."""

    runtime: str
    targets: tuple[str, ...]
    compression: str | None = None
    has_code: bool = True
    embedded: bool = False  # it stands for all the code objects in a binary's data, among which the binary picks


class CodeReader(Protocol):
    """Is handed each code object that it wants, before the bundle that holds it is given."""

    def wants(self, target: str) -> bool: ...

    def read(self, target: str, data: bytes) -> None: ...


class Fit(IntEnum):
    """How well code for a target serves a GPU; higher is better."""

    NONE = 0
    JIT = 1  # the driver must compile it first
    SPECIAL_MODE = 2  # only on the vendor's `special_mode` condition
    NATIVE = 3


class Vendor(ABC):
    runtime: str  # as a recipe's `needs` spells it
    title: str
    archs: tuple[str, ...]
    products: Mapping[str, str]  # MI300X: gfx942
    arch_variables: tuple[str, ...]
    driver_libraries: tuple[str, ...]  # these come with the kernel driver, so an image may lack them
    special_mode: str  # the condition on which code with Fit.SPECIAL_MODE runs

    # Glob patterns for what belongs to the image. Library names are without `.so` and what follows it.
    libraries: tuple[str, ...]
    folders: tuple[str, ...]
    distributions: tuple[str, ...]

    elf_machine: int  # of a bare code object
    section: str  # of a host binary, that holds its bundles
    external_code_section: str | None = None  # marks a binary whose kernels lie in other files
    bundle_magics: tuple[bytes, ...]
    packed_magic: bytes  # starts a bundle that can hide its code objects by compression

    @abstractmethod
    def parse_arch(self, text: str) -> str | None:
        """The canonical name for lower-case `text`, if it spells an arch of this vendor."""

    @abstractmethod
    def spellings(self, arch: str) -> dict[str, str]:
        """The values of a recipe's placeholders."""

    @abstractmethod
    def fit(self, target: str, arch: str) -> Fit: ...

    @abstractmethod
    def detect(self) -> list[Gpu]:
        """The GPUs that this process is meant to use. Raises `Refused` if the vendor's tool cannot tell."""

    @abstractmethod
    def container_args(self, engine: str, gpus: Sequence[Gpu]) -> list[str]:
        """Arguments that pass `gpus` to podman, docker or `apptainer --contain`."""

    @abstractmethod
    def visibility_env(self, gpus: Sequence[Gpu], in_container: bool) -> dict[str, str]:
        """Variables that show exactly `gpus`, here or in a container started with `container_args`."""

    @abstractmethod
    def read_bundles(self, region: Region, reader: CodeReader) -> Iterator[Bundle]:
        """The bundles of a section or of a file of its own. Raises `Damaged`."""

    @abstractmethod
    def code_object_target(self, abi_version: int, flags: int) -> str:
        """The target that a bare code object's ELF header names."""

    def own_targets(self, arch: str) -> tuple[str, ...]:
        """If the arch names special instructions, the targets that have them. A wheel needs code for one of these."""
        return ()

    def owns_library(self, soname: str) -> bool:
        return matches(library_stem(soname), self.libraries)


def library_stem(soname: str) -> str:
    """`librocblas` for `librocblas.so.5` and for `librocblas-1a2b3c4d.so.5.1`; empty for what is no library."""
    match = _LIBRARY.fullmatch(soname.rpartition("/")[2])
    if match is None:
        return ""
    return match[1]


def soname_globs(stems: Iterable[str]) -> list[str]:
    """Patterns for every soname with one of these stems."""
    globs = []
    for stem in stems:
        globs += [f"{stem}.so*", f"{stem}[-.]{'[0-9a-f]' * 6}*.so*"]
    return globs


def matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def select_visible(gpus: Sequence[Gpu], setting: str | None) -> list[Gpu]:
    """Apply a *_VISIBLE_DEVICES value as the runtimes do: positions or UUID prefixes, up to the first wrong one."""
    if setting is None:
        return list(gpus)
    chosen: list[Gpu] = []
    for token in setting.replace(" ", "").lower().split(","):
        if token.isdecimal():
            found = gpus[int(token) : int(token) + 1]
        else:
            found = [gpu for gpu in gpus if token and gpu.uuid.lower().startswith(token)]
        if len(found) != 1 or found[0] in chosen:
            break
        chosen += found
    return chosen
