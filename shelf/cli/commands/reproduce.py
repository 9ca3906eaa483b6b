"""`shelf reproduce`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from shelf.building.plan.request import parse_env
from shelf.building.replay.recall import Substitutes
from shelf.channels.store import open_store
from shelf.cli import options, output, progress
from shelf.cli.build_options import Jobs
from shelf.config.settings import load_settings
from shelf.releases.manage import find_release
from shelf.releases.reproduction import Order, Outcome, Reproduction, chosen_builds
from shelf.support.locks import using
from shelf.support.names import split_list
from shelf_index.errors import Conflict, UsageError

_MOST_SHOWN = 20


def run(
    name: options.Name,
    projects: Annotated[list[str] | None, typer.Argument(metavar="[PROJECT]...", help="Without them, all.")] = None,
    source: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A copy of the source: its folder, archive or git clone.")
    ] = None,
    image: Annotated[str | None, options.image_option("The image to build in, if it has another name here.")] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Pass a secret that the build had.")] = None,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where to keep files that differ.")] = Path("reproduce"),
    jobs: Jobs = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """It runs the recipe that the store has kept, so use it on a release that is signed, or a store that you trust."""
    if source and not source.expanduser().exists():
        raise UsageError(f"--source: there is no {source}", "Name a folder or an archive")
    settings = load_settings(store)
    named, release = find_release(open_store(settings), name)
    if release.retired:
        raise Conflict(f"{release.tag} is retired, and its files may be gone")
    given = Substitutes(source and source.expanduser().resolve(), image, parse_env(env or ()))
    order = Order(split_list(projects or ()), given, jobs, out)
    builds = chosen_builds(release, order)
    with using(settings.cache.root), settings.cache.scratch() as scratch, progress.showing([]) as report:
        outcomes = list(Reproduction(settings, named, order, scratch, report, output.note).run(builds))

    matched = sum(outcome.status == "reproduced" for outcome in outcomes)
    if as_json:
        files = list(map(_described, outcomes))
        output.result_json({"tag": release.tag, "reproduced": matched == len(outcomes), "files": files})
    else:
        for outcome in outcomes:
            _print(outcome)
        output.result(f"\n{matched} of {len(outcomes)} files of {release.tag} were reproduced")
    raise typer.Exit(0 if matched == len(outcomes) else 1)


def _described(outcome: Outcome) -> dict[str, Any]:
    return {
        "filename": outcome.file.filename,
        "sha256": outcome.file.sha256,
        "status": outcome.status,
        "reason": outcome.reason,
        "differences": list(map(asdict, outcome.differences)),
        "kept": list(map(str, outcome.kept)),
    }


def _print(outcome: Outcome) -> None:
    output.result(": ".join(filter(None, (outcome.file.filename, outcome.status, outcome.reason))))
    for difference in outcome.differences[:_MOST_SHOWN]:
        output.result(f"  {difference}")
    if len(outcome.differences) > _MOST_SHOWN:
        output.result(f"  and {len(outcome.differences) - _MOST_SHOWN} more, which --json lists")
    if outcome.kept:
        program = "diffoscope" if outcome.status == "differs" else "less"
        output.result(f"  See: {shlex.join([program, *map(str, outcome.kept)])}")
