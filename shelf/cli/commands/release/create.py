"""`shelf release create`."""

from pathlib import Path
from typing import Annotated

import typer

from shelf.channels.addresses import index_url
from shelf.cli import options, output
from shelf.cli.release_report import print_files, print_install, print_soundness
from shelf.config.settings import load_settings
from shelf.releases import create, manage
from shelf.releases.waivers import parse_waivers
from shelf.support.names import parse_pythons, split_list
from shelf_index.accounts.soundness import soundness_of


def run(
    tag: Annotated[str, typer.Argument(help="CHANNEL-vNUMBER, as in rocm10-gfx950-v0.5.18.")],
    wheels: Annotated[
        list[str] | None,
        typer.Argument(metavar="[WHEEL]...", help="Projects, project==version or filenames. Without them, all."),
    ] = None,
    base: Annotated[
        str | None, typer.Option("--from", metavar="TAG", help="Take whatever is not named from this release.")
    ] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Leave out a project or a file.")] = None,
    assets: Annotated[list[Path] | None, typer.Option("--asset", help="Add a file that is not a wheel.")] = None,
    python: Annotated[list[str] | None, typer.Option(metavar="3.12", help="Only wheels for these Pythons.")] = None,
    note: Annotated[str, typer.Option(help="Kept in the manifest.")] = "",
    allow_untested: options.AllowUntested = None,
    allow_failed: options.AllowFailed = None,
    unchecked: options.Unchecked = None,
    sound: options.Sound = None,
    no_deps: Annotated[bool, typer.Option("--no-deps", help="Do not add the wheels that the image lacks.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the set, and change nothing.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:

    settings = load_settings(store)
    request = create.ReleaseRequest(
        tag,
        wheels=split_list(wheels) if wheels else None,
        base=base,
        drop=drop or (),
        pythons=parse_pythons(python or ()),
        uploads=[create.asset(path) for path in assets or ()],
        note=note,
        waivers=parse_waivers(allow_untested, unchecked, allow_failed, sound),
        dependencies=not no_deps,
        dry_run=dry_run,
    )
    outcome = create.create_release(settings, request, output.note)
    release, state = outcome.release, outcome.state
    if as_json:
        extra = {"status": outcome.status, "index_url": index_url(settings, release.tag)}
        output.result_json(manage.describe(state, release) | extra)
    else:
        headings = {"created": "Created {}", "exists": "{} exists with this content", "dry run": "{} would hold"}
        output.result(headings[outcome.status].format(release.tag) + "\n")
        print_files(state, release)
        if release.tag in state.releases:
            output.result()
            print_soundness(soundness_of(state, release))
            print_install(settings, release)
    if outcome.refusal:
        raise outcome.refusal
    if release.tag in state.releases and (notice := manage.series_notice(state, release)):
        output.note(notice)
