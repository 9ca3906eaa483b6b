"""Is each kernel there for the arch, and does it do anything?"""

from collections.abc import Iterator, Sequence

from shelf.gpu import vendor_of
from shelf.wheels.checks.contents import matching_members
from shelf.wheels.kernels.code_object import RawKernel
from shelf.wheels.kernels.names import a_few_kernels, bare_name, demangled, is_named_by
from shelf.wheels.kernels.table import code_objects_for
from shelf.wheels.libraries import is_among
from shelf.wheels.report import Binary, Finding, WheelReport, a_few
from shelf_index.errors import did_you_mean

_MOST_APART = 2  # files with kernels that do nothing
_IFDEF = "look for an #if that leaves this arch out"


def check_registered_kernels(report: WheelReport, arch: str) -> Iterator[Finding]:
    for binary in report.binaries:
        if not binary.registered or not _is_wholly_read(binary, arch):
            continue
        if lost := sorted(binary.registered - {kernel.symbol for kernel in _kernels(binary, arch)}):
            message = f"registers kernels that its code for {arch} lacks, so launching one fails: {a_few_kernels(lost)}"
            yield Finding("lost-kernels", message, binary.path)


def check_kernel_bodies(report: WheelReport, arch: str, patterns: Sequence[str]) -> Iterator[Finding]:
    """`patterns` name the files that must hold kernels. Some empty ones are normal, since templates leave them."""
    wanted = {name for pattern in patterns for name in matching_members(report, pattern)}
    idle: dict[str, list[str]] = {}
    for binary in report.binaries:
        if binary.path in wanted and _is_wholly_read(binary, arch):
            kernels = _kernels(binary, arch)
            if all(kernel.body != "code" for kernel in kernels):
                idle[binary.path] = [kernel.symbol for kernel in kernels]
    groups = [[path] for path in idle] if len(idle) <= _MOST_APART else [list(idle)]
    for first, *others in groups:
        symbols = [symbol for path in (first, *others) for symbol in idle[path]]
        message = f"its code for {arch} holds no kernel"
        if symbols:
            message = f"all its kernels for {arch} are empty or only trap: {a_few_kernels(symbols)}"
        if others:
            message += f". That counts those of {a_few(others)}"
        yield Finding("empty-kernels", f"{message}; {_IFDEF}", first)


def check_named_kernels(
    report: WheelReport, arch: str, patterns: Sequence[str], unused: Sequence[str]
) -> Iterator[Finding]:
    if not patterns:
        return
    used = [binary for binary in report.binaries if not is_among(binary.path, unused)]
    kernels = [kernel for binary in used for kernel in _kernels(binary, arch)]
    names = demangled(kernel.symbol for kernel in kernels)
    for pattern in patterns:
        symbols = {symbol for symbol, name in names.items() if is_named_by(pattern, symbol, name)}
        if not symbols:
            yield _no_such_kernel(pattern, used, arch, sorted(set(map(bare_name, names))))
        elif idle := sorted(
            {kernel.symbol for kernel in kernels if kernel.symbol in symbols and kernel.body != "code"}
        ):
            message = f"the expected kernel {pattern} is empty or only traps on {arch}: {a_few_kernels(idle)}; {_IFDEF}"
            yield Finding("empty-kernels", message)


def _no_such_kernel(pattern: str, binaries: Sequence[Binary], arch: str, known: Sequence[str]) -> Finding:
    runtime = vendor_of(arch).runtime
    for binary in binaries:
        has_code = binary.external_code or any(bundle.runtime == runtime for bundle in binary.code)
        if binary.machine and has_code and not _is_wholly_read(binary, arch):
            message = (
                f"the expected kernel {pattern} was not found, but not all of {binary.path} can be read for {arch}"
            )
            return Finding("unread-kernels", message, severity="warning")
    hint = did_you_mean(pattern.strip("*"), known[:2000])
    if not hint.endswith("?"):
        hint = "`shelf inspect --kernels` lists those that it has"
    return Finding("missing-kernels", f"no kernel for {arch} matches the expected {pattern}. {hint}")


def _kernels(binary: Binary, arch: str) -> list[RawKernel]:
    return [kernel for code in code_objects_for(binary, arch) for kernel in code.kernels]


def _is_wholly_read(binary: Binary, arch: str) -> bool:
    """False if a kernel could lie where shelf does not look: in PTX, SPIR-V, link-time input or a .kpack file."""
    if binary.damage or binary.external_code or not binary.code:
        return False
    if any(not bundle.targets for bundle in binary.bundles):
        return False
    read = {code.bundle for code in code_objects_for(binary, arch)}
    numbers = [number for number, bundle in enumerate(binary.bundles) if bundle.has_code and not bundle.embedded]
    return bool(read) and read.issuperset(numbers)
