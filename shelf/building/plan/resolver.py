"""Turns recipes into cells: pins each source, finds the siblings that it is built against, and makes its key."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from shelf.building.plan.cell import Cell, cell_id, in_build_order
from shelf.building.plan.key import key_inputs, make_key
from shelf.building.plan.needs import check_arch, check_needs, toolchain_warnings
from shelf.building.plan.rebuilds import unfinished_rebuild
from shelf.building.plan.recipe_choice import Choice, Recipes
from shelf.building.plan.request import Request
from shelf.config.catalog import RECIPE_FILE
from shelf.config.credentials import refuse_credentials
from shelf.config.filling import filled
from shelf.config.placeholder_rules import check_toolchain_places
from shelf.config.recipe import Recipe
from shelf.config.settings import Settings, shipped_recipes
from shelf.sources.cache import SourceCache
from shelf.sources.patches import needed_patches
from shelf.support.names import loose_name
from shelf.toolchains.environment import Environment
from shelf.toolchains.environments import Environments
from shelf.toolchains.requirements import applying
from shelf.wheels.record import SourceRecord
from shelf_index.errors import UsageError, did_you_mean
from shelf_index.notify import Notify


@dataclass(frozen=True)
class Planned:
    """What a saved plan has fixed for a cell: its commit and tags, and the id of its --rebuild."""

    source: SourceRecord
    rebuild: str


class Resolver:
    def __init__(
        self,
        settings: Settings,
        request: Request,
        sources: SourceCache,
        environments: Environments,
        notify: Notify,
        only: Sequence[str] = (),
        planned: Mapping[str, Planned] | None = None,
    ) -> None:
        """`only` keeps --rebuild to those cells. `planned` is a saved plan's cells, by id."""
        self.environments = environments
        self.recipes = Recipes(settings, request, notify)
        self._settings = settings
        self._request = request
        self._sources = sources
        self._notify = notify
        self._only = only
        self._planned = planned
        self._cells: dict[tuple[str, str], Cell] = {}
        self._pins: dict[str, SourceRecord] = {}

    def requested(self) -> list[Cell]:
        """The cells that the request names and the siblings that they are built against, siblings first."""
        named = []
        for choice in self.recipes.named(self.environments):
            # Slips are found first, before any server is asked or any image pulled.
            self.environments.require_support(choice.toolchain, choice.arch)
            if not (self._planned and choice.recipe.source.git):
                self._pin(choice.recipe)
            for environment in self._environments_for(choice):
                named.append(self.cell(choice, environment))

        keys: dict[str, str] = {}
        for cell in self._cells.values():
            if keys.setdefault(cell.id, cell.key) != cell.key:
                raise UsageError(f"two different recipes are both called {cell.recipe.name}", "Build them apart")
        return in_build_order(named)

    def cell(self, choice: Choice, environment: Environment, dependents: Sequence[str] = ()) -> Cell:
        """`dependents` are the recipes whose requirements have led here."""
        recipe = filled(choice.recipe, environment.placeholders)
        name = cell_id(recipe, environment)
        if known := self._cells.get((choice.typed, name)):
            return known
        _refuse_cycle(recipe.name, dependents)
        check_arch(recipe, environment.arch)
        check_toolchain_places(environment.toolchain, environment.builder.toolchain)
        check_needs(recipe, environment)
        refuse_credentials(recipe, environment.builder.toolchain, self._request.env)
        self._refuse_unknown_layers(recipe)

        siblings = []
        for maker in self.makers(recipe, recipe.build.requires, environment):
            siblings.append(self.cell(maker, environment, [*dependents, recipe.name]))
        source = self._source(recipe, name)
        patches = needed_patches(recipe, environment.facts.versions)
        further = [self._sources.pin(recipe, extra) for extra in recipe.source.extra]
        theirs = {sibling.recipe.name: sibling.inputs for sibling in siblings}
        inputs = key_inputs(recipe, environment, [source, *further], patches, theirs)
        key = make_key(inputs)

        rebuild = self._rebuild(choice, name, key)
        cell = Cell(choice.typed, recipe, environment, source, patches, inputs, key, rebuild, tuple(siblings))
        self._cells[choice.typed, name] = cell
        return cell

    def makers(self, recipe: Recipe, requirements: Iterable[str], environment: Environment) -> list[Choice]:
        """The other recipes whose wheels these requirements mean."""
        found = {}
        for requirement in applying(environment.facts, requirements):
            if loose_name(requirement.name) == loose_name(recipe.project):
                continue
            if maker := self.recipes.maker_of(requirement.name, environment.toolchain, environment.arch):
                found[maker.typed] = maker
        return list(found.values())

    def warn_about(self, cells: Iterable[Cell]) -> None:
        toolchains = self._settings.toolchains
        warnings = []
        for cell in cells:
            warnings += toolchain_warnings(cell.recipe, cell.environment)
            # A recipe from elsewhere can be shared with projects that have other toolchains.
            for name in cell.recipe.toolchain_layers:
                if name not in toolchains:
                    hint = did_you_mean(name, toolchains)
                    warnings.append(f"recipe {cell.recipe.name} has a layer for the unknown toolchain {name!r}. {hint}")
        for warning in dict.fromkeys(warnings):
            self._notify(f"warning: {warning}")

    def _refuse_unknown_layers(self, recipe: Recipe) -> None:
        is_own = (
            recipe.folder.is_relative_to(self._settings.root / "recipes") and recipe.folder.parent != shipped_recipes()
        )
        for name in recipe.toolchain_layers if is_own else ():
            if name not in self._settings.toolchains:
                raise UsageError(
                    f"{recipe.folder / RECIPE_FILE}: toolchain.{name}: unknown toolchain {name!r}",
                    did_you_mean(name, self._settings.toolchains),
                )

    def _environments_for(self, choice: Choice) -> list[Environment]:
        pythons = self._request.pythons
        if self._request.every_python and not pythons:
            pythons = self.environments.pythons(choice.toolchain, choice.arch)
        return self.environments.open_each(choice.toolchain, choice.arch, pythons)

    def _source(self, recipe: Recipe, cell: str) -> SourceRecord:
        planned = (self._planned or {}).get(cell)
        if planned and planned.source.kind == "git":
            return planned.source
        return self._pin(recipe)

    def _pin(self, recipe: Recipe) -> SourceRecord:
        """A folder is hashed once for all its cells."""
        origin = recipe.source.model_dump_json()
        if origin not in self._pins:
            self._pins[origin] = self._sources.pin(recipe)
        return self._pins[origin]

    def _rebuild(self, choice: Choice, cell: str, key: str) -> str:
        if self._planned is not None:
            planned = self._planned.get(cell)
            return planned.rebuild if planned else ""
        is_named = choice.typed in self._request.recipes and is_selected(cell, self._only)
        if self._request.rebuild and is_named:
            return unfinished_rebuild(self._settings.cache, key) or self._request.id
        return ""


def is_selected(cell: str, patterns: Sequence[str]) -> bool:
    """With no patterns, every cell is."""
    return not patterns or any(fnmatchcase(cell, pattern) for pattern in patterns)


def _refuse_cycle(recipe: str, dependents: Sequence[str]) -> None:
    if recipe in dependents:
        cycle = [*dependents[dependents.index(recipe) :], recipe]
        raise UsageError(
            f"these recipes require each other in a cycle: {' → '.join(cycle)}",
            "Take one of them out of requires under [build]. What a wheel needs only at run time does not belong there",
        )
