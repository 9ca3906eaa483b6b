"""`shelf outdated`."""

from dataclasses import asdict

import tomli_w

from shelf.building.plan.request import parse_recipes
from shelf.cli import options, output
from shelf.cli.build_options import Recipes
from shelf.config.settings import load_settings
from shelf.sources.outdated import compare_pins


def run(recipes: Recipes = None, as_json: options.Json = False) -> None:
    pins = compare_pins(load_settings(), parse_recipes(recipes or ()))
    if as_json:
        described = [
            {"recipe": pin.recipe, **asdict(pin.comparison), "file": pin.file, "table": pin.table} for pin in pins
        ]
        output.result_json({"recipes": described})
        return
    rows = []
    for pin in pins:
        found = pin.comparison
        rows.append([pin.recipe, found.status, found.pinned or "-", found.latest or "-", found.detail])
    output.table(["recipe", "status", "pinned", "upstream", ""], rows)
    for pin in pins:
        if pin.comparison.edit:
            output.result(f"\n# In {pin.file}\n[{pin.table}]\n{tomli_w.dumps(pin.comparison.edit).rstrip()}")
