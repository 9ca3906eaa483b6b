"""`shelf publish`."""

import shlex
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from shelf.channels.addresses import clean_url, index_url, install_command
from shelf.channels.names import stored_channel
from shelf.channels.publish import publish_files
from shelf.channels.store import open_store, require_writable
from shelf.cli import options, output
from shelf.cli.options import CHANNEL, Exclude, Unused
from shelf.cli.wheel_files import Jit
from shelf.config.settings import Settings, load_settings
from shelf.releases.forward import forward
from shelf.releases.waivers import Waivers, parse_waivers
from shelf_index.channel import Entry
from shelf_index.errors import UsageError
from shelf_index.state.pythons import first_for_each_python
from shelf_index.state.records import newest_first


def run(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Wheels that were built elsewhere.")],
    channel: Annotated[str | None, CHANNEL] = None,
    repository_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Send files, or a release named by its tag, to another index.")
    ] = None,
    exclude: Exclude = None,
    unused: Unused = None,
    jit: Jit = False,
    stamp: Annotated[bool, typer.Option("--stamp", help="Give a build tag to each wheel whose name is taken.")] = False,
    allow_failed: options.AllowFailed = None,
    unchecked: options.Unchecked = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:

    if (allow_failed or unchecked) and not repository_url:
        raise UsageError("--allow-failed and --unchecked are for sending a release on", "Add --repository-url")
    if stamp and repository_url:
        raise UsageError(
            "--stamp is for a channel, whose names shelf knows", "Publish with --channel, and send the release on"
        )
    if channel and not repository_url:
        _publish(load_settings(store), channel, files, exclude or [], unused or [], jit, stamp, as_json)
    elif repository_url and not channel:
        _forward(
            load_settings(store), repository_url, files, parse_waivers(None, unchecked, allow_failed, None), as_json
        )
    else:
        raise UsageError("Give either --channel or --repository-url", "As in: shelf publish FILE -c rocm10-gfx950")


def _publish(
    settings: Settings,
    channel: str,
    files: list[Path],
    exclude: list[str],
    unused: list[str],
    jit: bool,
    stamp: bool,
    as_json: bool,
) -> None:

    require_writable(settings, "publish --channel")
    name = stored_channel(open_store(settings), channel)
    if settings.public_url:
        clean_url(settings.public_url)  # a wrong one is reported before anything is published
    with settings.cache.scratch() if stamp else nullcontext() as scratch:
        results = publish_files(
            open_store(settings), name, files, output.note, exclude, unused, jit=jit, stamp_in=scratch
        )
    if as_json:
        described = [result.entry.describe(name) | {"new": result.new} for result in results]
        output.result_json({"channel": name, "index_url": index_url(settings, name), "files": described})
        return
    by_project: dict[str, list[Entry]] = {}
    for result in results:
        entry = result.entry
        output.result(f"Published {entry.filename} to {name}" if result.new else f"{name} already has {entry.filename}")
        if entry.yanked is None:
            by_project.setdefault(entry.project, []).append(entry)
        else:
            output.note(f"It stays yanked. To change that: shelf yank {entry.filename} --channel {name} --undo")
    if latest := [wheel for wheels in by_project.values() for wheel in first_for_each_python(newest_first(wheels))]:
        output.result(f"\nInstall with:\n  {shlex.join(install_command(settings, name, latest))}")


def _forward(settings: Settings, url: str, files: list[Path], waivers: Waivers, as_json: bool) -> None:

    sent = forward(open_store(settings), [str(file) for file in files], url, waivers, output.note)
    if as_json:
        output.result_json({"files": [asdict(file) for file in sent]})
    else:
        output.table(["file", "result"], ([file.filename, "sent" if file.new else "already there"] for file in sent))
