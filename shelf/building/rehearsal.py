"""Takes each build up to its compile, in a scratch folder, for a dry run."""

import shutil
import threading
from pathlib import Path

from shelf.building.compile.preflight import has_preflight, preflight
from shelf.building.compile.prepare import lay_out_source, needs_of
from shelf.building.compile.requirements import listed_requirements, remembered_requirements
from shelf.building.plan.cell import Cell
from shelf.building.run import Run
from shelf.config.credentials import declared_secrets
from shelf.toolchains.base import Mount
from shelf.toolchains.process import Watch
from shelf.toolchains.requirement_cache import overlay
from shelf.toolchains.toolbox import check_tools
from shelf_index.errors import ShelfError
from shelf_index.notify import Notify, silent


def rehearse(run: Run, scratch: Path, notify: Notify) -> list[ShelfError]:
    """What would stop a build before its compile. The logs and trees of earlier builds stay as they are."""
    found: dict[str, ShelfError] = {}
    for cells in run.plan.builds:
        if not run.compiles(cells):
            continue
        cell, tree = cells[0], scratch / "rehearsal"
        notify(f"Trying the source, the patches and the build requirements of {cell.id}")
        tree.mkdir(parents=True)
        try:
            _prepare(run, cell, tree)
        except ShelfError as error:
            named = ShelfError(f"{cell.id}: {error.message}", error.hint)
            named.exit_code = error.exit_code
            found.setdefault(f"{cell.recipe.name} {error.message}", named)
        finally:
            shutil.rmtree(tree, ignore_errors=True)
    return list(found.values())


def _prepare(run: Run, cell: Cell, tree: Path) -> None:
    check_tools(cell.environment.facts.python_version)
    declared_secrets(cell.recipe.build.secrets, "build")
    run.sources.fetch_further(cell.recipe)
    top, _ = lay_out_source(run.sources, cell, tree)
    project = top / cell.recipe.source.subdirectory
    requirements = [*listed_requirements(cell, project), *(remembered_requirements(cell, project) or ())]
    watch = Watch(silent, threading.Event())
    installed = overlay(cell.environment, needs_of(cell, requirements), run.build_cache().lock(cell), watch)
    # A header or a package may come with a sibling's wheel, which is not built yet.
    if has_preflight(cell) and not cell.siblings:
        preflight(cell, Mount("work", tree, writable=True), installed.mount if installed else None)
