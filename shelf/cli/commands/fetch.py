"""`shelf fetch`."""

from typing import Annotated

import typer

from shelf.building.fetch import fetch_requirements, fetch_sources
from shelf.cli import output
from shelf.cli.build_options import (
    Archs,
    Options,
    Pythons,
    Recipes,
    Rev,
    Source,
    Toolchain,
    make_request,
)
from shelf.cli.options import Json
from shelf.config.settings import load_settings
from shelf.sources.cache import SourceCache


def run(
    recipes: Recipes = None,
    archs: Archs = None,
    pythons: Pythons = None,
    toolchain: Toolchain = None,
    source: Source = None,
    rev: Rev = None,
    options: Options = None,
    sources_only: Annotated[
        bool, typer.Option("--sources-only", help="Leave out the build requirements, which take the toolchain.")
    ] = False,
    as_json: Json = False,
) -> None:

    settings = load_settings()
    request = make_request(settings, recipes, archs, pythons, toolchain, source, rev, None, options)
    request = request.with_digest(SourceCache(settings.cache))
    fetched = [(recipe, pin) for recipe, pins in fetch_sources(settings, request, output.note).items() for pin in pins]
    if not sources_only:
        fetch_requirements(settings, request, output.note)
    if as_json:
        sources = [{"recipe": recipe, **pin.model_dump()} for recipe, pin in fetched]
        output.result_json({"cache": str(settings.cache.root), "sources": sources})
    else:
        output.table(("recipe", "source", "digest"), ((recipe, pin.location, pin.digest) for recipe, pin in fetched))
        output.note(f"They are in {settings.cache.root}. Copy that folder to the builder, and build with --offline.")
