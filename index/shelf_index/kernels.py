"""The table of a wheel's kernels, and what changed between two. A store keeps it outside its state."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Hashable, Iterable
from typing import Literal

import msgspec

from shelf_index.json_input import MAX_BYTES, checked_json

Body = Literal["code", "empty", "trap"]

_FIGURES = ("registers", "spills", "scratch", "shared", "size")
_EXTENSION_SUFFIX = re.compile(r"\.(?:cpython-[\w-]+|abi3)\.so$")


class Kernel(msgspec.Struct, frozen=True, gc=False):
    name: str  # demangled
    symbol: str
    file: str  # from site-packages
    target: str
    body: Body
    size: int  # of its code. Like `scratch` and `shared`, in bytes
    registers: int  # vector registers, for each thread
    spills: int | None  # vector registers; None for a cubin, which does not tell
    scratch: int  # for each thread
    shared: int  # for each block, less what a launch asks for

    @property
    def is_spilling(self) -> bool:
        """In a cubin, spills show only as scratch memory."""
        return bool(self.scratch if self.spills is None else self.spills)


class KernelTable(msgspec.Struct, frozen=True):
    kernels: tuple[Kernel, ...] = ()


class KernelChanges(msgspec.Struct, frozen=True):
    """Each list has a name once."""

    gone: tuple[Kernel, ...] = ()  # as they were
    emptied: tuple[Kernel, ...] = ()  # as they are now: empty, or only a trap
    spilling: tuple[Kernel, ...] = ()  # as they are now

    def __bool__(self) -> bool:
        return bool(self.gone or self.emptied or self.spilling)


def compare_kernels(old: KernelTable, new: KernelTable) -> KernelChanges:
    """A kernel that moved to another file is the same kernel. One that is new is no change, even if it spills."""
    before, after = _Lookup(old), _Lookup(new)
    gone = [kernel for kernel in old.kernels if not after.same_as(kernel)]
    emptied, spilling = [], []
    for kernel in new.kernels:
        earlier = before.same_as(kernel)
        if earlier and kernel.body != "code" and all(each.body == "code" for each in earlier):
            emptied.append(kernel)
        if earlier and kernel.is_spilling and not any(each.is_spilling for each in earlier):
            spilling.append(kernel)
    return KernelChanges(_each_name_once(gone), _each_name_once(emptied), _each_name_once(spilling))


def compare_figures(old: KernelTable, new: KernelTable) -> dict[str, dict[str, tuple[int, int]]]:
    """The figures that differ, for each kernel that both have. Those that differ in more than size come first."""
    by_place = {(_module(kernel), kernel.name, kernel.target): kernel for kernel in old.kernels}
    by_name = {(kernel.name, kernel.target): kernel for kernel in old.kernels}
    found: dict[str, dict[str, tuple[int, int]]] = {}
    for kernel in new.kernels:
        key = kernel.name, kernel.target
        earlier = by_place.get((_module(kernel), *key)) or by_name.get(key)
        for figure in _FIGURES if earlier else ():
            before, after = getattr(earlier, figure), getattr(kernel, figure)
            if before != after:
                found.setdefault(kernel.name, {})[figure] = before, after
    return {name: found[name] for name in sorted(found, key=lambda name: (list(found[name]) == ["size"], name))}


def encode_table(table: KernelTable) -> bytes:
    """Gzipped JSON: templates' names are long, and much alike."""
    return gzip.compress(msgspec.json.encode(table), compresslevel=6, mtime=0)


def decode_table(data: bytes) -> KernelTable | None:
    """None if it is damaged."""
    try:
        with gzip.open(io.BytesIO(data)) as file:
            return msgspec.json.decode(checked_json(file.read(MAX_BYTES + 1)), type=KernelTable)
    except (OSError, EOFError, ValueError, zlib.error, msgspec.DecodeError):
        return None


def _module(kernel: Kernel) -> str:
    return _EXTENSION_SUFFIX.sub("", kernel.file)


class _Lookup:
    # The closest match first. A symbol can hold a hash of its source's path, and a name depends on the demangler.
    _KEYS: tuple[Callable[[Kernel], Hashable], ...] = (
        lambda kernel: (_module(kernel), kernel.symbol),
        lambda kernel: (_module(kernel), kernel.name),
        lambda kernel: kernel.symbol,
        lambda kernel: kernel.name,
    )

    def __init__(self, table: KernelTable) -> None:
        # Of a thousand namesakes, one of each kind says all.
        self._found: dict[Hashable, dict[Hashable, Kernel]] = {}
        for kernel in table.kernels:
            for key in self._KEYS:
                self._found.setdefault(key(kernel), {})[kernel.body, kernel.is_spilling] = kernel

    def same_as(self, kernel: Kernel) -> list[Kernel]:
        for key in self._KEYS:
            if found := self._found.get(key(kernel)):
                return list(found.values())
        return []


def _each_name_once(kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
    by_name = {kernel.name: kernel for kernel in kernels}
    return tuple(by_name[name] for name in sorted(by_name))
