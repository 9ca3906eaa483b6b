"""`shelf logs`."""

import sys

from shelf.channels.logs import read_log
from shelf.cli import output
from shelf.cli.cell_argument import Cell, cell_id
from shelf.cli.options import Json, Store
from shelf.config.settings import load_settings


def run(cell: Cell, store: Store = None, as_json: Json = False) -> None:

    cell = cell_id(cell, store)
    text = read_log(load_settings(store), cell).decode(errors="replace")
    if as_json:
        output.result_json({"id": cell, "log": text})
    else:
        sys.stdout.write(output.plain(text))
