"""`shelf release diff`."""

from typing import Annotated

import typer

from shelf.channels.store import find, open_store
from shelf.cli import options, output
from shelf.cli.release_report import print_comparison
from shelf.config.settings import load_settings
from shelf.signing.releases import judged
from shelf_index.accounts.changes import compare
from shelf_index.accounts.soundness import soundness_of
from shelf_index.channel import Named


def run(
    old: Annotated[str, typer.Argument(help="A release or an alias.")],
    new: Annotated[str | None, typer.Argument(help="Without it, the channel's current wheels.")] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:

    opened = open_store(load_settings(store))
    before = judged(find(opened, old))
    after = judged(find(opened, new or before.channel.name))
    comparison = compare(before.side, after.side)
    if as_json:
        output.result_json(comparison.describe())
        return
    output.result(f"From {_with_marks(before)} to {_with_marks(after)}:")
    print_comparison(comparison)


def _with_marks(named: Named) -> str:
    if named.release is None:
        return f"the current wheels of {named.name}"
    return f"{named.release.tag} ({soundness_of(named.state, named.release)})"
