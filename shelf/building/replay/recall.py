"""Turns a trail back into a cell."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shelf.building.plan.cell import Cell
from shelf.building.plan.key import differences, key_inputs, make_key
from shelf.building.publish.trail import SMOKE
from shelf.channels.trails import Facts, Trail
from shelf.config.recipe import Recipe
from shelf.config.settings import Settings
from shelf.config.toolchain import ANY_ARCH, Toolchain
from shelf.sources import folders
from shelf.sources.cache import SourceCache
from shelf.support.files import write_whole
from shelf.support.secrets import HIDDEN
from shelf.toolchains.environment import Environment
from shelf.toolchains.environments import Environments
from shelf.wheels.record import BuildRecord, SourceRecord
from shelf_index.errors import Refused
from shelf_index.notify import Notify

_OF_THIS_MACHINE = ("engine", "engine_args", "setup", "python")
_SAID_ELSEWHERE = ("image", "fingerprint", "interpreter", "source", "archive", "channel")


class CannotReplay(Refused):
    pass


@dataclass(frozen=True)
class Substitutes:
    """What the user gives in place of what the trail names."""

    source: Path | None = None
    image: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)  # the values that no trail holds


class _Recalled(Recipe):
    """Its `folder` says only which files a source folder leaves out."""

    kept_smoke: Path | None = None

    @property
    def smoke(self) -> Path | None:
        return self.kept_smoke


def recall_cell(
    settings: Settings,
    sources: SourceCache,
    trail: Trail,
    record: BuildRecord,
    given: Substitutes,
    folder: Path,
    notify: Notify,
) -> Cell:
    """The trail's files are written into `folder`."""
    facts = trail.facts
    try:
        recipe = _recipe(trail, given, settings.root, folder)
        toolchain = _toolchain(settings, facts, record, given.image)
    except (ValidationError, KeyError) as error:
        raise CannotReplay(f"this shelf cannot read its trail: {error}", f"Try shelf {record.shelf_version}") from None
    source = _source(sources, recipe, facts)
    own = replace(settings, file=settings.file.model_copy(update={"toolchain": {record.toolchain: toolchain}}))
    environment = Environments(own, notify).open(record.toolchain, record.arch, record.python)

    patches = recipe.source.patches or []
    further = [sources.pin(recipe, extra) for extra in recipe.source.extra]
    inputs = key_inputs(recipe, environment, [source, *further], patches, {})
    for line in _departures(facts, environment, inputs):
        notify(f"warning: {recipe.name}: {line}")
    return Cell(recipe.name, recipe, environment, source, patches, inputs, make_key(inputs))


def _recipe(trail: Trail, given: Substitutes, root: Path, folder: Path) -> Recipe:
    def written(name: str) -> Path:
        path = Path(os.path.normpath(folder / name))
        if not path.is_relative_to(folder):
            raise KeyError(name)
        write_whole(path, trail.files[name])
        return path

    data: dict[str, Any] = trail.facts.model_copy(deep=True).recipe
    for patch in data["source"]["patches"]:
        if "file" in patch:
            patch["file"] = str(written(patch["file"]))
    data["files"] = {name: written(kept) for name, kept in data["files"].items()}
    data["folder"] = Path(data["folder"])
    _place_source(data, trail.facts, given.source, root)
    _give_secrets(data["build"], given.env)
    data["test"] = {}  # no part of the payload, and its source may be out of reach
    return _Recalled(**data, kept_smoke=written(SMOKE) if SMOKE in trail.files else None)


def _place_source(data: dict[str, Any], facts: Facts, given: Path | None, root: Path) -> None:
    source = data["source"]
    if facts.source.kind == "git":
        source["git"] = str(given or source["git"])
    elif facts.source.kind != "path" and given:
        source.pop("sdist", None)
        source["url"] = given.as_uri()
    elif facts.source.kind == "path":
        old = Path(source["path"])
        places = [given] if given else _likely_places(old, Path(facts.root), root)
        new = next((place for place in places if place.exists()), None)
        if new is None:
            raise CannotReplay(f"its source, {places[-1]}, is gone", "Name a copy with --source")
        source["path"] = str(new)
        if data["folder"].is_relative_to(old):
            data["folder"] = new / data["folder"].relative_to(old)


def _likely_places(source: Path, old_root: Path, root: Path) -> list[Path]:
    if source.is_relative_to(old_root):
        return [root / source.relative_to(old_root), source]
    return [source]


def _give_secrets(build: dict[str, Any], given: Mapping[str, str]) -> None:
    """A trail comes from the store, so it never decides which of the user's variables a build sees."""
    wanted = [*build["secrets"], *(name for name, value in build["env"].items() if HIDDEN in value)]
    if missing := [name for name in wanted if name not in given]:
        raise CannotReplay(f"its build had the secret {missing[0]}", f"Export it, and pass --env {missing[0]}")
    build["env"] |= {name: given[name] for name in wanted}
    build["secrets"] = []


def _toolchain(settings: Settings, facts: Facts, record: BuildRecord, image: str | None) -> Toolchain:
    """As it was, but started as this project starts it."""
    recorded = {name: facts.toolchain[name] for name in ("builder", "env", "constraints")}
    image = image or facts.toolchain.get("image")
    if image and recorded["builder"] == "host":
        recorded["builder"] = "container"
    toolchain = Toolchain.model_validate({**recorded, "archs": [], "include": []})
    own = settings.toolchains.get(record.toolchain, Toolchain())
    changes = {name: getattr(own, name) for name in _OF_THIS_MACHINE}
    changes["python"] = list(
        dict.fromkeys(
            [facts.interpreter, *own.python, record.python]
            if image
            else [*own.python, facts.interpreter, record.python]
        )
    )
    return toolchain.model_copy(update={**changes, "image": {ANY_ARCH: image} if image else {}})


def _source(sources: SourceCache, recipe: Recipe, facts: Facts) -> SourceRecord:
    if facts.source.kind != "path":
        return facts.source
    path, pinned = Path(recipe.source.path or ""), sources.pin(recipe)
    if pinned.digest == facts.source.digest:
        return pinned
    if path.is_dir() and folders.content_digest(path, recipe.folder) == facts.content:
        return pinned
    commit = f"The project was at the commit {facts.project.commit[:12]}. " if facts.project else ""
    raise CannotReplay(f"{path} is no longer the source that was built", f"{commit}Name a copy of it with --source")


def _departures(facts: Facts, environment: Environment, inputs: Mapping[str, str]) -> list[str]:
    """How this build is known to differ from the recorded one."""
    builder, lines = environment.builder, []
    if builder.image_id != facts.image_id:
        here = environment.place if builder.image else "this host"
        then = f"{facts.toolchain['image']}@{facts.image_id[:12]}" if facts.image_id else "a host"
        lines.append(f"the image is not the recorded one: it was built in {then}, and this is {here}")

    def compared(inputs: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in inputs.items() if name.split()[0] not in (*_SAID_ELSEWHERE, "sibling")}

    return lines + differences(compared(facts.inputs), compared(inputs))
