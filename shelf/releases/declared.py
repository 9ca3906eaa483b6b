"""The recipes that a toolchain declares for one of its channels."""

from shelf.building.plan.needs import suits
from shelf.channels.names import split_channel
from shelf.config.catalog import find_recipe, load_recipe
from shelf.config.settings import Settings


def required_recipes(settings: Settings, channel: str) -> list[str]:
    """By name. One whose own `archs` leave this arch out is not required."""
    toolchain, arch = split_channel(channel)
    names = []
    for typed in settings.declared_recipes(toolchain):
        is_folder = "/" in typed
        if not is_folder and not find_recipe(typed, settings):
            names.append(typed)
            continue
        recipe = load_recipe(typed, settings, toolchain, arch)
        if suits(recipe, arch):
            names.append(recipe.name if is_folder else typed)
    return names
