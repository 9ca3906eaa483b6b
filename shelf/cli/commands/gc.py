"""`shelf gc`."""

from typing import Annotated

import typer

from shelf.channels.upkeep import collect_objects, collect_store
from shelf.cli import options, output
from shelf.cli.options import Channels
from shelf.config.settings import load_settings
from shelf.support.units import format_size

_DAY = 86400


def run(
    channels: Channels = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete; without this flag, only show.")] = False,
    keep: Annotated[int, typer.Option(min=1, metavar="N", help="Builds to keep of each project and Python.")] = 5,
    min_age: Annotated[
        float,
        typer.Option(
            parser=options.duration,
            show_default="1d",
            metavar="AGE",
            help="Spare orphans and uploads that are younger.",
        ),
    ] = _DAY,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:

    settings = load_settings(store)
    garbage, uploads = collect_store(settings, channels or (), keep, min_age, delete=delete)
    objects = collect_objects(settings, channels or (), min_age, delete=delete)
    files = [
        {"channel": g.channel, "filename": g.name, "sha256": g.sha256, "size": g.size, "orphan": g.wheel is None}
        for g in garbage
    ]
    cached = sum(info.size for info in objects)
    size = sum(item.size for item in garbage) + cached
    if as_json:
        others = {"uploads": [upload.key for upload in uploads], "objects": len(objects)}
        output.result_json({"deleted": delete, "size": size, "files": files, **others})
        return
    rows = [[f"{g.channel}/{g.name}", format_size(g.size), "old build" if g.wheel else "orphan"] for g in garbage]
    rows += [[upload.key, "-", "abandoned upload"] for upload in uploads]
    if objects:
        rows.append([f"{len(objects)} compiler cache entries", format_size(cached), "of older builds"])
    if not rows:
        output.result("Nothing to collect")
        return
    output.table(["file", "size", "why"], rows)
    output.result(f"Freed {format_size(size)}" if delete else f"Would free {format_size(size)}. Add --delete to do so")
