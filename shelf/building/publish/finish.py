"""Takes a compiled wheel to a checked one for one channel: repair, stamp, verify."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.tags import compatible_tags, cpython_tags

from shelf.building.compile.prepare import packed_tests
from shelf.building.plan.cell import Cell
from shelf.building.publish.debug_info import debug_notes, with_debug_split
from shelf.building.publish.versions import stamped
from shelf.building.reuse.builds import Compiled
from shelf.gpu import vendor_of
from shelf.sources.cache import SourceCache
from shelf.support.names import loose_name, python_minor
from shelf.toolchains.log import BuildLog
from shelf.wheels.record import SMOKE_FILE, TESTS_FILE, BuildRecord
from shelf.wheels.report import Finding, WheelReport, refusal
from shelf.wheels.rewrite import rewrite_wheel
from shelf.wheels.verify import verify
from shelf_index.errors import Refused
from shelf_index.state.records import DebugFile


@dataclass(frozen=True)
class Finished:
    report: WheelReport
    debug: Mapping[DebugFile, Path]
    notes: Sequence[str]


def finish_wheel(
    sources: SourceCache, cell: Cell, compiled: Compiled, time: str, folder: Path, log: BuildLog
) -> Finished:
    compiled = with_debug_split(cell, compiled, folder, log)
    files = {}
    if smoke := cell.recipe.smoke:
        files[SMOKE_FILE] = smoke.read_bytes()
    if cell.recipe.test.pytest:
        files[TESTS_FILE] = packed_tests(sources, cell, compiled.wheel, folder)
    report = _stamp(cell, compiled, time, files, folder)
    return Finished(report, compiled.debug, debug_notes(report))


def as_dependency(cell: Cell, compiled: Compiled, time: str, folder: Path) -> Path:
    """A wheel that is not published yet, fit to be installed beside another."""
    files = {SMOKE_FILE: cell.recipe.smoke.read_bytes()} if cell.recipe.smoke else {}
    return _stamp(cell, compiled, time, files, folder).path


def placed(record: BuildRecord, cell: Cell) -> BuildRecord:
    """As the record stands in the cell's channel."""
    return record.model_copy(
        update={"toolchain": cell.environment.toolchain, "arch": cell.environment.arch, **cell.checks}
    )


def _stamp(cell: Cell, compiled: Compiled, time: str, files: Mapping[str, bytes], folder: Path) -> WheelReport:
    """One pass over the wheel, unless that pass shows that torch is not linked after all."""
    stamp = replace(stamped(placed(compiled.record, cell), cell.environment.channel, time), dist_info_files=files)
    report = rewrite_wheel(compiled.wheel, folder, stamp)
    if stamp.pin_torch and not report.links_torch:
        return rewrite_wheel(compiled.wheel, folder, replace(stamp, pin_torch=None))
    return report


def check(report: WheelReport, cells: Sequence[Cell]) -> list[str]:
    """Raises with every error at once; gives the warnings."""
    findings = [
        *verify(report, cells[0].environment.arch),
        *_other_project(report, cells[0]),
        *_undeclared(report, cells),
    ]
    if errors := [finding for finding in findings if finding.severity == "error"]:
        raise refusal(report.filename, errors)
    return [str(finding) for finding in findings]


def _other_project(report: WheelReport, cell: Cell) -> list[Finding]:
    """It would displace that project's current wheel, without its checks or its GPU test."""
    recipe = cell.recipe
    if loose_name(report.name) == loose_name(recipe.project):
        return []
    line = f'project = "{report.name}"'
    cure = f"rename it in the source, or the top of {recipe.folder / 'recipe.toml'} must say: {line}"
    return [Finding("undeclared", f"it is a wheel of {report.name}, not of {recipe.project}; {cure}")]


def _undeclared(report: WheelReport, cells: Sequence[Cell]) -> list[Finding]:
    """What the wheel depends on and the key does not: a later build would be reused when it must not be."""
    recipe, vendor = cells[0].recipe, vendor_of(cells[0].environment.arch)
    links_runtime = any(vendor.owns_library(soname) for binary in report.binaries for soname in binary.needed)
    has_kernels = vendor.runtime in report.runtimes
    one_python = any(tag.abi not in ("abi3", "none") for tag in report.tags)
    unserved = [
        cell.environment.facts.python for cell in cells if not _installs_on(report, cell.environment.facts.python)
    ]
    claims = [
        (report.links_torch, "it links torch", "needs", "torch"),
        (links_runtime, f"it links {vendor.runtime}", "needs", vendor.runtime),
        (has_kernels and not links_runtime, f"it holds {vendor.runtime} kernels", "needs", vendor.runtime),
        (bool(report.targets), "it holds kernels", "varies", "arch"),
        (one_python or bool(unserved), "it does not serve every Python", "varies", "python"),
    ]
    missing = [(why, key, item) for holds, why, key, item in claims if holds and item not in getattr(recipe, key)]
    findings = []
    for why, key, _ in missing:
        items = [*getattr(recipe, key), *(item for _, same_key, item in missing if same_key == key)]
        line = f"{key} = {json.dumps(items)}"
        findings.append(Finding("undeclared", f"{why}, so the top of {recipe.folder / 'recipe.toml'} must say: {line}"))
    if unserved and "python" in recipe.varies:
        findings.append(Finding("wrong-python", f"its tags do not fit {', '.join(unserved)}, for which it was built"))
    return findings


def _installs_on(report: WheelReport, python: str) -> bool:
    version = (3, python_minor(python))
    accepted = {*cpython_tags(version, [python], ["any"]), *compatible_tags(version, python.removesuffix("t"), ["any"])}
    return any((tag.interpreter, tag.abi) == (ours.interpreter, ours.abi) for tag in accepted for ours in report.tags)


def refuse_native(cell: Cell, record: BuildRecord) -> None:
    if record.native and not cell.recipe.expect.native:
        raise Refused(
            "it was compiled for this machine's own CPU, as by -march=native, and may crash on any other",
            "Name a level, such as -march=x86-64-v3, with a patch or under [build.env]. "
            "If every machine has this CPU, put native = true under [expect]",
        )
