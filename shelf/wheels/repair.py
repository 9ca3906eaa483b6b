"""`shelf repair`: graft where there is something to graft, and clear the build machine's RPATHs."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from shelf.support.hashing import file_digest
from shelf.wheels.archive import Archive
from shelf.wheels.dist_info import DistInfo
from shelf.wheels.graft import graft
from shelf.wheels.libraries import outside_libraries
from shelf.wheels.report import WheelReport
from shelf.wheels.rewrite import rewrite_wheel


def repair_wheel(wheel: Path, out_dir: Path, exclude: Sequence[str] = (), python: str | None = None) -> WheelReport:
    """`exclude` names libraries that the image provides, beyond those known by name."""
    out_dir.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".shelf-", dir=out_dir) as folder:
        # Most wheels have nothing to graft, and the rewrite tells that at no cost.
        report = rewrite_wheel(wheel, Path(folder), python=python)
        exclude = [*exclude, *(report.record.image_libraries if report.record else ())]
        if outside_libraries(report, exclude):
            # From the original, whose RPATHs say where the libraries are.
            grafted = graft(wheel, Path(folder, "grafted"), exclude)
            report = rewrite_wheel(grafted, Path(folder), python=python)
        elif _contents(report.path) == _contents(wheel):
            # A channel binds a filename to one digest, so a wheel that needs nothing keeps its bytes.
            shutil.copyfile(wheel, report.path)
            report = replace(report, sha256=file_digest(report.path), size=report.path.stat().st_size)
        return replace(report, path=report.path.replace(out_dir / report.filename))


def _contents(wheel: Path) -> object:
    """What a repair can change, in whatever order it is packed."""
    with Archive(wheel) as archive:
        info = DistInfo(archive)
        rewritten = (f"{info.folder}/RECORD", f"{info.folder}/WHEEL")
        members = {
            member.name: (member.crc, member.attributes) for member in archive.files if member.name not in rewritten
        }
        return wheel.name, set(info.wheel.strip().splitlines()), members
