"""The recipe that is edited or bumped, as one toolchain, one arch and some options see it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from pydantic import BaseModel

from shelf.config.catalog import load_recipe
from shelf.config.choices import declaring_toolchains, project_toolchain
from shelf.config.places import Places
from shelf.config.recipe import Origin, Patch, Recipe
from shelf.config.settings import Settings
from shelf.config.toolchain import ANY_ARCH
from shelf.gpu import VENDORS
from shelf.sources.patches import patch_digest
from shelf.support.hashing import digest_of
from shelf.support.names import loose_name
from shelf_index.errors import UsageError


class View(BaseModel, frozen=True):
    toolchain: str | None = None
    arch: str | None = None
    options: tuple[str, ...] = ()

    @property
    def flags(self) -> list[str]:
        flags = []
        for flag, value in (
            ("--toolchain", self.toolchain),
            ("--arch", self.arch),
            ("--option", ",".join(self.options)),
        ):
            if value:
                flags += [flag, value]
        return flags


@dataclass(frozen=True)
class Target:
    settings: Settings
    typed: str  # its name or folder
    view: View

    @cached_property
    def recipe(self) -> Recipe:
        return load_recipe(self.typed, self.settings, self.view.toolchain, self.view.arch, self.view.options)

    @cached_property
    def places(self) -> Places:
        return Places(self.settings, self.recipe, self.view.toolchain, self.view.arch)

    @property
    def patches(self) -> list[Patch]:
        return patches_of(self.recipe)

    @cached_property
    def stamp(self) -> str:
        """Of all that the commits are made from. A `when` can change while a tree is open, and a project can move."""
        source = self.recipe.source
        pin = source.model_dump(include={*Origin.model_fields, "extra"} - {"git", "path"})
        return digest_of([pin, [patch_digest(patch) for patch in self.patches]])

    def pinned_at(self, pin: dict[str, str]) -> Recipe:
        return self.recipe.model_copy(update={"source": self.recipe.source.model_copy(update=pin)})


def patches_of(recipe: Recipe) -> list[Patch]:
    return [*(recipe.source.patches or ()), *recipe.source.extra_patches]


def choose_target(settings: Settings, typed: str, asked: View) -> Target:
    """What is not asked for is as in the project's builds of the recipe."""
    target = Target(settings, typed, default_view(settings, typed, asked))
    for place in target.places.all:
        is_vendors = place.condition[:1] == ("vendor",) and (place.sets_pin or place.sets_patches)
        if is_vendors and not target.view.arch:
            raise UsageError(f"recipe {target.recipe.name} has a source for each vendor", "Choose one with --arch")
    return target


def default_view(settings: Settings, typed: str, asked: View) -> View:
    toolchain = project_toolchain(settings, asked.toolchain)
    users = toolchains_with(settings, typed)
    if users and not asked.toolchain and toolchain not in users:
        toolchain = users[0]
    arch = asked.arch
    if toolchain and not arch:
        arch = next(iter(archs_for(settings, typed, toolchain)), None)
    return View(toolchain=toolchain, arch=arch, options=asked.options)


def toolchains_with(settings: Settings, typed: str) -> list[str]:
    """Those whose set holds the recipe."""
    name = loose_name(typed.rpartition("/")[2])
    users = []
    for toolchain in declaring_toolchains(settings):
        if any(loose_name(each.rpartition("/")[2]) == name for each in settings.declared_recipes(toolchain)):
            users.append(toolchain)
    return users


def archs_for(settings: Settings, typed: str, name: str) -> Sequence[str]:
    """The toolchain's archs that the recipe supports, as far as its table tells them."""
    toolchain = settings.toolchain(name)
    archs = toolchain.archs or [arch for arch in toolchain.image if arch != ANY_ARCH]
    if not archs:  # any arch of its vendor chooses that vendor's layer
        return [vendor.archs[-1] for vendor in VENDORS if vendor.runtime == toolchain.default_for]
    suitable = []
    for arch in archs:
        supported = load_recipe(typed, settings, name, arch).archs
        if not supported or arch in supported:
            suitable.append(arch)
    return suitable
