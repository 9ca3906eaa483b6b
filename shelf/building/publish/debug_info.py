"""Moves debug information out of a wheel, with the toolchain's objcopy. Python's own flags add -g to every compile."""

from dataclasses import replace
from pathlib import Path

from shelf.building.plan.cell import Cell
from shelf.building.results import BuildFailed
from shelf.building.reuse.builds import Compiled
from shelf.support.hashing import file_digest
from shelf.support.units import format_size
from shelf.toolchains.base import Mount
from shelf.toolchains.log import BuildLog
from shelf.wheels.debug import extract, replace_members
from shelf.wheels.report import WheelReport
from shelf.wheels.scan import scan_wheel
from shelf_index.state.records import DebugFile

_WORTH_A_NOTE = 1 << 20
# Symbol names stay, and so does device code, which lies in sections of other names.
_SPLIT = """set -e
while [ $# -gt 0 ]; do
    "$0" --only-keep-debug --compress-debug-sections "$1" "$2"
    "$0" --strip-debug --add-gnu-debuglink="$2" "$1"
    shift 2
done"""


def with_debug_split(cell: Cell, compiled: Compiled, scratch: Path, log: BuildLog) -> Compiled:
    if not cell.recipe.repair.split_debug or compiled.record.split_debug:
        return compiled
    environment, record = cell.environment, compiled.record.model_copy(update={"split_debug": True})
    work = Mount("work", scratch / "debug", writable=True)
    work.path.mkdir()
    own = [
        binary
        for binary in scan_wheel(compiled.wheel, archs=()).binaries
        if binary.machine == environment.facts.machine
    ]
    binaries = list(extract(compiled.wheel, [binary.path for binary in own if binary.debug_size], work.path))
    if not binaries:
        return replace(compiled, record=record)

    names = [name for binary in binaries for name in (binary.path.name, f"{binary.build_id}.debug")]
    if environment.builder.run(environment.command("sh", "-c", _SPLIT, "objcopy", *names, work=work), log.watch).status:
        hint = "Install binutils in the toolchain, or set split_debug = false under [repair]"
        raise BuildFailed("objcopy could not split off the debug information", hint)
    debug = {}
    for binary in {binary.build_id: binary for binary in binaries}.values():
        path = work.path / f"{binary.build_id}.debug"
        debug[DebugFile(binary.build_id, file_digest(path), path.stat().st_size, binary.member)] = path
    wheel = work.path / compiled.wheel.name
    replace_members(compiled.wheel, {binary.member: binary.path for binary in binaries}, wheel)
    return replace(compiled, output=wheel, record=record, debug=debug)


def debug_notes(report: WheelReport) -> list[str]:
    debug, whole = sum(each.debug_size for each in report.binaries), sum(each.size for each in report.binaries)
    if debug < max(whole / 2, _WORTH_A_NOTE):
        return []
    share = f"{format_size(debug)} of its {format_size(whole)} of binaries"
    return [f"{share} is debug information; split_debug = true under [repair] moves that out of the wheel"]
