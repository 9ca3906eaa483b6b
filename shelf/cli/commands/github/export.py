"""`shelf github export`."""

from dataclasses import asdict
from typing import Annotated

import typer

from shelf.cli import options, output
from shelf.config.settings import load_settings
from shelf.github.exporting import Export, export_release
from shelf.releases.waivers import parse_waivers
from shelf.support.names import parse_python


def run(
    tag: Annotated[str, typer.Argument(metavar="TAG", help="A release, or an alias of one.")],
    repository: Annotated[str, typer.Argument(metavar="OWNER/REPO")],
    python: Annotated[str | None, typer.Option(metavar="3.12", help="Where the release serves several.")] = None,
    latest: Annotated[bool, typer.Option("--latest", help="Make it the repository's latest release.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Compare with GitHub, and change nothing.")] = False,
    allow_failed: options.AllowFailed = None,
    unchecked: options.Unchecked = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    chosen = None if python is None else parse_python(python)
    waivers = parse_waivers(None, unchecked, allow_failed, None)
    request = Export(tag, repository, chosen, latest=latest, dry_run=dry_run, waivers=waivers)
    exported = export_release(load_settings(store), request, output.note)
    if as_json:
        output.result_json(asdict(exported))
        return
    rows = []
    for file in exported.files:
        if not file.new:
            rows.append([file.filename, "already there"])
        elif dry_run:
            rows.append([file.filename, "to upload"])
        else:
            rows.append([file.filename, "uploaded"])
    output.table(["file", "result"], rows)
    if exported.url:
        output.result(f"\n{exported.url}")
