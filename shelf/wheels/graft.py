"""Copying outside libraries into a wheel, which auditwheel does."""

import glob
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from shelf.gpu import image_globs
from shelf.support.programs import last_line, run_program
from shelf.wheels.libraries import outside_libraries, own_libraries
from shelf.wheels.process_wide import process_wide_globs
from shelf.wheels.relink import with_patchelf
from shelf.wheels.report import WheelReport
from shelf.wheels.scan import scan_wheel
from shelf_index.errors import Refused, ShelfError

_NOT_FOUND = re.compile(r'required library "([^"]+)" could not be located')


def run_auditwheel(args: list[str]) -> None:
    """Run it on this machine."""
    command = [sys.executable, "-m", "auditwheel", *args]
    done = run_program(command, env=with_patchelf())
    if done.returncode:
        raise Refused(last_line(done.stderr) or f"exit status {done.returncode}")


def graft(
    wheel: Path | WheelReport,
    out_dir: Path,
    exclude: Iterable[str] = (),
    run: Callable[[list[str]], None] = run_auditwheel,
    where: Callable[[Path], str] = str,
) -> Path:
    """Graft what the wheel needs, and what that needs in turn, but nothing of the image's or in `exclude`.

    `run` runs `python -m auditwheel` with the given arguments, and raises a `ShelfError` if that fails; the message
    should quote its last lines. `where` spells a path as `run` sees it. Pass a report to save a scan.
    """
    report = wheel if isinstance(wheel, WheelReport) else scan_wheel(wheel)
    exclude = list(exclude)
    # A library that the wheel holds may also lie in the build tree, and must not be grafted from there a second time.
    needed = {soname for binary in report.binaries for soname in binary.needed}
    patterns = [
        *image_globs(),
        *process_wide_globs(),
        *exclude,
        *map(glob.escape, sorted(own_libraries(report) & needed)),
    ]
    out_dir.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".shelf-", dir=out_dir) as folder:
        args = ["repair", "--no-update-tags", "--disable-isa-ext-check", *(f"--exclude={name}" for name in patterns)]
        try:
            run([*args, "--wheel-dir", where(Path(folder).absolute()), where(report.path.absolute())])
        except ShelfError as error:
            raise _explain(report, outside_libraries(report, exclude), error) from None
        return Path(folder, report.filename).replace(out_dir / report.filename)


def _explain(report: WheelReport, wanted: list[str], error: ShelfError) -> Refused:
    if missing := _NOT_FOUND.search(str(error)):
        return Refused(
            f"{report.filename} needs {missing[1]}, which is nowhere on the library path",
            "Install it, add its folder to LD_LIBRARY_PATH, or exclude it if the image provides it",
        )
    return Refused(
        f"auditwheel could not graft {', '.join(wanted)} into {report.filename}: {error.message}",
        error.hint or "Leave to the image what it provides: --exclude, or `exclude` under a recipe's [repair]",
    )
