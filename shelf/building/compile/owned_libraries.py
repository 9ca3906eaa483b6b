"""A library of another package stays that package's. A grafted copy would be a second one, with a state of its own."""

import posixpath
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from shelf.support.programs import last_line, run_program
from shelf.toolchains.base import Command, Mount
from shelf.toolchains.environment import Environment, ask
from shelf.toolchains.requirements import applying
from shelf.wheels.debug import extract, replace_members
from shelf.wheels.libraries import installed_path
from shelf.wheels.relink import with_patchelf
from shelf.wheels.report import WheelReport
from shelf_index.errors import Refused


def owned_libraries(
    environment: Environment, command: Command, work: Mount, report: WheelReport, outside: Collection[str]
) -> dict[str, str]:
    """For each such soname, its folder in site-packages. A package that serves only the build does not count."""
    needers = [binary.path for binary in report.binaries if not set(binary.needed).isdisjoint(outside)]
    folder = work.path / "needers"
    folder.mkdir()
    files = [
        environment.builder.where(work, folder.name, each.path.name) for each in extract(report.path, needers, folder)
    ]
    found = ask(environment.builder, replace(command, argv=[*environment.script("owners"), *files]))

    required = {canonicalize_name(each.name) for each in applying(environment.facts, report.requires_dist)}
    in_the_image = tuple(f"{folder}/" for folder in environment.facts.package_folders)
    owned = {}
    for soname, owner in found.items():
        project = canonicalize_name(owner["project"])
        is_images = owner["is_linked"] and owner["path"].startswith(in_the_image)
        if project != canonicalize_name(report.name) and (project in required or is_images):
            owned[soname] = owner["folder"]
    return owned


def lead_to_owners(report: WheelReport, owned: Mapping[str, str], folder: Path) -> Path:
    """Gives the wheel with a search path from each binary to those libraries."""
    paths = {}
    for binary in report.binaries:
        origin = posixpath.dirname(installed_path(binary.path)) or "."
        folders = sorted({owned[soname] for soname in binary.needed if soname in owned})
        paths[binary.path] = [f"$ORIGIN/{_way(origin, folder)}" for folder in folders]
    folder.mkdir()
    patched = {}
    for each in extract(report.path, [member for member in paths if paths[member]], folder):
        done = run_program(
            ["patchelf", "--add-rpath", ":".join(paths[each.member]), str(each.path)], env=with_patchelf()
        )
        if done.returncode:
            hint = f"Link it with -Wl,-rpath,'{':'.join(paths[each.member])}'"
            raise Refused(f"patchelf could not change {each.member}: {last_line(done.stderr)}", hint)
        patched[each.member] = each.path
    replace_members(report.path, patched, folder / report.filename)
    return folder / report.filename


def _way(origin: str, folder: str) -> str:
    """Both start in site-packages, and either may climb out of it to the environment's top."""
    packages = "/env/lib/python/site-packages"
    return posixpath.relpath(f"{packages}/{folder}", f"{packages}/{origin}")
