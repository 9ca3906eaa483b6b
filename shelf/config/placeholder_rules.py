"""Where each placeholder may stand. Anywhere else it would stay as it is, and show only after the compile."""

from collections.abc import Iterator
from pathlib import Path

from shelf.config.filling import FILLED_KEYS
from shelf.config.placeholders import (
    EACH_PLACEHOLDER,
    OF_THE_ARCH,
    OF_THE_CELL,
    PLACEHOLDER,
    PLACEHOLDERS,
    placeholders_in,
)
from shelf.config.recipe import TEMPLATE_KEYS, Layer, Recipe
from shelf.config.toolchain import Toolchain
from shelf_index.errors import UsageError, did_you_mean

# Source code, prose, and paths of this machine, which are looked for at once.
_LITERAL = ("patches.old", "patches.new", "patches.file", "source.path", "test.known_failures")


def check_places(recipe: Recipe, file: Path) -> None:
    for place, text in _texts(recipe.model_dump(include=set(Layer.model_fields)), ()):
        table, key, *_ = (*place, "")
        where = f"{file}: {'.'.join(place)}"
        for written, kind in placeholders_in(text).items():
            allowed = _allowed_in(table, key)
            if kind not in allowed:
                raise UsageError(f"{where}: {written} is not filled in here", _hint(allowed))
            if table in ("build", "repair", "output"):
                _check_axis(kind, recipe, file)
        if table == "expect":
            _check_glob(text, recipe, where)


def check_toolchain_places(name: str, toolchain: Toolchain) -> None:
    for place, text in _texts(toolchain.model_dump(include={"env", "setup", "engine_args"}), ()):
        for written in placeholders_in(text):
            raise UsageError(
                f"toolchain.{name}.{'.'.join(place)}: {written} is not filled in here",
                "Placeholders are for recipes. Set it in build.env, under [recipe.NAME] in shelf.toml",
            )


def _texts(value: object, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, place)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not ".".join((*place, key)).endswith(_LITERAL):
                yield from _texts(item, (*place, key))


def _allowed_in(table: str, key: str) -> tuple[str, ...]:
    if table == "build" and key in TEMPLATE_KEYS:
        return (*PLACEHOLDERS, "package", "file")
    if table == "expect":
        return (*OF_THE_CELL, "each")
    if key in FILLED_KEYS.get(table, ()) or (table, key) == ("repair", "drop"):
        return OF_THE_CELL
    return ()


def _hint(allowed: tuple[str, ...]) -> str:
    if not allowed:
        return "Write the value itself. A table such as [arch.gfx950] or [toolchain.NAME] can give another"
    return f"This key takes {', '.join(f'{{{name}}}' for name in allowed if name in PLACEHOLDERS)}"


def _check_axis(kind: str, recipe: Recipe, file: Path) -> None:
    axis = "arch" if kind in OF_THE_ARCH else kind
    if axis in ("arch", "python") and axis not in recipe.varies:
        raise UsageError(
            f"{file}: varies: the build uses {{{kind}}} but does not vary by {axis}", f'Add "{axis}" to varies'
        )


def _check_glob(text: str, recipe: Recipe, where: str) -> None:
    for name in PLACEHOLDER.findall(text):
        if name not in OF_THE_CELL:
            raise UsageError(f"{where}: unknown placeholder {{{name}}}", did_you_mean(name, OF_THE_CELL))
    variables = set(EACH_PLACEHOLDER.findall(text))
    if len(variables) > 1:
        raise UsageError(f"{where}: {text} has more than one {{each:…}}", "Write a glob for each variable")
    for name in variables - recipe.build.env.keys():
        hint = did_you_mean(name, recipe.build.env) or "Set it there; it may be empty"
        raise UsageError(f"{where}: {{each:{name}}} names no variable of [build.env]", hint)
