"""`shelf inspect`."""

import posixpath
from collections.abc import Sequence
from typing import Annotated

import msgspec
import typer

from shelf.cli import output
from shelf.cli.options import Json
from shelf.cli.wheel_files import Wheel, describe_wheel, named_as_wheel
from shelf.gpu import parse_archs
from shelf.support.groups import grouped
from shelf.wheels.kernels.table import kernel_table
from shelf.wheels.record import BuildRecord
from shelf.wheels.report import Binary, WheelReport, counted
from shelf.wheels.scan import scan_wheel
from shelf_index.errors import UsageError
from shelf_index.kernels import Kernel

_MOST_BINARIES, _MOST_APART = 150, 3
_LONGEST_NAME = 160


def run(
    wheel: Wheel,
    kernels: Annotated[
        bool, typer.Option("--kernels", help="List each kernel's code size, registers, spills and memory.")
    ] = False,
    arch: Annotated[
        list[str] | None, typer.Option("--arch", metavar="ARCH", help="With --kernels: only those that this arch runs.")
    ] = None,
    as_json: Json = False,
) -> None:
    if arch and not kernels:
        raise UsageError("--arch chooses among kernels", "Add --kernels, or use `shelf verify --arch`")
    archs = (parse_archs(arch or []) or None) if kernels else []
    report = scan_wheel(named_as_wheel(wheel), archs)
    if as_json:
        described = describe_wheel(report)
        if kernels:
            described["kernels"] = msgspec.to_builtins(kernel_table(report, archs).kernels)
        output.result_json(described)
        return
    if kernels:
        _show_kernels(kernel_table(report, archs).kernels, report)
    else:
        _show_wheel(report)
    for finding in counted(report.findings):
        output.note(f"{finding.severity}: {finding}")


def _show_kernels(kernels: Sequence[Kernel], report: WheelReport) -> None:
    if not kernels:
        output.result(f"No kernel can be listed. Its device code is for: {' '.join(report.targets) or 'nothing'}")
        return
    rows = []
    for kernel in kernels:
        spills = "?" if kernel.spills is None else kernel.spills
        name = kernel.name if len(kernel.name) <= _LONGEST_NAME else f"{kernel.name[:_LONGEST_NAME]}..."
        numbers = [kernel.size, kernel.registers, spills, kernel.scratch, kernel.shared]
        rows.append([kernel.file, kernel.target, kernel.body, *numbers, name])
    output.table(["file", "target", "body", "size", "registers", "spills", "scratch", "shared", "kernel"], rows)


def _show_wheel(report: WheelReport) -> None:
    output.result(report.filename)
    required = [line for line in report.requires_dist if "extra ==" not in line]
    _show_facts({"sha256": report.sha256, "requires": ", ".join(required), "targets": " ".join(report.targets)})
    if report.record:
        _show_facts(_record_facts(report.record))
    hosts = [binary for binary in report.binaries if binary.machine]
    if len(hosts) > _MOST_BINARIES:
        hosts.sort(key=lambda binary: not binary.code)
    for binary in hosts[:_MOST_BINARIES]:
        output.result(f"\n{binary.path}")
        _show_facts({"kernels": _kernels(binary), "needs": " ".join(binary.needed), "rpath": ":".join(binary.rpaths)})
    if len(hosts) > _MOST_BINARIES:
        output.result(f"\nand {len(hosts) - _MOST_BINARIES} more binaries, which --json lists")
    _show_code_files([binary for binary in report.binaries if not binary.machine])
    if not report.binaries:
        output.result("\nIt holds no binaries.")


def _show_code_files(files: Sequence[Binary]) -> None:
    """Files of device code come by the thousand, so those for the same targets are counted."""
    groups = grouped(files, lambda file: file.targets)
    for group in groups:
        if len(group) <= _MOST_APART:
            for file in group:
                output.result(f"\n{file.path}")
                _show_facts({"kernels": _kernels(file)})
        else:
            folder = posixpath.commonpath([file.path for file in group])
            output.result(f"\n{len(group)} files of device code under {folder or '.'}/")
            _show_facts({"kernels": " ".join(group[0].targets) or "unreadable"})


def _record_facts(record: BuildRecord) -> dict[str, str | None]:
    return {
        "built": f"{record.recipe}/{record.toolchain}-{record.arch}/{record.python} at {record.built_at}",
        "source": f"{record.source.location} {record.source.digest}",
        "patches": " ".join(record.patches),
        "options": " ".join(record.options),
        "image": record.image,
        "runtime": record.gpu_runtime,
        "torch": record.torch,
        "key": record.key,
    }


def _kernels(binary: Binary) -> str:
    if binary.damage:
        return "unreadable"
    if binary.external_code:
        return "in separate .kpack files"
    if not binary.code:
        return "none"
    count = len(binary.code)
    uneven = ", not all for every target" if len({frozenset(bundle.targets) for bundle in binary.code}) > 1 else ""
    return f"{' '.join(binary.targets)} ({count} bundle{'s' * (count > 1)}{uneven})"


def _show_facts(facts: dict[str, str | None]) -> None:
    for name, value in facts.items():
        if value:
            output.result(f"  {name:<9}{value}")
