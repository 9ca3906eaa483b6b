"""`shelf repair`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from shelf.cli import output
from shelf.cli.options import Exclude, Json
from shelf.cli.wheel_files import Wheels, describe_wheel, each_wheel
from shelf.wheels.libraries import outside_libraries
from shelf.wheels.repair import repair_wheel
from shelf_index.errors import UsageError


def run(
    wheels: Wheels,
    wheel_dir: Annotated[
        Path, typer.Option("--wheel-dir", "-w", metavar="DIR", help="Where the repaired wheel goes.")
    ] = Path("wheelhouse"),
    exclude: Exclude = None,
    python: Annotated[
        str | None, typer.Option(metavar="VERSION", help="The Python that a wheel with a false pure tag was built for.")
    ] = None,
    as_json: Json = False,
) -> None:
    if wheel_dir.exists() and not wheel_dir.is_dir():
        raise UsageError(f"{wheel_dir} is not a folder", "--wheel-dir names the folder for the repaired wheels")
    abi = _abi_of(python) if python else None
    each_wheel(wheels, as_json, lambda wheel: _repair(wheel, wheel_dir, exclude or [], abi, as_json))


def _abi_of(python: str) -> str:
    match = re.fullmatch(r"(?:cp|python)?3\.?(\d+)(?:\.\d+)?(t?)", python.strip().lower())
    if match is None:
        raise UsageError(f"{python!r} is not a version of Python", "Write one like 3.12")
    return f"cp3{match[1]}{match[2]}"


def _repair(wheel: Path, wheel_dir: Path, exclude: list[str], python: str | None, as_json: bool) -> None:

    report = repair_wheel(wheel, wheel_dir, exclude, python)
    if left := outside_libraries(report):
        output.note(f"Left to the image: {', '.join(left)}")
    if as_json:
        output.result_json(describe_wheel(report))
    else:
        output.result(report.path)
