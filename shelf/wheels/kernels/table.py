"""Which of a binary's code objects a GPU would run, and the table of their kernels."""

import re
from collections.abc import Sequence

from shelf.gpu import Fit, best_fit
from shelf.support.groups import grouped
from shelf.wheels.kernels.code_object import CodeObject, RawKernel
from shelf.wheels.kernels.names import demangled
from shelf.wheels.libraries import installed_path
from shelf.wheels.report import Binary, WheelReport
from shelf_index.kernels import Kernel, KernelTable


def code_objects_for(binary: Binary, arch: str) -> list[CodeObject]:
    """Of each bundle, the one that the runtime takes."""
    fits = {target: best_fit([target], arch) for target in {code.target for code in binary.code_objects}}

    def closeness(code: CodeObject) -> tuple[object, ...]:
        number = re.sub(r"\D", "", code.target)
        return fits[code.target], "generic" not in code.target, len(number), number, len(code.target)

    usable = [code for code in binary.code_objects if fits[code.target] > Fit.JIT]
    return [max(choices, key=closeness) for choices in grouped(usable, lambda code: code.bundle)]


def kernel_table(report: WheelReport, archs: Sequence[str] | None = None) -> KernelTable:
    """The kernels that these archs would run; without `archs`, all that were read."""
    rows: set[tuple[str, str, RawKernel]] = set()
    for binary in report.binaries:
        chosen = list(binary.code_objects)
        if archs is not None:
            chosen = [code for arch in archs for code in code_objects_for(binary, arch)]
        file = installed_path(binary.path)
        for code in chosen:
            rows.update((file, code.target, kernel) for kernel in code.kernels)
    names = demangled(sorted({kernel.symbol for _, _, kernel in rows}))
    kernels = []
    for file, target, kernel in sorted(rows):
        kernels.append(Kernel(name=names[kernel.symbol], file=file, target=target, **kernel._asdict()))
    return KernelTable(tuple(kernels))
