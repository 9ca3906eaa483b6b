"""`shelf sync`."""

from typing import Annotated

import typer

from shelf.channels.upkeep import sync_stores
from shelf.cli import options, output
from shelf.releases.check_files import check_files
from shelf.support.units import format_size


def run(
    source: Annotated[str, typer.Argument(metavar="FROM", help="A folder, s3://bucket/prefix or a URL.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="A folder or s3://bucket/prefix.")],
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Channels, releases or aliases. Without them, all.")
    ] = None,
    public_url: Annotated[str | None, typer.Option(metavar="URL", help="Where clients will read TO.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Read the files that TO has, and mend them.")] = False,
    as_json: options.Json = False,
) -> None:

    copied = sync_stores(source, target, names or (), public_url, check_files, output.note, verify=verify)
    results = [
        {"name": name, "copied": [entry.filename for entry in entries], "size": sum(entry.size for entry in entries)}
        for name, entries in copied.items()
    ]
    if as_json:
        output.result_json({"synced": results})
    else:
        rows = ([name, len(entries), format_size(sum(e.size for e in entries))] for name, entries in copied.items())
        output.table(["name", "files copied", "size"], rows)
