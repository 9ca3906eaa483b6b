"""What a build requires: what its recipe and its pyproject.toml list, and what its back end asks for."""

import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from shelf.building.compile.preflight import preflight
from shelf.building.compile.variables import compile_command, fill_each
from shelf.building.plan.cell import Cell
from shelf.config.toml_file import read_toml
from shelf.support.cache import Kind
from shelf.support.files import write_whole
from shelf.support.hashing import digest_of
from shelf.support.units import parse_duration
from shelf.toolchains.base import Mount
from shelf.toolchains.environment import ask
from shelf.toolchains.log import BuildLog
from shelf.toolchains.requirement_cache import with_overlay
from shelf.toolchains.requirements import unmet
from shelf_index.errors import Refused, UsageError

logger = logging.getLogger(__name__)

_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"


@dataclass(frozen=True)
class BuildSystem:
    requires: list[str]
    backend: str
    path: list[str]

    @property
    def is_setuptools(self) -> bool:
        return self.backend.startswith("setuptools.")


def listed_requirements(cell: Cell, project: Path) -> list[str]:
    build, facts = cell.recipe.build, cell.environment.facts
    if build.command:
        return list(build.requires)
    if not any((project / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise Refused(
            f"the source has no pyproject.toml or setup.py in {cell.recipe.source.subdirectory}",
            "Set `subdirectory` under [source] to the project's folder",
        )
    system = _build_system(project)
    requirements = [*build.requires, *(system.requires if build.declared_requires else ())]
    if system.is_setuptools:
        # Before 70.1, setuptools makes wheels with the help of another package.
        is_old = "setuptools" in facts.distributions and unmet(facts, ["setuptools>=70.1"])
        requirements += ["setuptools", *(["wheel"] if is_old else [])]
    return requirements


def remembered_requirements(cell: Cell, project: Path) -> list[str] | None:
    """What the back end asks for, if that is known without running it."""
    if cell.recipe.build.command or not cell.recipe.build.declared_requires:
        return []
    # setuptools would run the whole of setup.py, in which some projects compile, to find this one keyword.
    scripts = [project / name for name in ("setup.py", "setup.cfg") if (project / name).is_file()]
    if _build_system(project).is_setuptools and not any(b"setup_requires" in each.read_bytes() for each in scripts):
        return []
    file = _answer_file(cell)
    return list(json.loads(file.read_text())) if file.exists() else None


def ask_backend(cell: Cell, tree: Path, project: Path, packages: Mount | None, log: BuildLog) -> list[str]:
    """It may write into the source. A back end that fails here is left to fail in the build, which says more."""
    environment, build, system = cell.environment.for_compiling(), cell.recipe.build, _build_system(project)
    work = Mount("work", tree, writable=True)
    places = preflight(cell, work, packages)
    settings = fill_each(build.config_settings, cell, 1, places)
    spec = json.dumps({"backend": system.backend, "path": system.path, "settings": settings})
    command = replace(
        compile_command(cell, environment, work, 1, places),
        argv=[*environment.script("backend"), spec],
        cwd=environment.builder.where(work, project.relative_to(tree)),
        timeout=parse_duration(build.timeout or "0") or None,
    )
    try:
        answer = ask(environment.builder, with_overlay(command, environment, packages), log.watch.stop)
        requirements = [str(Requirement(line)) for line in answer]
    except (Refused, InvalidRequirement, TypeError) as error:
        log.write(f"shelf: the back end did not say what it requires: {error}")
        return []
    write_whole(_answer_file(cell), json.dumps(requirements))
    return requirements


def _answer_file(cell: Cell) -> Path:
    """Back ends ask for the tools that they do not find."""
    facts = cell.environment.facts
    name = digest_of([cell.key, facts.python, sorted(facts.programs), facts.distributions])[:24]
    return cell.environment.cache.folder(Kind.REQUIREMENTS) / f"asked-{name}.json"


def _build_system(project: Path) -> BuildSystem:
    pyproject = project / "pyproject.toml"
    try:
        table = read_toml(pyproject).get("build-system", {}) if pyproject.exists() else {}
        requires = [str(Requirement(line)) for line in table.get("requires", ())]
        return BuildSystem(
            requires, str(table.get("build-backend", _LEGACY_BACKEND)), list(table.get("backend-path", ()))
        )
    except (UsageError, InvalidRequirement, TypeError, AttributeError) as error:
        raise Refused(f"the source's pyproject.toml is not valid: {error}", "Mend it with a patch") from None
