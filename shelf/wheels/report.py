"""What one pass over a wheel learns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from packaging.tags import Tag

from shelf.gpu import Bundle, is_torch_library
from shelf.support.groups import grouped
from shelf.wheels.kernels.code_object import CodeObject
from shelf.wheels.record import BuildRecord
from shelf_index.errors import Refused

_MAX_SHOWN = 200
_MOST_APART = 2  # files with one finding
_MOST_OF_A_CODE = 10
_MOST_NAMED = 3

JIT_HINT = "Compile for the arch. If JIT is meant, say so: --jit, or `jit = true` in a recipe's [expect]"


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    path: str | None = None
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


@dataclass(frozen=True)
class Flaw:
    """Why the loader refuses a shared object, or may."""

    message: str
    is_certain: bool = True  # else it depends on the machine
    if_opened: bool = False  # it matters only for what a running program loads
    spares_programs: bool = False


@dataclass(frozen=True)
class Binary:
    path: str
    machine: str | None = None  # as platform tags spell it; None for a file that is device code alone
    needed: tuple[str, ...] = ()
    soname: str | None = None
    rpaths: tuple[str, ...] = ()
    has_runpath: bool = False  # its search path is then not handed down to the libraries that it loads
    interpreter: str | None = None  # the loader that a program names
    python_imports: tuple[str, ...] = ()  # the symbols that it needs, and that are named like those of Python's C API
    python_exports: tuple[str, ...] = ()
    version_needs: tuple[str, ...] = ()  # such as GLIBC_2.34
    bundles: tuple[Bundle, ...] = ()
    code_objects: tuple[CodeObject, ...] = field(default=(), hash=False, repr=False)  # those that were read
    registered: frozenset[str] = field(default=frozenset(), repr=False)  # the kernels that its host code names
    external_code: bool = False  # its kernels were split off into .kpack files
    flaws: tuple[Flaw, ...] = ()
    versions_needed: tuple[tuple[str, str], ...] = ()  # (soname, version), less the weak ones
    versions_defined: tuple[str, ...] = ()
    size: int = 0
    debug_size: int = 0  # of its debug information
    damage: str | None = None  # why it could not be read to the end

    @property
    def code(self) -> tuple[Bundle, ...]:
        return tuple(bundle for bundle in self.bundles if bundle.has_code)

    @property
    def targets(self) -> tuple[str, ...]:
        return processors(self.code)

    @property
    def is_python_module(self) -> bool:
        return any(name.startswith(("PyInit", "PyModExport")) for name in self.python_exports)


@dataclass(frozen=True)
class WheelReport:
    path: Path
    name: str  # normalised
    version: str
    build_tag: str | None
    tags: frozenset[Tag]
    sha256: str
    size: int
    dist_info: str
    metadata: bytes
    requires_python: str | None
    requires_dist: tuple[str, ...]
    members: tuple[str, ...]
    binaries: tuple[Binary, ...]
    record: BuildRecord | None
    findings: tuple[Finding, ...]
    kernel_archs: tuple[str, ...] | None = None  # those whose kernels were read; None for all

    @property
    def filename(self) -> str:
        return self.path.name

    @property
    def targets(self) -> tuple[str, ...]:
        return processors(bundle for binary in self.binaries for bundle in binary.code)

    @property
    def runtimes(self) -> tuple[str, ...]:
        """Whose device code it holds, as a recipe's `needs` spells them."""
        return tuple(sorted({bundle.runtime for binary in self.binaries for bundle in binary.code}))

    @property
    def links_torch(self) -> bool:
        return any(is_torch_library(soname) for binary in self.binaries for soname in binary.needed)


def processors(bundles: Iterable[Bundle]) -> tuple[str, ...]:
    """The targets of all `bundles`, without features such as `:xnack-`."""
    names = {target.partition(":")[0] for bundle in set(bundles) for target in bundle.targets}
    return tuple(sorted(names))


def counted(findings: Iterable[Finding]) -> list[Finding]:
    """One cause is one finding. Where many files share it, it names the first few and counts the rest."""
    merged = []
    for first, *others in grouped(findings, lambda finding: (finding.code, finding.message, finding.severity)):
        if len(others) < _MOST_APART or first.code == "missing-file":
            merged += [first, *others]
        else:
            examples = ", ".join(other.path or "" for other in others[:2])
            message = f"{first.message}. The same holds for {len(others)} more files, such as {examples}"
            merged.append(replace(first, message=message))
    return _capped(merged)


def _capped(findings: list[Finding]) -> list[Finding]:
    """Thousands of files can each have a finding in words of its own."""
    kept = []
    for alike in grouped(findings, lambda finding: (finding.code, finding.severity)):
        if len(alike) <= _MOST_OF_A_CODE or alike[0].code == "missing-file":
            kept += alike
        else:
            last = alike[_MOST_OF_A_CODE - 1]
            message = f"{last.message}. There are {len(alike) - _MOST_OF_A_CODE} more findings like this one"
            kept += [*alike[: _MOST_OF_A_CODE - 1], replace(last, message=message)]
    return kept


def a_few(names: Sequence[str], total: int | None = None) -> str:
    """The first names, and a count of the rest. `total` is their number, where only the first are given."""
    more = (len(names) if total is None else total) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def way_out(errors: Iterable[Finding]) -> str:
    codes = {error.code for error in errors}
    if codes & {"wrong-arch", "wrong-vendor", "unresolved-library", "lost-kernels"}:
        return "If the image never loads a binary, declare it: --unused PATTERN, or `unused` in a recipe's [expect]"
    return JIT_HINT if "needs-jit" in codes else ""


def refusal(filename: str, errors: Iterable[Finding]) -> Refused:
    errors = counted(errors)
    lines = [f"  {error}" for error in errors]
    more = [f"  and {len(lines) - _MAX_SHOWN} more"] if len(lines) > _MAX_SHOWN else []
    return Refused("\n".join([f"{filename} is refused:", *lines[:_MAX_SHOWN], *more]), way_out(errors))
