"""`shelf logs`."""

import gzip
import json
import sys
import zlib
from collections.abc import Iterator, Sequence
from typing import Annotated, TextIO

import typer

from shelf.channels.logs import built_files, open_file_log, open_log
from shelf.cli import output
from shelf.cli.cell_argument import cell_id
from shelf.cli.options import Json, Store
from shelf.config.settings import load_settings
from shelf_index.channel import Channel, Entry
from shelf_index.errors import Damaged, Refused

_PIECE = 1 << 20


def run(
    name: Annotated[
        str, typer.Argument(metavar="CELL|WHEEL|TAG", help="As in my_ops/rocm10-gfx950/cp312, for its last build.")
    ],
    store: Store = None,
    as_json: Json = False,
) -> None:
    settings = load_settings(store)
    if found := built_files(settings, name):
        _print_files(name, *found, as_json)
        return
    cell = cell_id(name, store)
    _print(open_log(settings, cell), {"id": cell} if as_json else None)
    if as_json:
        output.result()


def _print_files(name: str, channel: Channel, files: Sequence[Entry], as_json: bool) -> None:
    printed = 0
    for file in files:
        log = open_file_log(channel, file)
        if log is None:
            output.note(f"The store has no log of {file.filename}")
            continue
        if as_json:
            sys.stdout.write(",\n" if printed else '{"logs": [\n')
        elif len(files) > 1:
            output.result(f"==> {file.filename} <==")
        _print(log, {"filename": file.filename} if as_json else None)
        printed += 1
    if not printed:
        raise Refused(f"there is no log of {name}", "Uploads have none, nor have the files that an earlier shelf built")
    if as_json:
        output.result("\n]}")


def _print(log: TextIO, as_json_with: dict[str, str] | None) -> None:
    """Piece by piece, since a log can be larger than memory."""
    with log:
        pieces = _pieces(log)
        if as_json_with is None:
            sys.stdout.writelines(map(output.plain, pieces))
            return
        sys.stdout.write(json.dumps(as_json_with).removesuffix("}") + ', "log": "')
        sys.stdout.writelines(json.dumps(piece)[1:-1] for piece in pieces)
        sys.stdout.write('"}')


def _pieces(log: TextIO) -> Iterator[str]:
    try:
        yield from iter(lambda: log.read(_PIECE), "")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise Damaged(f"the store's copy of the log is damaged: {error}") from None
