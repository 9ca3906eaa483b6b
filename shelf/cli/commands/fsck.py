"""`shelf fsck`."""

from typing import Annotated

import typer

from shelf.channels.upkeep import check_store
from shelf.cli import options, output
from shelf.cli.options import Channels
from shelf.config.settings import load_settings
from shelf.releases.check_files import check_files
from shelf_index.errors import Refused
from shelf_index.pages.witnesses import HOW_TO_SETTLE


def run(
    channels: Channels = None,
    fix: Annotated[bool, typer.Option("--fix", help="Rebuild a lost state and pages, and upgrade the format.")] = False,
    quick: Annotated[bool, typer.Option("--quick", help="Compare the sizes of files without reading them.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:

    findings = check_store(load_settings(store), channels or (), check_files, output.note, fix=fix, quick=quick)
    if as_json:
        described = [{"key": f.key, "problem": f.problem, "fixed": fixed} for f, fixed in findings.items()]
        output.result_json({"findings": described})
    elif findings:
        rows = ([f.problem, f.key, "fixed" if fixed else "not fixed"] for f, fixed in findings.items())
        output.table(["problem", "key", "status"], rows)
    else:
        output.result("No problems found")
    if left := [finding.problem for finding, fixed in findings.items() if not fixed]:
        cures = {
            "blob": "Publish or sync damaged and missing files again",
            "check": "Run `shelf fsck --fix`, or for another shelf version's check `shelf sync --verify`",
            "bytes": HOW_TO_SETTLE,
            "signed": "Restore a release that was changed, and sign an older one with `shelf release sign`",
        }
        hints = dict.fromkeys(cures.get(problem.split()[-1], "Run `shelf fsck --fix`") for problem in left)
        raise Refused(f"The store has {len(left)} problem{'s' * (len(left) > 1)}", ". ".join(hints))
