"""Merges a recipe's layers: tables merge key by key, and anything else is replaced by the higher layer."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from shelf.config.recipe import SOURCE_KINDS, Layer
from shelf_index.errors import UsageError

Data = dict[str, Any]
_COMMANDS = ("build.before", "build.command")


def layer_data(layer: Layer, folder: Path) -> Data:
    """What the layer sets, with its paths taken from `folder`."""
    data = layer.model_dump(exclude_unset=True, include=set(Layer.model_fields))
    _make_absolute(data.get("source", {}), folder)
    _make_absolute(data.get("test", {}).get("source", {}), folder)
    if names := layer.build.file_names:
        data["files"] = {name: _absolute(folder, f"./{name}") for name in names}
    return data


def stack(lower: Data, upper: Data) -> Data:
    merged = _merge(lower, upper, unite_lists=False)
    if "source" in upper:
        merged["source"] = _stack_sources(lower.get("source", {}), upper["source"])
    if "source" in upper.get("test", {}):
        merged["test"]["source"] = _stack_sources(lower.get("test", {}).get("source", {}), upper["test"]["source"])
    if "build" in upper:
        merged["build"].update(_stack_variables(lower.get("build", {}), upper["build"]))
    return merged


def combine_options(options: Iterable[Data]) -> Data:
    combined: Data = {}
    for option in options:
        _refuse_disagreement({**combined, "test": {}}, option, ())  # suites with different time limits combine
        combined = _merge(combined, option, unite_lists=True)
    return combined


def _refuse_disagreement(one: Data, other: Data, place: tuple[str, ...]) -> None:
    for key in one.keys() & other.keys():
        name = ".".join((*place, key))
        is_united = isinstance(one[key], list) and name not in _COMMANDS
        if isinstance(one[key], dict):
            _refuse_disagreement(one[key], other[key], (*place, key))
        elif one[key] != other[key] and not is_united:
            raise UsageError(
                f"two options disagree: one sets {name} to {one[key]!r}, and another to {other[key]!r}",
                "Turn one off, also in `options` under [recipe.NAME] in shelf.toml",
            )


def _stack_sources(below: Data, above: Data) -> Data:
    kept = dict(below)
    if any(above.get(kind) for kind in SOURCE_KINDS):
        # A fork is usually wanted at the same pin; a digest is never right for another file.
        for key in (*SOURCE_KINDS, "sha256"):
            kept.pop(key, None)
        if not above.get("git"):
            kept.pop("rev", None)
    source = kept | above
    if "extra_patches" in above:
        source["extra_patches"] = below.get("extra_patches", []) + above["extra_patches"]
    return source


def _stack_variables(below: Data, above: Data) -> Data:
    env = dict(below.get("env", {}))
    prepend = dict(below.get("prepend", {}))
    for name in above.get("unset", ()):
        env.pop(name, None)
        prepend.pop(name, None)
    env.update(above.get("env", {}))
    prepend.update(above.get("prepend", {}))
    unset = set(below.get("unset", ())) | set(above.get("unset", ()))
    return {"env": env, "prepend": prepend, "unset": sorted(unset - env.keys())}


def _merge(lower: Data, upper: Data, *, unite_lists: bool) -> Data:
    merged = dict(lower)
    for key, value in upper.items():
        if isinstance(value, dict):
            merged[key] = _merge(lower.get(key, {}), value, unite_lists=unite_lists)
        elif unite_lists and isinstance(value, list):
            known = lower.get(key, [])
            merged[key] = known + [item for item in value if item not in known]
        else:
            merged[key] = value
    return merged


def _make_absolute(source: Data, folder: Path) -> None:
    if source.get("path"):
        source["path"] = _absolute(folder, source["path"])
    if source.get("git") and ":" not in source["git"]:
        source["git"] = _absolute(folder, source["git"])
    for key in ("patches", "extra_patches"):
        for patch in source.get(key) or ():
            if patch.get("file"):
                patch["file"] = _absolute(folder, patch["file"])


def _absolute(folder: Path, path: str) -> str:
    return os.path.normpath(folder / Path(path).expanduser())
