"""A Rust project's crates: fetched before the compile, locked from one build to the next, and kept in the cache."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import BaseModel

from shelf.building.plan.cell import Cell
from shelf.config.toml_file import read_toml
from shelf.support.cache import Kind
from shelf.support.files import filling, read_text
from shelf.support.hashing import digest_of, file_digest
from shelf.toolchains.base import Command, Mount
from shelf.toolchains.cargo import Cargo
from shelf.toolchains.environment import Environment
from shelf.toolchains.process import Watch
from shelf.toolchains.requirement_cache import Lock
from shelf_index.errors import Refused, UsageError

_ANSWER = "answer.json"


class _Answer(BaseModel):
    locks: dict[str, str]  # the text of each Cargo.lock, by its path from the project
    settings: dict[str, Any]  # for cargo, which lead it to the copies


@dataclass(frozen=True)
class Crates:
    folder: Path  # in the cache
    locks: Mapping[str, str]
    settings: Mapping[str, Any]

    def write_locks(self, project: Path) -> None:
        for name, text in self.locks.items():
            lock = project / name
            if not lock.exists() or read_text(lock) != text:
                lock.write_text(text, "utf-8")


def fetch_crates(cell: Cell, tree: Path, top: Path, project: Path, lock: Lock, watch: Watch) -> Crates | None:
    """Also writes the lock files into the source, whose top is `top`."""
    manifests = _manifests(cell, project)
    if not manifests:
        return None
    described = [cell.environment.place, str(project.relative_to(top)), manifests, _cargo_files(top)]
    folder = _folder(cell.environment, [described, lock.upgrade or lock.files])
    if not folder.is_dir():
        folder.unlink(missing_ok=True)  # a link whose folder was cleaned away
        with filling(folder) as partial:
            answer = _fetch(Cargo(cell.environment, tree, project, watch), manifests, project, lock.files, partial)
            (partial / _ANSWER).write_text(answer.model_dump_json(), "utf-8")
        with suppress(FileExistsError):  # the next build is locked to these
            _folder(cell.environment, [described, answer.locks]).symlink_to(folder.name)
    answer = _Answer.model_validate_json((folder / _ANSWER).read_bytes())
    crates = Crates(folder.resolve(), answer.locks, answer.settings)
    crates.write_locks(project)
    return crates


def with_crates(command: Command, environment: Environment, work: Mount, crates: Crates | None) -> Command:
    """cargo reads settings in each folder above a project, and those come before the user's own."""
    if crates is None or "source" not in crates.settings:
        return command
    copies = Mount("crates", crates.folder / "crates")
    sources = {**crates.settings["source"], "vendored-sources": {"directory": environment.builder.where(copies)}}
    (work.path / ".cargo").mkdir(exist_ok=True)
    (work.path / ".cargo/config.toml").write_text(tomli_w.dumps({**crates.settings, "source": sources}), "utf-8")
    if not environment.builder.builds_in_place:
        command = command.adding(Mount("/.cargo", work.path / ".cargo"))
    return command.adding(copies)


def _manifests(cell: Cell, project: Path) -> list[str]:
    build, has_cargo = cell.recipe.build, "cargo" in cell.environment.facts.programs
    if build.crates is None:
        usual = _usual_manifest(project) if has_cargo and not build.network else ""
        return [usual] if usual and (project / usual).is_file() else []
    for manifest in build.crates:
        if not (project / manifest).is_file():
            raise UsageError(
                f"the source has no {manifest}", "Check `crates` under [build]; its paths start in the project"
            )
    if build.crates and not has_cargo:
        place = f"toolchain {cell.environment.toolchain}"
        raise UsageError(f"recipe {cell.recipe.name} has `crates`, and {place} lacks cargo", "Install Rust there")
    return build.crates


def _usual_manifest(project: Path) -> str:
    pyproject = project / "pyproject.toml"
    settings = read_toml(pyproject) if pyproject.is_file() else {}
    return str(settings.get("tool", {}).get("maturin", {}).get("manifest-path", "Cargo.toml"))


def _cargo_files(top: Path) -> dict[str, str]:
    """The digest of each file that has a say in what cargo chooses."""
    digests = {}
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        for name in files:
            path = Path(folder, name)
            if (name in ("Cargo.toml", "Cargo.lock") or path.parent.name == ".cargo") and path.is_file():
                digests[str(path.relative_to(top))] = file_digest(path)
    return digests


def _folder(environment: Environment, question: object) -> Path:
    return environment.cache.folder(Kind.REQUIREMENTS) / f"crates-{digest_of(question)[:24]}"


def _fetch(cargo: Cargo, manifests: Sequence[str], project: Path, earlier: Mapping[str, str], into: Path) -> _Answer:
    """The source's own lock holds if it is whole. Else the last build's does, as far as the manifests let it."""
    files = {os.path.relpath(file, project): file for file in map(cargo.lock_file_of, manifests)}
    settings = None
    if any(file.exists() for file in files.values()) and earlier.keys() & files.keys():
        with suppress(Refused):
            settings = cargo.vendor(manifests, into, is_locked=True)
    if settings is None:
        settings = _vendor_from(cargo, manifests, files, earlier, into)
    return _Answer(locks={name: read_text(file) for name, file in files.items()}, settings=settings)


def _vendor_from(
    cargo: Cargo, manifests: Sequence[str], files: Mapping[str, Path], earlier: Mapping[str, str], into: Path
) -> dict[str, Any]:
    known = earlier.keys() & files.keys()
    for name in known:
        files[name].write_text(earlier[name], "utf-8")
    try:
        return cargo.vendor(manifests, into, is_locked=False)
    except Refused as error:
        if not known:
            raise
        hint = "They are locked to those of the last build. Pass --upgrade-requirements to take newer ones"
        raise Refused(error.message, hint) from None
