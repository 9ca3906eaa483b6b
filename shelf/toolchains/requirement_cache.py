"""What a toolchain lacks for a build or a test, kept in the cache, so that a builder with no network has it too."""

import json
import logging
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from shelf.inside.compiling.files import FILE_TIME
from shelf.support.cache import Kind
from shelf.support.files import filling, write_whole
from shelf.support.hashing import digest_of
from shelf.toolchains.base import Command, Mount
from shelf.toolchains.environment import Environment
from shelf.toolchains.pip import Pip
from shelf.toolchains.process import Watch
from shelf.toolchains.requirements import Choice, Needs, download
from shelf_index.errors import Refused
from shelf_index.wheel_names import split_wheel_name

logger = logging.getLogger(__name__)

_FILLING: dict[Path, threading.Lock] = {}  # cells that start together want the same packages


@dataclass(frozen=True)
class Overlay:
    """Installed packages, to put in front of the toolchain's own."""

    mount: Mount
    pins: Mapping[str, str]  # by project: name==version, or name @ URL


@dataclass(frozen=True)
class Lock:
    pins: Mapping[str, str]  # of an earlier build. They hold as far as the requirements let them
    upgrade: str = ""  # the index is asked again, once for each such id
    is_binding: bool = True  # not so the pins of another Python
    files: Mapping[str, str] = field(default_factory=dict)  # that build's lock files, as its record has them


def overlay(environment: Environment, needs: Needs, lock: Lock, watch: Watch) -> Overlay | None:
    if not needs.wanted:
        return None
    pins = _remembered_pins(environment, needs, lock, watch)

    def install(folder: Path) -> None:
        with environment.scratch() as work:
            pip = Pip(environment, work, watch, needs.wanted)
            if pins:
                pip.run("install", "--target", pip.mount("out", folder, writable=True), "--no-deps", *pins.values())
        for path in folder.rglob("*"):
            if path.suffix != ".py" and not path.is_symlink():  # bytecode is held to its source's time
                os.utime(path, (FILE_TIME, FILE_TIME))

    folder = _cached(_path(environment, ["installed", pins]), install)
    return Overlay(Mount("requirements", folder), pins)


def with_overlay(command: Command, environment: Environment, packages: Mount | None) -> Command:
    if packages is None:
        return command
    where = environment.builder.where
    return command.adding(packages, prepend={"PYTHONPATH": [where(packages)], "PATH": [where(packages, "bin")]})


def cached_wheels(
    environment: Environment, requirements: Iterable[str], local: Sequence[Path], watch: Watch
) -> list[Path]:
    """The wheels that the toolchain lacks for these requirements and for those of the local wheels."""
    requirements = list(requirements)
    needs = Needs(environment, requirements, local=local)
    if not needs.wanted:
        return []

    def fetch(folder: Path) -> None:
        download(environment, requirements, (), folder, watch, local=local)

    # Without the local wheels' names, so that `shelf fetch` can fill it before they are built.
    wheels = sorted(_cached(_path(environment, ["wheels", needs.wanted]), fetch).glob("*.whl"))
    return [wheel for wheel in wheels if canonicalize_name(split_wheel_name(wheel.name).project) not in needs.supplied]


def _remembered_pins(environment: Environment, needs: Needs, lock: Lock, watch: Watch) -> dict[str, str]:
    file = _pins_file(environment, needs, lock)
    with _FILLING.setdefault(file, threading.Lock()):
        if not file.exists():
            pins = {choice.name: choice.pin for choice in _resolve(environment, needs, lock, watch)}
            write_whole(
                _pins_file(environment, needs, Lock(pins)), json.dumps(pins)
            )  # the next build is locked to these
            write_whole(file, json.dumps(pins))
        return dict(json.loads(file.read_text()))


def _resolve(environment: Environment, needs: Needs, lock: Lock, watch: Watch) -> list[Choice]:
    with environment.scratch() as work:
        pip = Pip(environment, work, watch, needs.wanted)
        kept = needs.allowed(lock.pins)
        if kept:
            try:
                return needs.resolve(pip, kept)
            except Refused as error:
                if lock.is_binding:
                    hint = "They are locked to those of the last build. Pass --upgrade-requirements to take newer ones"
                    raise Refused(error.message, hint) from None
        return needs.resolve(pip)


def _pins_file(environment: Environment, needs: Needs, lock: Lock) -> Path:
    return _path(environment, ["pins", needs.wanted, needs.supplied, lock.upgrade or lock.pins]).with_suffix(".json")


def _path(environment: Environment, asked: object) -> Path:
    facts = environment.facts
    toolchain = [
        facts.executable,
        facts.abi,
        facts.glibc,
        facts.distributions,
        environment.builder.toolchain.constraints,
    ]
    return environment.cache.folder(Kind.REQUIREMENTS) / digest_of([toolchain, asked])[:24]


def _cached(folder: Path, fill: Callable[[Path], None]) -> Path:
    with _FILLING.setdefault(folder, threading.Lock()):
        if folder.is_dir():
            logger.debug("cache hit for requirements: %s", folder)
        else:
            logger.debug("cache miss for requirements: there is no %s", folder)
            with filling(folder) as partial:
                fill(partial)
    return folder
