"""Reads TOML into a model. Every error names the file and the key's path."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from shelf.support.files import read_text
from shelf_index.errors import UsageError, did_you_mean

MAX_BYTES = 1 << 20
MAX_DEPTH = 32  # of brackets, and of the parts of a key
_MOST_PROBLEMS = 50
# Strings and comments are matched only to step over them. None needs its end, so the scan never goes back.
_TOKEN = re.compile(
    r"""
      "{3} (?: [^"\\]++ | \\. | "(?!"") )*+ "{0,5}
    | '{3} (?: [^']++ | '(?!'') )*+ '{0,5}
    | " (?: [^"\\\n]++ | \\. )*+ "?
    | ' [^'\n]*+ '?
    | \# [^\n]*+
    | [][{}.,=\n]
    """,
    re.VERBOSE | re.DOTALL,
)

Model = TypeVar("Model", bound=BaseModel)

_EXPECTED = {
    "string_type": "text in quotes",
    "bool_type": "true or false, without quotes",
    "int_type": "a whole number, without quotes",
    "list_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
}


def read_toml(path: Path) -> dict[str, Any]:
    text = _read_text(path)
    _check_depth(path, text)
    try:
        # Floats stay as they were typed: a bare 3.10 must not become 3.1.
        return tomllib.loads(text, parse_float=str)
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}", 'Text needs straight quotes: key = "value"') from None


def read_model(path: Path, model: type[Model]) -> Model:
    data = read_toml(path)
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = (_describe(path, model, problem) for problem in error.errors()[:_MOST_PROBLEMS])
        raise UsageError("\n".join(dict.fromkeys(problems))) from None


def masked(text: str) -> str:
    """The same text with each string as x's and each comment as #'s, so that only TOML's own marks are left."""

    def hide(token: re.Match[str]) -> str:
        if token[0][0] in "\"'":
            return "x" * len(token[0])
        return token[0][0] * len(token[0])

    return _TOKEN.sub(hide, text)


def _read_text(path: Path) -> str:
    try:
        return read_text(path, MAX_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}", "Check the path and its permissions") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text: {error}", "Save the file as UTF-8") from None


def _check_depth(path: Path, text: str) -> None:
    """Before parsing, since tomllib's time and memory grow with the square of a key's parts."""
    brackets = 0
    parts = 1
    for token in _TOKEN.finditer(text):
        mark = text[token.start()]
        if mark == ".":
            parts += 1
        elif mark in "[{":
            brackets += 1
        elif mark in "]}":
            brackets -= 1
        elif mark in ",=\n":
            parts = 1
        if max(brackets, parts) > MAX_DEPTH:
            line = text.count("\n", 0, token.start()) + 1
            raise UsageError(
                f"{path}: line {line} is over the limit of {MAX_DEPTH} nested brackets, or parts of a dotted key",
                "Look there for a missing bracket or quote",
            )


def _describe(path: Path, model: type[BaseModel], problem: ErrorDetails) -> str:
    keys = [part for part in problem["loc"] if isinstance(part, str) and part != "[key]"]
    kind = problem["type"]
    if kind == "extra_forbidden":
        cause = f"unknown key. {_suggest(model, keys)}"
    elif kind == "missing":
        cause = "this key is required"
    elif kind == "literal_error":
        choices = re.findall(r"'([^']+)'", problem["ctx"]["expected"])
        cause = f"unknown value {problem['input']!r}. {did_you_mean(str(problem['input']), choices)}"
    elif kind in _EXPECTED:
        cause = f"expected {_EXPECTED[kind]}, found {problem['input']!r:.60}"
    else:
        cause = problem["msg"].removeprefix("Value error, ")
    return f"{path}: {'.'.join(keys)}: {cause}"


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _suggest(root: type[BaseModel], keys: Sequence[str]) -> str:
    model = root
    for key in keys[:-1]:
        if field := model.model_fields.get(key):
            model = next(_models_in(field.annotation), model)
    if keys[-1] in root.model_fields:
        return "It belongs at the top of the file, above the first [table]"
    for name, field in root.model_fields.items():
        if isinstance(field.annotation, type) and keys[-1] in getattr(field.annotation, "model_fields", ()):
            return f"It belongs under [{name}]"
    return did_you_mean(keys[-1], model.model_fields)
