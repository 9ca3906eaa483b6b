"""`shelf github import`."""

from typing import Annotated

import typer

from shelf.channels.addresses import index_url
from shelf.cli import options, output
from shelf.cli.options import Exclude, Unused
from shelf.cli.wheel_files import Jit
from shelf.config.settings import load_settings
from shelf.github.importing import Import, import_release
from shelf.releases.manage import describe, series_notice
from shelf.releases.waivers import parse_reasons, parse_waivers
from shelf.support.units import format_size
from shelf_index.state.records import Release


def run(
    source: Annotated[str, typer.Argument(metavar="OWNER/REPO", help="Or a folder of downloaded assets.")],
    tag: Annotated[str, typer.Argument(metavar="TAG", help="The release's tag on GitHub.")],
    own_tag: Annotated[str | None, typer.Option("--as", metavar="TAG", help="Give it another tag here.")] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Leave out these assets.")] = None,
    deps: Annotated[bool, typer.Option("--deps/--no-deps", help="Add the wheels that the image lacks.")] = True,
    allow_untested: options.AllowUntested = None,
    allow_failed: options.AllowFailed = None,
    unchecked: options.Unchecked = None,
    sound: options.Sound = None,
    allow_lacking: Annotated[
        list[str] | None,
        typer.Option(metavar="PROJECT=REASON", help="Accept a wheel that lacks what its recipe expects. Repeatable."),
    ] = None,
    exclude: Exclude = None,
    unused: Unused = None,
    jit: Jit = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Download and check, and publish nothing.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    settings = load_settings(store)
    request = Import(
        source,
        tag,
        own_tag,
        drop=drop or (),
        exclude=exclude or (),
        unused=unused or (),
        jit=jit,
        waivers=parse_waivers(allow_untested, unchecked, allow_failed, sound),
        allow_lacking=parse_reasons("--allow-lacking", allow_lacking),
        dependencies=deps,
        dry_run=dry_run,
    )
    outcome = import_release(settings, request, output.note)
    release, url = outcome.release, index_url(settings, outcome.release.tag)
    if as_json:
        output.result_json(describe(outcome.state, release) | {"status": outcome.status, "index_url": url})
    else:
        headings = {"created": "Imported {}", "exists": "{} has this content: no drift", "dry run": "{} would hold"}
        output.result(headings[outcome.status].format(release.tag) + "\n")
        _print_provenance(release)
        if outcome.status != "dry run":
            output.result(f"\nIndex: {url}\nFor an image: shelf release dockerfile {release.tag}")
    if outcome.refusal:
        raise outcome.refusal
    if outcome.status == "created" and (notice := series_notice(outcome.state, release)):
        output.note(notice)


def _print_provenance(release: Release) -> None:
    rows = []
    for entry in release.files:
        recorded = release.origin.get("provenance", {}).get(entry.filename, {})
        row = [entry.filename, format_size(entry.size), ",".join(entry.targets) or "-"]
        for fact in ("commit", "torch", "gpu_runtime"):
            row.append(getattr(entry, fact) or recorded.get(fact) or "-")
        rows.append(row)
    output.table(["file", "size", "targets", "commit", "torch", "gpu runtime"], rows)
