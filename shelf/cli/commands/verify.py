"""`shelf verify`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from shelf.cli import output
from shelf.cli.options import Exclude, Json, Unused
from shelf.cli.wheel_files import Jit, Wheels, each_wheel
from shelf.config.catalog import load_recipe
from shelf.config.filling import filled_as_globs
from shelf.config.settings import load_settings
from shelf.gpu import parse_archs
from shelf.wheels import verify as checks
from shelf.wheels.record import BuildRecord, Expectations
from shelf.wheels.report import refusal
from shelf.wheels.scan import scan_wheel
from shelf_index.errors import UsageError


def run(
    wheels: Wheels,
    arch: Annotated[list[str], typer.Option("--arch", metavar="ARCH", help="The arch or archs that it must run on.")],
    recipe: Annotated[
        str | None, typer.Option("--recipe", metavar="RECIPE", help="Expect this recipe's files and kernels.")
    ] = None,
    exclude: Exclude = None,
    unused: Unused = None,
    jit: Jit = False,
    as_json: Json = False,
) -> None:

    archs = parse_archs(arch)
    if not archs:
        raise UsageError("--arch is empty", "Name an arch such as gfx950")
    each_wheel(wheels, as_json, lambda wheel: _verify(wheel, archs, recipe, exclude or [], unused or [], jit, as_json))


def _verify(
    wheel: Path, archs: list[str], recipe: str | None, exclude: list[str], unused: list[str], jit: bool, as_json: bool
) -> None:

    report = scan_wheel(wheel, archs)
    found = []
    for name in archs:
        expect, provided = _asked_by(recipe, name, report.record) if recipe else (None, [])
        found += checks.verify(report, name, expect, [*provided, *exclude], unused, jit=jit)
    findings = list(dict.fromkeys(found))
    errors = [finding for finding in findings if finding.severity == "error"]
    if as_json:
        output.result_json({"ok": not errors, "archs": archs, "findings": list(map(asdict, findings))})
    else:
        for warning in (finding for finding in findings if finding.severity == "warning"):
            output.note(f"warning: {warning}")
    if errors:
        raise refusal(report.filename, errors)
    if not as_json:
        output.result(f"{report.filename} is sound for {', '.join(archs)}{'' if report.targets else ' (no kernels)'}")


def _asked_by(name: str, arch: str, record: BuildRecord | None) -> tuple[Expectations, list[str]]:
    """What a recipe expects and leaves to the image, for the toolchain and options that built the wheel."""

    settings = load_settings(None)
    recipe = load_recipe(name, settings, arch=arch)
    if record and record.recipe == recipe.name:
        options = [option for option in record.options if option in recipe.offered_options]
        recipe = load_recipe(name, settings, record.toolchain, arch, options)
    recipe = filled_as_globs(recipe, arch)
    return Expectations.model_validate(recipe.expect.model_dump()), list(recipe.repair.exclude)
