"""Copies outside libraries into a new wheel while its tree is still there, since some lie nowhere else."""

import glob
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from shelf.building.compile.owned_libraries import lead_to_owners, owned_libraries
from shelf.building.results import BuildFailed
from shelf.toolchains.base import Command, Mount
from shelf.toolchains.entrances import Entrance, inside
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
    secrets: Collection[str],
) -> tuple[Path, tuple[str, ...]]:
    """Gives the wheel, and the libraries that are left to the image. auditwheel runs where `build` did."""
    report, torch = scan_wheel(wheel, archs=()), environment.facts.torch
    outside = outside_libraries(report, excluded)
    spared = [*(torch.loads if torch else ()), *_only_for_dropped(report, drop, outside)]
    if set(outside).issubset(spared) and not drop:
        return wheel, (*excluded, *outside)

    command, owned = _with_libraries(environment, build, work), {}
    if not set(outside).issubset(spared):
        owned = owned_libraries(environment, command, work, report, set(outside) - set(spared))
    if not set(outside).issubset([*spared, *owned]):
        left = [*excluded, *map(glob.escape, [*spared, *owned])]
        wheel = _graft(environment, command, work, report, left, watch, secrets)
    if owned:
        wheel = lead_to_owners(scan_wheel(wheel, archs=()), owned, work.path / "led")
    if drop:
        wheel = rewrite_wheel(wheel, work.path / "dropped", drop=drop, python=environment.facts.python).path
    # What is still outside belongs to torch, to the GPU runtime or to another package.
    return wheel, (*excluded, *outside_libraries(scan_wheel(wheel, archs=()), excluded))


def _only_for_dropped(report: WheelReport, drop: Sequence[str], outside: Sequence[str]) -> set[str]:
    with Archive(report.path) as archive:
        dropped = dropped_members(archive, DistInfo(archive).folder, drop)
    unwanted = set(outside)
    for binary in report.binaries:
        if binary.path not in dropped:
            unwanted -= set(binary.needed)
    return unwanted


def _with_libraries(environment: Environment, build: Command, work: Mount) -> Command:
    torch, runtime, where = environment.facts.torch, environment.runtime, environment.builder.where
    tools = toolbox(environment.cache)
    libraries = [*([torch.libraries] if torch else []), *([f"{runtime.root}/lib"] if runtime else [])]
    command = build.adding(tools, prepend={"PATH": [where(tools, "bin")], "LD_LIBRARY_PATH": libraries})
    return replace(command, cwd=where(work))


def _graft(
    environment: Environment,
    command: Command,
    work: Mount,
    report: WheelReport,
    excluded: list[str],
    watch: Watch,
    secrets: Collection[str],
) -> Path:
    where, tools = environment.builder.where, toolbox(environment.cache)
    again: list[list[str]] = []

    def run(arguments: list[str]) -> None:
        argv = [*environment.builder.tool(environment.facts.executable, tools, "auditwheel"), *arguments]
        again.append(argv)
        lines: list[str] = []
        if environment.builder.run(replace(command, argv=argv), watch.also(lines.append)).status:
            raise Refused("\n".join(lines[-3:]))

    def translate(path: Path) -> str:
        return where(work, path.relative_to(work.path))

    try:
        return graft(report, work.path / "grafted", excluded, run, translate)
    except Refused as error:
        shell = inside(environment, replace(command, argv=()), secrets, True)
        entrance = Entrance(again=again, inside=shell, note=f"The wheel is {translate(report.path)}")
        raise BuildFailed(error.message, error.hint, staging=lambda _: entrance) from None
