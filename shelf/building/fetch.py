"""Fills the cache, so that a machine with no network can build."""

import threading
from collections.abc import Sequence
from contextlib import closing

from shelf.building.compile.prepare import prepared_tree
from shelf.building.plan.cell import Cell
from shelf.building.plan.planning import make_plan
from shelf.building.plan.recipe_choice import Recipes
from shelf.building.plan.request import Request
from shelf.building.results import Report
from shelf.building.run import Run
from shelf.config.settings import Settings
from shelf.evidence.suites import suite_requirements
from shelf.sources.cache import SourceCache
from shelf.toolchains.environments import Environments
from shelf.toolchains.log import BuildLog
from shelf.toolchains.requirement_cache import cached_wheels
from shelf.wheels.record import SourceRecord
from shelf_index.notify import Notify, silent


def fetch_sources(settings: Settings, request: Request, notify: Notify) -> dict[str, list[SourceRecord]]:
    """By recipe. Needs no toolchain on this machine."""
    sources = SourceCache(settings.cache)
    fetched: dict[str, list[SourceRecord]] = {}
    for choice in Recipes(settings, request, notify).named(Environments(settings, notify)):
        recipe = choice.recipe
        pinned = sources.pin(recipe)
        if pinned not in fetched.setdefault(recipe.name, []):
            notify(f"Fetching {pinned.location}")
            sources.fetch(recipe, pinned)
            sources.fetch_further(recipe)
            fetched[recipe.name].append(pinned)
    return fetched


def fetch_requirements(settings: Settings, request: Request, notify: Notify) -> None:
    sources = SourceCache(settings.cache)
    run = Run(settings, sources, make_plan(settings, request, sources, Environments(settings, silent), silent))
    for cell in run.plan.cells:
        notify(f"Fetching the build requirements of {cell.id}")
        with closing(cell_log([cell], lambda event: None)) as log:
            fetch_for_build(run, cell, log)


def cell_log(cells: Sequence[Cell], report: Report) -> BuildLog:
    return BuildLog(cells[0].environment.cache, [cell.id for cell in cells], report, threading.Event())


def fetch_for_build(run: Run, cell: Cell, log: BuildLog) -> None:
    """The source, and the requirements of the build and the suite. It also proves that the patches apply."""
    with prepared_tree(run.sources, cell, run.build_cache().lock(cell), log):
        pass
    if cell.recipe.test.pytest:
        cached_wheels(cell.environment, suite_requirements(cell.recipe.test), (), log.watch)
