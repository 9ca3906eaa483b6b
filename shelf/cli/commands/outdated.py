"""`shelf outdated`."""

import shlex
from collections import Counter
from dataclasses import asdict
from typing import Annotated, Any

import tomli_w
import typer

from shelf.building.plan.request import parse_recipes
from shelf.cli import options, output
from shelf.cli.build_options import Recipes
from shelf.config.settings import load_settings
from shelf.patching.outdated import Pin, compare_pins, with_patches_tried
from shelf.patching.tree import Fate


def run(
    recipes: Recipes = None,
    toolchain: Annotated[str | None, options.toolchain_option("Only this one's pins.")] = None,
    pins_only: Annotated[bool, typer.Option("--pins-only", help="Try no patch, and so download no source.")] = False,
    as_json: options.Json = False,
) -> None:
    pins = compare_pins(load_settings(), parse_recipes(recipes or ()), toolchain)
    if not pins_only:
        pins = [with_patches_tried(pin, output.note) for pin in pins]
    described = [_describe(pin) for pin in pins]
    if as_json:
        output.result_json({"recipes": described})
        return
    rows = []
    for pin in pins:
        found = pin.comparison
        detail = found.detail or pin.untried
        rows.append([pin.recipe, found.status, found.pinned or "-", found.latest or "-", _summary(pin), detail])
    output.table(["recipe", "status", "pinned", "upstream", "patches", ""], rows)
    for each in described:
        if each["edit"]:
            output.result(f"\n# `shelf bump {shlex.join(each['bump'])}` writes this in {each['file']}")
            output.result(f"[{each['table']}]\n{tomli_w.dumps(each['edit']).rstrip()}")


def _describe(pin: Pin) -> dict[str, Any]:
    described = {"recipe": pin.recipe, **asdict(pin.comparison), "file": "", "table": "", "bump": pin.bump}
    if pin.target:
        place = pin.target.places.writable(pin.target.places.of_pin)
        described |= {"file": place.file.name if place.prefix else str(place.file), "table": place.table}
    patches = [{"name": entry.name, "fate": entry.fate} for entry in pin.patches]
    return described | {"patches": patches, "patches_untried": pin.untried}


def _summary(pin: Pin) -> str:
    if pin.untried:
        return Fate.waiting
    counts = Counter(entry.fate for entry in pin.patches)
    parts = []
    for fate, number in counts.items():
        if fate in (Fate.conflict, Fate.no_match):
            parts += [f"{entry.name} {fate}" for entry in pin.patches if entry.fate is fate]
        else:
            parts.append(f"{number} {'apply' if fate is Fate.applied and number > 1 else fate}")
    return ", ".join(parts) or "-"
