"""Lists recipes, and describes their format to editors."""

import json
from dataclasses import dataclass

from shelf.config.catalog import load_recipe, recipe_folders
from shelf.config.recipe import Recipe, RecipeFile
from shelf.config.settings import Settings, SettingsFile, shipped_recipes
from shelf.support.secrets import scrub
from shelf_index.errors import UsageError


@dataclass(frozen=True)
class Listed:
    recipe: Recipe
    shipped: bool

    @property
    def source(self) -> str:
        source = self.recipe.source
        return scrub(f"{source.git} {source.rev}" if source.git else source.sdist or source.url or source.path or "")


def list_recipes(settings: Settings) -> tuple[list[Listed], dict[str, UsageError]]:
    """Those that can be read, and why the others cannot."""
    listed, invalid = [], {}
    for name, folder in recipe_folders(settings).items():
        try:
            recipe = load_recipe(name, settings, settings.file.default_toolchain)
        except UsageError as error:
            invalid[name] = error
        else:
            listed.append(Listed(recipe, folder.parent == shipped_recipes()))
    return listed, invalid


def json_schema(of_settings: bool) -> str:
    model = SettingsFile if of_settings else RecipeFile
    return json.dumps(model.model_json_schema(), indent=2)
