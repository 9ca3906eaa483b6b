"""A build record as flat facts. Every input and every field is told, also those that this module has never heard of."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from shelf_index.accounts.wording import Value
from shelf_index.stores.base import sha256_of

Facts = dict[str, Value]
Groups = dict[str, Facts]  # a group that is absent was not recorded; a fact that is absent from its group is unset

INPUTS = "inputs"
PARTS = "input_parts"
HIDDEN = "(hidden)"  # what a record has in place of a secret

# What says when and where it was built, or is told under another name.
_LEFT_OUT_FIELDS = (
    *("format", "key", "built_at", "host", "usage", "source", "upstream_version"),
    *("torch", "torch_cxx11_abi", "gpu_runtime"),
)
_LEFT_OUT_INPUTS = ("source", "archive", "recipe", "arch", "python", "image", "torch", "rocm", "cuda")
_FIELDS_AMONG_INPUTS = ("options", "env", "config_settings", "compiler")
_TABLES = {"env": "env", "setting": "config_settings", "prepend": "prepend"}
_LONGEST_VALUE = 4000


class _Shape(msgspec.Struct):
    """All that is taken for granted of a record."""

    source: dict[str, Any] = {}
    inputs: dict[str, str] = {}
    input_parts: dict[str, dict[str, str]] | None = None
    patch_outcomes: dict[str, str] = {}
    built_at: str = ""
    host: str = ""


def checked_record(data: Any) -> dict[str, Any]:
    """Else a ValueError: one damaged record must not stop a channel's pages."""
    try:
        msgspec.convert(data, _Shape)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error
    return dict(data)


def recorded_facts(record: Mapping[str, Any]) -> Groups:
    groups: Groups = {"source": _source(record.get("source") or {})}
    if record.get(PARTS) is not None:
        groups[PARTS] = _parts(record[PARTS])
    groups[INPUTS] = _inputs(record.get(INPUTS) or {})
    for field, value in record.items():
        if field in _FIELDS_AMONG_INPUTS:  # the field has its placeholders filled
            groups[INPUTS] |= _flat(field, value)
        elif field == "python":
            groups[field] = _flat("built with", value)
        elif field == "patch_outcomes":
            groups[field] = _flat(field, {name: fate for name, fate in value.items() if fate != "applied"})
        elif field not in (*_LEFT_OUT_FIELDS, INPUTS, PARTS):
            groups[field] = _flat(field, value)
    return groups


def without_wholes(names: Mapping[str, object]) -> list[str]:
    """An input that is only a digest says nothing beside its parts: `patch`, beside `patch (fix.patch)`."""
    wholes = {name.partition(" (")[0] for name in names if " (" in name}
    return [name for name in names if name not in wholes]


def _source(source: Mapping[str, Any]) -> Facts:
    facts = _flat("source.location", source.get("location")) | _flat("source.rev", source.get("rev"))
    return facts | _flat("commit" if source.get("kind") == "git" else "source", source.get("digest"))


def _parts(parts: Mapping[str, Mapping[str, str]]) -> Facts:
    facts: Facts = {}
    for whole, its_parts in parts.items():
        for part, value in its_parts.items():
            facts |= _flat(f"{whole} ({part})", value)
    return facts


def _inputs(inputs: Mapping[str, str]) -> Facts:
    facts: Facts = {}
    for name, value in inputs.items():
        table, _, variable = name.partition(" ")
        if table in _TABLES and variable:
            # Set and empty is not the same as unset, so that keeps its quotes.
            facts |= _flat(f"{_TABLES[table]}.{variable}", value.removeprefix('"').removesuffix('"') or value)
        elif name not in _LEFT_OUT_INPUTS:
            facts |= _flat(name, value)
    return facts


def _flat(name: str, value: Any) -> Facts:
    if isinstance(value, dict):
        facts: Facts = {}
        for key, item in value.items():
            facts |= _flat(f"{name}.{key}", item)
        return facts
    if value is None or value is False or value in ("", []):
        return {}
    text = _as_text(value)
    if "\n" in text or len(text) > _LONGEST_VALUE:
        text = f"a text with the SHA-256 {sha256_of([text.encode(errors='replace')])}"
    return {name: text}


def _as_text(value: Any) -> str:
    if value is True:
        return "yes"
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
