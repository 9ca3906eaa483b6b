"""Fills the placeholders that need no compile: those in a recipe's checks, and in the names of what it looks for."""

from collections.abc import Mapping, Sequence

from shelf.config.placeholders import EACH_PLACEHOLDER, OF_THE_CELL, PLACEHOLDER
from shelf.config.recipe import Recipe
from shelf.gpu import vendor_of
from shelf.support.names import split_list

FILLED_KEYS = {
    "build": ("programs", "headers", "libraries", "lock_files"),
    "output": ("assets",),
    "repair": ("exclude",),
    "expect": ("files", "device_code", "unused", "kernels"),
    "test": ("pytest", "files", "env"),
    "runtime": ("env",),
}


def filled(recipe: Recipe, values: Mapping[str, str]) -> Recipe:
    """Other words in braces stay, since a variable may hold a format of some program's own."""

    def fill(text: str) -> str:
        return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)

    tables = {}
    for table, keys in FILLED_KEYS.items():
        changes: dict[str, object] = {}
        for key in keys:
            texts = getattr(getattr(recipe, table), key)
            if isinstance(texts, dict):
                changes[key] = {name: fill(text) for name, text in texts.items()}
            else:
                changes[key] = [fill(text) for text in _one_for_each_word(texts, recipe.build.env)]
        tables[table] = getattr(recipe, table).model_copy(update=changes)
    return recipe.model_copy(update=tables)


def filled_as_globs(recipe: Recipe, arch: str | None) -> Recipe:
    """To judge a wheel with no toolchain at hand. What only that could tell matches anything."""
    values = dict.fromkeys(OF_THE_CELL, "*")
    if arch:
        values |= vendor_of(arch).spellings(arch)
    return filled(recipe, values)


def _one_for_each_word(texts: Sequence[str], env: Mapping[str, str]) -> list[str]:
    expanded = []
    for text in texts:
        if each := EACH_PLACEHOLDER.search(text):
            expanded += [text.replace(each[0], word) for word in split_list([env.get(each[1], "")])]
        else:
            expanded.append(text)
    return expanded
