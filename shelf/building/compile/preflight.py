"""Asks the toolchain, before a compile, for the packages, headers and libraries that a recipe names."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from shelf.building.compile.variables import FILES, Places, compile_command
from shelf.building.plan.cell import Cell
from shelf.config.placeholders import PACKAGE_PLACEHOLDER
from shelf.toolchains.base import Command, Mount
from shelf.toolchains.environment import Environment, ask
from shelf.toolchains.requirement_cache import with_overlay
from shelf_index.errors import UsageError


def has_preflight(cell: Cell) -> bool:
    build = cell.recipe.build
    return bool(build.headers or build.libraries or _packages(build.templates))


def preflight(cell: Cell, work: Mount, installed: Mount | None) -> Places:
    """Its answer lacks a {package:NAME} that only `prepend` names, and the toolchain does not have."""
    environment, build = cell.environment.for_compiling(), cell.recipe.build
    files, folders = environment.builder.where(work, FILES), {}
    if packages := _packages(build.templates):
        found = _ask(environment, environment.command(work=work), installed, {"packages": packages})["packages"]
        folders = {name: folder for name, folder in found.items() if folder}
    required = _packages([*build.env.values(), *build.config_settings.values(), *build.before, *build.command])
    lacking = [f"the package {name}" for name in required if name not in folders]
    if build.headers or build.libraries:
        torch, runtime = environment.facts.torch, environment.runtime
        roots = [*([runtime.root] if runtime else []), *([str(Path(torch.libraries).parent)] if torch else [])]
        spec = {"headers": build.headers, "libraries": build.libraries, "roots": [*roots, *folders.values()]}
        command = compile_command(cell, environment, work, 1, Places(files, dict.fromkeys(required, "") | folders))
        answer = _ask(environment, command, installed, spec)
        lacking += [f"the header {name}" for name in answer["headers"]]
        lacking += [f"the library {name}" for name in answer["libraries"]]
    if lacking:
        raise UsageError(
            f"recipe {cell.recipe.name} needs {', '.join(lacking)}, which toolchain {environment.toolchain} lacks",
            "Install that there, or name its folder under [build.prepend], as CPATH or LIBRARY_PATH",
        )
    return Places(files, folders)


def _packages(templates: list[str]) -> list[str]:
    return sorted({name for text in templates for name in PACKAGE_PLACEHOLDER.findall(text)})


def _ask(environment: Environment, command: Command, installed: Mount | None, spec: dict[str, Any]) -> Any:
    command = replace(command, argv=[*environment.script("preflight"), json.dumps(spec)])
    return ask(environment.builder, with_overlay(command, environment, installed))
