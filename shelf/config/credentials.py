"""Finds credentials in the tables that get published, and takes declared ones from the environment."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from shelf.config.recipe import Recipe
from shelf.config.toolchain import Toolchain
from shelf.support.secrets import SIGNING_KEY, flag_of, is_secret, remember, secrets_in
from shelf_index.errors import UsageError

_NAMED_LITERAL = re.compile(r"""\b(\w{1,100})["'\]]{0,2} ?[=:] ?["']([^\s"']{12,})""")


def refuse_credentials(recipe: Recipe, toolchain: Toolchain, passed: Collection[str]) -> None:
    """`passed` are the variables of --env, whose values are never written down."""
    _remember_logins(recipe)
    places: dict[str, str] = {}
    for table, name, value in _published(recipe, toolchain):
        if is_secret(name, value) and not (table == "build.env" and name in passed):
            remember(secrets_in(value, name))
            places[f"{table}.{name.lstrip('-')}".rstrip(".")] = table
    if not places:
        return
    place, table = next(iter(places.items()))
    variable = place.rpartition(".")[2] if table.endswith("env") else "MY_TOKEN"
    user = "test" if table.startswith(("test", "runtime", "smoke")) else "build"
    raise UsageError(
        f"recipe {recipe.name} has what looks like a credential in {', '.join(places)}, which the wheel would publish",
        f'Take it out, and pass it by name: export {variable}, and put secrets = ["{variable}"] under [{user}]',
    )


def declared_secrets(names: Iterable[str], table: str) -> dict[str, str]:
    """The values of the variables that a recipe's `secrets` name."""
    values = {}
    for name in names:
        refuse_signing_key(name, f"`secrets` under [{table}]")
        if not os.environ.get(name):
            raise UsageError(f"{name} is not set, and `secrets` under [{table}] names it", f"Export {name} first")
        values[name] = os.environ[name]
    remember(values.values())
    return values


def refuse_signing_key(variable: str, named_by: str) -> None:
    if variable == SIGNING_KEY:
        raise UsageError(f"{named_by} names {SIGNING_KEY}, which no build or test may see", "Take it out")


def _published(recipe: Recipe, toolchain: Toolchain) -> Iterator[tuple[str, str, str]]:
    tables = {
        "build.env": recipe.build.env,
        "build.config_settings": recipe.build.config_settings,
        "test.env": recipe.test.env,
        "test.known_failures": recipe.test.known_failures,
        "runtime.env": recipe.runtime.env,
        "the toolchain's env": toolchain.env,
    }
    for table, values in tables.items():
        for name, value in values.items():
            yield table, name if table != "test.known_failures" else "", value
    for folders in recipe.build.prepend.values():
        yield "build.prepend", "", " ".join(folders)
    commands = {
        "build.before": recipe.build.before,
        "build.command": recipe.build.command,
        "test.pytest": recipe.test.pytest,
    }
    for table, words in commands.items():
        for before, word in pairwise(["", *words]):
            yield table, flag_of(before), word
    yield "test.requires", "", " ".join(recipe.test.requires)
    if recipe.smoke:
        yield from _in_code("smoke.py", recipe.smoke)
    for file in recipe.files.values():
        yield from _in_code("build.files", file)


def _in_code(table: str, file: Path) -> Iterator[tuple[str, str, str]]:
    code = file.read_text("utf-8", errors="replace")
    for name, value in _NAMED_LITERAL.findall(code):
        yield table, name, value
    # Word by word, since `token=name` is no credential in code.
    for word in set(re.split(r"""[\s"'=]+""", code)):
        yield table, "", word


def remember_toolchain(toolchain: Toolchain) -> None:
    """These may hold a login, which any command in the toolchain can print. Only their digest is written down."""
    for text in (*toolchain.setup, *toolchain.engine_args, *toolchain.constraints):
        remember(secrets_in(text))


def _remember_logins(recipe: Recipe) -> None:
    """Only a digest of these, or the address without its login, is ever written down."""
    texts = list(recipe.build.requires)
    for source in filter(None, (recipe.source, *recipe.source.extra, recipe.test.source)):
        texts.append(source.git or source.url or "")
    for text in texts:
        remember(secrets_in(text))
