"""Copies outside libraries into a new wheel while its tree is still there, since some lie nowhere else."""

import glob
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shelf.toolchains.base import Command, Mount
from shelf.toolchains.environment import Environment
from shelf.toolchains.process import Watch
from shelf.toolchains.toolbox import toolbox
from shelf.wheels.archive import Archive
from shelf.wheels.dist_info import DistInfo
from shelf.wheels.drop import dropped_members
from shelf.wheels.graft import graft
from shelf.wheels.libraries import outside_libraries
from shelf.wheels.report import WheelReport
from shelf.wheels.rewrite import rewrite_wheel
from shelf.wheels.scan import scan_wheel
from shelf_index.errors import Refused


def with_grafts(
    environment: Environment,
    build: Command,
    work: Mount,
    wheel: Path,
    excluded: Sequence[str],
    drop: Sequence[str],
    watch: Watch,
) -> tuple[Path, tuple[str, ...]]:
    """Gives the wheel, and the libraries that are left to the image. auditwheel runs where `build` did."""
    report, torch = scan_wheel(wheel, archs=()), environment.facts.torch
    outside = outside_libraries(report, excluded)
    spared = [*(torch.loads if torch else ()), *_only_for_dropped(report, drop, outside)]
    is_grafted = not set(outside).issubset(spared)
    if is_grafted:
        wheel = _graft(environment, build, work, report, [*excluded, *map(glob.escape, spared)], watch)
    if drop:
        wheel = rewrite_wheel(wheel, work.path / "dropped", drop=drop, python=environment.facts.python).path
    if is_grafted or drop:
        # What auditwheel left out is torch's, or lies in the folders of torch or of the GPU runtime.
        outside = outside_libraries(scan_wheel(wheel, archs=()), excluded)
    return wheel, (*excluded, *outside)


def _only_for_dropped(report: WheelReport, drop: Sequence[str], outside: Sequence[str]) -> set[str]:
    with Archive(report.path) as archive:
        dropped = dropped_members(archive, DistInfo(archive).folder, drop)
    unwanted = set(outside)
    for binary in report.binaries:
        if binary.path not in dropped:
            unwanted -= set(binary.needed)
    return unwanted


def _graft(
    environment: Environment, build: Command, work: Mount, report: WheelReport, excluded: list[str], watch: Watch
) -> Path:
    torch, runtime = environment.facts.torch, environment.runtime
    where, tools = environment.builder.where, toolbox(environment.cache)
    libraries = [*([torch.libraries] if torch else []), *([f"{runtime.root}/lib"] if runtime else [])]
    command = build.adding(tools, prepend={"PATH": [where(tools, "bin")], "LD_LIBRARY_PATH": libraries})

    def run(arguments: list[str]) -> None:
        argv = [*environment.builder.tool(environment.facts.executable, tools, "auditwheel"), *arguments]
        lines: list[str] = []
        if environment.builder.run(replace(command, argv=argv, cwd=where(work)), watch.also(lines.append)).status:
            raise Refused("\n".join(lines[-3:]))

    def translate(path: Path) -> str:
        return where(work, path.relative_to(work.path))

    return graft(report, work.path / "grafted", excluded, run, translate)
