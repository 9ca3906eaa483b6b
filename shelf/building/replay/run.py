"""Compiles and finishes a recalled cell. It reads nothing of the store, and writes nothing to it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shelf.building.compile.compilation import Task, compile_whole
from shelf.building.machine import Machine
from shelf.building.plan.cell import Cell
from shelf.building.plan.request import Request
from shelf.building.publish.finish import finish_wheel
from shelf.channels.trails import Facts
from shelf.config.settings import CompilerCache, Settings
from shelf.sources.cache import SourceCache
from shelf.support.cache import Cache, Kind
from shelf.toolchains.log import BuildLog
from shelf.toolchains.requirement_cache import Lock
from shelf.wheels.record import BuildRecord
from shelf_index.stores import Store


def with_empty_cache(settings: Settings, folder: Path) -> Settings:
    """Only Apptainer's images are shared, as other engines' are."""
    cache, images = Cache(folder, folder / "work", folder / "ccache"), settings.cache.folder(Kind.IMAGES)
    images.mkdir(parents=True, exist_ok=True)
    folder.mkdir(parents=True)
    cache.folder(Kind.IMAGES).symlink_to(images)
    return replace(settings, cache=cache)


def replay(
    cell: Cell,
    facts: Facts,
    record: BuildRecord,
    stamp: str,
    siblings: Sequence[Path],
    sources: SourceCache,
    store: Store,
    machine: Machine,
    log: BuildLog,
    folder: Path,
) -> list[Path]:
    """The wheel, or the assets."""
    request = Request(recipes=[], archs=[], publish=False)
    task = Task(
        request,
        [cell],
        Lock(facts.requirements, files=record.lock_files),
        CompilerCache(in_store=False),
        "",
        siblings,
        facts.siblings,
    )
    compiled = compile_whole(task, sources, store, machine, log)
    if compiled.assets:
        return list(compiled.assets)
    return [finish_wheel(sources, cell, compiled, stamp, folder, log).report.path]
