"""A plan, with what awaits each of its cells. Commands and executors pass it around; stages take only its parts."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from shelf.building.compile.compilation import Task
from shelf.building.plan.cell import Cell
from shelf.building.plan.planning import Build, Plan
from shelf.building.plan.saved import SavedPlan, save
from shelf.building.publish.dependencies import Dependencies
from shelf.building.results import Decision
from shelf.building.reuse.cache import BuildCache
from shelf.building.reuse.decisions import decide
from shelf.channels.store import open_store
from shelf.config.settings import Settings
from shelf.sources.cache import SourceCache
from shelf.toolchains.log import BuildLog
from shelf_index.stores import Store


@dataclass(frozen=True)
class Run:
    settings: Settings
    sources: SourceCache
    plan: Plan

    @property
    def store(self) -> Store:
        return open_store(self.settings)

    @cached_property
    def decisions(self) -> dict[str, Decision]:
        """By cell id, as the store stood when it was first asked."""
        return decide(self.plan, self.build_cache())

    def compiles(self, cells: Build) -> bool:
        return any(self.decisions[cell.id].status != "reuse" for cell in cells)

    def build_cache(self) -> BuildCache:
        return BuildCache(self.store, self.plan.request)

    def with_request(self, **changes: object) -> "Run":
        return replace(self, plan=replace(self.plan, request=self.plan.request.model_copy(update=changes)))

    def saved(self, only: Build | None = None) -> SavedPlan:
        return save(self.plan, self.decisions, self.settings.root, only)

    def dependencies(self, cell: Cell, scratch: Path, log: BuildLog) -> Dependencies:
        return Dependencies(self.settings, self.store, self.plan, cell, scratch, log)

    def task(self, cells: Build, scratch: Path, log: BuildLog) -> Task:
        """Call it once the builds of the cells' siblings have ended."""
        first, cache = cells[0], self.build_cache()
        return Task(
            request=self.plan.request,
            cells=cells,
            lock=cache.lock(first),
            cache=self.settings.file.compiler_cache,
            cache_id=cache.cache_id(first),
            sibling_wheels=self.dependencies(first, scratch, log).for_build(),
            sibling_versions=cache.sibling_versions(first),
        )
