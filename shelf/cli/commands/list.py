"""`shelf list`."""

from typing import Annotated, Any

import typer

from shelf.channels.listing import cautions, standings
from shelf.channels.listing import channels as readable_channels
from shelf.channels.store import find, open_store
from shelf.cli import options, output
from shelf.config.settings import load_settings
from shelf.support.units import format_size
from shelf_index.channel import Named
from shelf_index.stores import Store


def run(
    name: Annotated[str | None, typer.Argument(help="A channel, release or alias. Without it, the channels.")] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:

    opened = open_store(load_settings(store))
    if name is None:
        _list_channels(opened, as_json)
    else:
        _list_files(find(opened, name), as_json)


def _list_channels(store: Store, as_json: bool) -> None:

    channels: list[dict[str, Any]] = [
        {
            "name": state.name,
            "projects": sorted(name for name, project in state.projects.items() if project.wheels),
            "wheels": sum(1 for _ in state.wheels()),
            "size": sum({entry.sha256: entry.size for entry in state.files()}.values()),
            "releases": state.tags,
            "aliases": {name: alias.tag for name, alias in sorted(state.aliases.items())},
        }
        for state in (channel.read() for channel in readable_channels(store))
    ]
    if as_json:
        output.result_json({"channels": channels})
    elif channels:
        output.table(
            ["channel", "wheels", "size", "releases", "projects"],
            (
                [c["name"], c["wheels"], format_size(c["size"]), len(c["releases"]), ", ".join(c["projects"])]
                for c in channels
            ),
        )
    else:
        output.note(f"Nothing is published in {store.location} yet. Try `shelf build` or `shelf publish`")


def _list_files(named: Named, as_json: bool) -> None:

    files, image = standings(named), named.release.image if named.release else None
    for caution in cautions(named.state, named.release) if named.release else ():
        output.note(caution)
    if as_json:
        described = [entry.describe(named.channel.name, image) | {"status": status} for entry, status in files]
        output.result_json({"name": named.name, "channel": named.channel.name, "files": described})
        return
    output.table(
        ["file", "size", "targets", "gpu test", "status"],
        (
            [
                entry.filename,
                format_size(entry.size),
                ",".join(entry.targets) or "-",
                entry.gpu_test_in(image),
                f"{status}: {entry.yanked}" if entry.yanked else status,
            ]
            for entry, status in files
        ),
    )
