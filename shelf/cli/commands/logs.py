"""`shelf logs`."""

import json
import sys

from shelf.channels.logs import open_log
from shelf.cli import output
from shelf.cli.cell_argument import Cell, cell_id
from shelf.cli.options import Json, Store
from shelf.config.settings import load_settings

_PIECE = 1 << 20


def run(cell: Cell, store: Store = None, as_json: Json = False) -> None:

    cell = cell_id(cell, store)
    with open_log(load_settings(store), cell) as log:
        pieces = iter(lambda: log.read(_PIECE), "")
        if not as_json:
            sys.stdout.writelines(map(output.plain, pieces))
            return
        sys.stdout.write(f'{{\n  "id": {json.dumps(cell)},\n  "log": "')
        sys.stdout.writelines(json.dumps(piece)[1:-1] for piece in pieces)
        sys.stdout.write('"\n}\n')
