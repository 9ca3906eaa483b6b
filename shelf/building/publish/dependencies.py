"""The wheels that a new wheel needs beside it, to be built, loaded or tested. A recipe's is never a public namesake."""

import tempfile
from pathlib import Path

from packaging.utils import canonicalize_name

from shelf.building.plan.cell import Cell
from shelf.building.plan.planning import Plan
from shelf.building.plan.recipe_choice import Recipes
from shelf.building.publish.finish import as_dependency
from shelf.building.results import AWAITS_SIBLING, BuildFailed
from shelf.building.reuse.builds import Compiled, Stored
from shelf.building.reuse.cache import BuildCache
from shelf.config.settings import Settings
from shelf.evidence.runner import WheelSet
from shelf.signing.files import believed_file
from shelf.support.names import loose_name
from shelf.toolchains.includes import includes_for, named_file, project_of
from shelf.toolchains.log import BuildLog
from shelf.toolchains.requirement_cache import cached_wheels
from shelf.toolchains.requirements import Needs, project_names
from shelf_index.channel import Channel
from shelf_index.errors import Refused
from shelf_index.notify import silent
from shelf_index.state.pythons import fits
from shelf_index.stores import Store


class NotBuilt(Refused):
    """A recipe of the set that this run does not build."""


class Dependencies:
    def __init__(self, settings: Settings, store: Store, plan: Plan, cell: Cell, scratch: Path, log: BuildLog) -> None:
        self._settings = settings
        self._store = store
        self._plan = plan
        self._cell = cell
        self._scratch = scratch
        self._log = log
        self._built: dict[str, Path | None] = {}

    def for_build(self) -> list[Path]:
        """A wheel for each of the cell's siblings. Call it once their builds have ended."""
        wheels = []
        for sibling in self._cell.all_siblings:
            wheel = self._wheel_of(sibling)
            if wheel is None:
                raise BuildFailed(f"it is built against {sibling.id}, which failed", "Mend that first")
            wheels.append(wheel)
        return wheels

    def complete(self, wheels: WheelSet) -> list[Path]:
        """What the toolchain lacks for these wheels."""
        ours = self.ours(wheels)
        pins = [
            include.wheel for include in includes_for(self._cell.environment) if not named_file(self._settings, include)
        ]
        local = [*wheels.paths, *ours]
        needed = project_names(Needs(self._cell.environment, (), local=local).lines)
        pins = [pin for pin in pins if project_names([pin]) <= needed]
        return [*ours, *cached_wheels(self._cell.environment, pins, local, self._log.watch)]

    def ours(self, wheels: WheelSet) -> list[Path]:
        """The part of `complete` that needs no index. It comes before a copy that the image holds."""
        found: list[Path] = []
        asked: set[str] = set()
        while True:
            needs = Needs(self._cell.environment, (), local=[*wheels.paths, *found])
            new = project_names(needs.lines) - asked - set(needs.supplied)
            if not new:
                return found
            asked |= new
            found += filter(None, map(self._own_wheel, sorted(new)))

    def _own_wheel(self, project: str) -> Path | None:
        environment, plan = self._cell.environment, self._plan
        for cell in plan.cells:
            is_here = (cell.environment.channel, cell.environment.facts.python) == (
                environment.channel,
                environment.facts.python,
            )
            if is_here and loose_name(cell.recipe.project) == loose_name(project) and not cell.recipe.output.assets:
                if wheel := self._wheel_of(cell):
                    return wheel
                raise BuildFailed(f"it requires {cell.id}, which has no wheel", "Mend that first", AWAITS_SIBLING)
        for include in includes_for(environment):
            if project_of(include) == project and (wheel := named_file(self._settings, include)):
                return wheel
        maker = Recipes(self._settings, plan.request, silent).maker_of(project, environment.toolchain, environment.arch)
        if (maker or project not in environment.facts.distributions) and (wheel := self._current_wheel(project)):
            return wheel
        if maker:
            raise NotBuilt(f"it requires {project}, and the recipe {maker.recipe.name} is not built yet")
        return None

    def _current_wheel(self, project: str) -> Path | None:
        environment = self._cell.environment
        channel = Channel(self._store, environment.channel)
        for wheel in channel.read().current():
            if wheel.project == canonicalize_name(project) and fits(wheel, environment.facts.python):
                return channel.download(believed_file(channel, wheel), self._folder())
        return None

    def _wheel_of(self, cell: Cell) -> Path | None:
        if self._built.get(cell.id) is None:
            found = BuildCache(self._store, self._plan.request).find(cell)
            if isinstance(found, Stored):
                self._built[cell.id] = found.channel.download(found.entry, self._folder())
            elif isinstance(found, Compiled):
                self._built[cell.id] = as_dependency(cell, found, self._plan.request.stamp, self._folder())
        return self._built.get(cell.id)

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="dependency-", dir=self._scratch))
