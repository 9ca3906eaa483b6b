"""What the commands that read wheel files share."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from shelf.cli import output
from shelf.wheels.report import WheelReport
from shelf_index.errors import Refused, UsageError

Wheel = Annotated[Path, typer.Argument(metavar="WHEEL", help="A .whl file.")]
Wheels = Annotated[list[Path], typer.Argument(metavar="WHEEL...", help="One or more .whl files.")]
Jit = Annotated[bool, typer.Option("--jit", help="Accept a wheel that covers the arch only through PTX or SPIR-V.")]


def each_wheel(wheels: list[Path], as_json: bool, handle: Callable[[Path], None]) -> None:
    """A wheel that is refused does not hide the findings of the others."""
    if len(wheels) == 1:
        handle(named_as_wheel(wheels[0]))
        return
    if as_json:
        raise UsageError("--json describes one wheel", "Run the command once for each")
    refused = []
    for wheel in wheels:
        try:
            handle(named_as_wheel(wheel))
        except Refused as error:
            output.note(f"error: {error}")
            refused.append(wheel.name)
    if refused:
        raise Refused(f"{len(refused)} of {len(wheels)} wheels failed: {', '.join(refused)}")


def named_as_wheel(path: Path) -> Path:
    if path.is_file() and path.suffix != ".whl":
        raise Refused(f"{path.name} is not a wheel", "Name a .whl file")
    return path


def describe_wheel(report: WheelReport) -> dict[str, object]:
    return {
        "path": str(report.path),
        "name": report.name,
        "version": report.version,
        "tags": sorted(map(str, report.tags)),
        "sha256": report.sha256,
        "size": report.size,
        "requires": report.requires_dist,
        "targets": report.targets,
        "binaries": [
            {
                "path": binary.path,
                "targets": binary.targets,
                "needed": binary.needed,
                "soname": binary.soname,
                "rpaths": binary.rpaths,
                "bundles": [
                    {"count": count, "targets": bundle.targets, "compression": bundle.compression}
                    for bundle, count in Counter(binary.code).items()
                ],
            }
            for binary in report.binaries
        ],
        "record": report.record and report.record.model_dump(mode="json"),
        "findings": list(map(asdict, report.findings)),
    }
