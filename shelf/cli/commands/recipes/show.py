"""`shelf recipes show`."""

from typing import Annotated

import tomli_w
import typer

from shelf.cli import output
from shelf.cli.options import Json, toolchain_option
from shelf.config.catalog import load_recipe
from shelf.config.choices import project_toolchain
from shelf.config.settings import load_settings
from shelf.gpu import parse_arch
from shelf.support.names import split_list
from shelf.support.secrets import scrubbed


def run(
    name: Annotated[str, typer.Argument(metavar="RECIPE")],
    toolchain: Annotated[str | None, toolchain_option("Apply its overrides.")] = None,
    arch: Annotated[str | None, typer.Option("--arch", metavar="ARCH")] = None,
    options: Annotated[list[str] | None, typer.Option("--option", metavar="NAME,...")] = None,
    as_json: Json = False,
) -> None:

    settings = load_settings()
    toolchain = project_toolchain(settings, toolchain)
    recipe = load_recipe(name, settings, toolchain, arch and parse_arch(arch), split_list(options or ()))
    if as_json:
        output.result_json(scrubbed(recipe.model_dump(mode="json")))
    else:
        output.result(tomli_w.dumps(scrubbed(recipe.model_dump(mode="json", exclude_defaults=True))).rstrip())
