"""The argument that names one cell."""

from typing import Annotated

import typer

from shelf.channels.logs import logged_cells
from shelf.channels.names import parse_channel
from shelf.config.catalog import find_recipe, load_recipe
from shelf.config.settings import load_settings
from shelf.support.names import parse_python
from shelf_index.errors import UsageError

Cell = Annotated[str, typer.Argument(metavar="CELL", help="As in my_ops/rocm10-gfx950/cp312.")]


def cell_id(text: str, store: str | None = None) -> str:
    """A recipe's name will do, where only one of its cells has a log."""

    settings, (name, *rest) = load_settings(store), text.strip().split("/")
    recipe = load_recipe(name, settings).name if find_recipe(name, settings) else name
    if len(rest) == 2 and name.strip("."):
        return f"{recipe}/{parse_channel(rest[0])}/{parse_python(rest[1])}"
    known = logged_cells(settings)
    own = [cell for cell in known if cell.startswith("/".join([recipe, *rest, ""]))]
    if len(own) != 1:
        hint = f"Choose from: {', '.join(own or known)}" if known else "Write RECIPE/CHANNEL/PYTHON"
        raise UsageError(f"{text!r} does not name one cell", hint)
    return own[0]
