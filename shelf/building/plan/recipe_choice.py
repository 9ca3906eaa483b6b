"""Loads the recipes of a request, and finds the recipe that makes a project."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from shelf.building.plan.needs import check_arch, suits
from shelf.building.plan.request import Request
from shelf.config.catalog import load_recipe
from shelf.config.recipe import Recipe
from shelf.config.settings import Settings
from shelf.gpu import is_image_distribution
from shelf.patching.tree import EditTree
from shelf.patching.trial import Trial
from shelf.support.names import loose_name
from shelf.toolchains.environments import Environments
from shelf_index.errors import UsageError
from shelf_index.notify import Notify


@dataclass(frozen=True)
class Choice:
    """A recipe for one toolchain and arch."""

    typed: str  # its name or folder
    toolchain: str
    arch: str
    recipe: Recipe


class Recipes:
    """A trial's settings go to the recipes that the request names. The others are loaded as they are written."""

    def __init__(self, settings: Settings, request: Request, notify: Notify) -> None:
        self._settings = settings
        self._request = request
        self._notify = notify
        self._loaded: dict[tuple[str, str, str], Choice] = {}
        self._unreadable: dict[str, UsageError] = {}

    def named(self, environments: Environments) -> list[Choice]:
        """Each recipe of the request, for each of its archs."""
        request = self._request
        # Before any image is pulled, so that a slip of the pen is reported at once.
        for typed in request.recipes:
            load_recipe(typed, self._settings)
        request.trial_layer()

        toolchains = {arch: environments.choose(request.toolchain, arch) for arch in request.archs}
        choices = []
        for typed in request.recipes:
            for arch, toolchain in toolchains.items():
                self._settings.toolchain(toolchain)
                choice = self.load(typed, toolchain, arch)
                if request.only_suitable and not suits(choice.recipe, arch):
                    self._notify(f"Leaving {choice.recipe.name} out for {arch}, which its recipe does not support")
                    continue
                check_arch(choice.recipe, arch)
                choices.append(choice)
        return choices

    def load(self, typed: str, toolchain: str, arch: str) -> Choice:
        if (typed, toolchain, arch) not in self._loaded:
            if typed in self._request.recipes:
                trial = self._request.trial_layer()
                recipe = load_recipe(typed, self._settings, toolchain, arch, self._options_for(typed), trial)
                if self._edited:
                    recipe = self._edited.applied_to(recipe)
            else:
                recipe = load_recipe(typed, self._settings, toolchain, arch)
            self._loaded[typed, toolchain, arch] = Choice(typed, toolchain, arch, recipe)
        return self._loaded[typed, toolchain, arch]

    def maker_of(self, project: str, toolchain: str, arch: str) -> Choice | None:
        """The recipe whose wheel a project's name means: one of the run, or else one of the toolchain's set."""
        for candidates in (self._request.recipes, self._settings.declared_recipes(toolchain)):
            makers = {}
            for choice in self._makers(project, candidates, toolchain, arch):
                makers[choice.recipe.name] = choice
            if len(makers) > 1:
                raise UsageError(
                    f"{project} is the project of several recipes: {', '.join(makers)}",
                    "Keep only one of them in the run and in the toolchain's recipes",
                )
            if makers:
                return makers.popitem()[1]
        for typed, error in () if is_image_distribution(project) else self._unreadable.items():
            raise UsageError(
                f"recipe {typed} cannot be read, so {project} may be its wheel and not an index's: {error.message}",
                error.hint or "Mend it, or take it out of the toolchain's recipes",
            )
        return None

    def _makers(self, project: str, candidates: Sequence[str], toolchain: str, arch: str) -> Iterator[Choice]:
        for typed in candidates:
            try:
                choice = self.load(typed, toolchain, arch)
            except UsageError as error:
                if loose_name(typed) == loose_name(project):
                    raise
                self._unreadable.setdefault(typed, error)
                continue
            makes_wheel = not choice.recipe.output.assets
            if makes_wheel and loose_name(choice.recipe.project) == loose_name(project):
                yield choice

    def _options_for(self, typed: str) -> list[str]:
        """An option goes to the recipes that offer it. If none does, to all, whose error names the nearest."""
        options = []
        for option in self._request.options:
            takers = self._takers.get(loose_name(option))
            if takers is None or typed in takers:
                options.append(option)
        return options

    @cached_property
    def _edited(self) -> Trial | None:
        folder = self._request.edit_tree
        return Trial(EditTree(self._settings, folder), self._notify) if folder else None

    @cached_property
    def _takers(self) -> dict[str, list[str]]:
        """For each option, the named recipes that offer it."""
        takers: dict[str, list[str]] = {}
        for typed in self._request.recipes:
            for option in load_recipe(typed, self._settings).offered_options:
                takers.setdefault(loose_name(option), []).append(typed)
        return takers
