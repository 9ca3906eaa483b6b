"""Which recipes' pins are behind upstream."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from shelf.config.catalog import RECIPE_FILE, load_recipe, recipe_folders
from shelf.config.recipe import Recipe
from shelf.config.settings import Settings, shipped_recipes
from shelf.sources.upstream import Comparison, compare
from shelf.support.cache import Kind
from shelf.support.names import loose_name
from shelf_index.errors import UsageError

_AT_ONCE = 8


@dataclass(frozen=True)
class Pin:
    recipe: str
    comparison: Comparison
    file: str = ""  # in which to make the edit
    table: str = ""


def compare_pins(settings: Settings, names: Sequence[str]) -> list[Pin]:
    """Without names: the recipes that a toolchain lists, and the project's own. If there are none, all."""
    folders = recipe_folders(settings)
    own = [name for name, folder in folders.items() if folder.parent != shipped_recipes()]
    listed = [name for toolchain in settings.toolchains for name in settings.declared_recipes(toolchain)]
    wanted = {loose_name(name): name for name in names or [*listed, *own] or folders}
    pins = []
    recipes: list[tuple[Recipe, str]] = []
    for name in wanted.values():
        try:
            recipes += _variants(settings, name)
        except UsageError as error:
            if names:
                raise
            pins.append(Pin(name, Comparison("unknown", "", detail=error.message)))
    scratch = settings.cache.folder(Kind.SOURCES)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        comparisons = pool.map(lambda variant: compare(variant[0].source, scratch), recipes)
        for (recipe, layer), comparison in zip(recipes, comparisons, strict=True):
            pins.append(Pin(recipe.name, comparison, *_place(settings, recipe, layer)))
    return pins


def _variants(settings: Settings, name: str) -> Iterator[tuple[Recipe, str]]:
    """Each different source that the recipe has in the project's toolchains, with the layer that can change it."""
    places: list[tuple[str | None, str | None]] = [(None, None)]
    for toolchain, known in settings.toolchains.items():
        declared = map(loose_name, settings.declared_recipes(toolchain))
        if loose_name(name) in declared or toolchain == settings.file.default_toolchain:
            places += [(toolchain, arch) for arch in known.archs] or [(toolchain, None)]
    seen = []
    for toolchain_name, arch in places:
        recipe = load_recipe(name, settings, toolchain_name, arch)
        origin = recipe.source.git, recipe.source.rev, recipe.source.sdist, recipe.source.url
        if origin not in seen:
            seen.append(origin)
            yield recipe, f"toolchain.{toolchain_name}." if toolchain_name else ""


def _place(settings: Settings, recipe: Recipe, layer: str) -> tuple[str, str]:
    is_overridden = loose_name(recipe.name) in map(loose_name, settings.file.recipe)
    if is_overridden or recipe.folder.parent == shipped_recipes():
        name = f'"{recipe.name}"' if "." in recipe.name else recipe.name
        return "shelf.toml", f"recipe.{name}.{layer}source"
    return str(recipe.folder / RECIPE_FILE), f"{layer}source"
