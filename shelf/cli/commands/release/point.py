"""`shelf release point`."""

from typing import Annotated

import typer

from shelf.channels.store import open_store
from shelf.cli import options, output
from shelf.cli.options import Reason
from shelf.config.settings import load_settings
from shelf.releases import manage
from shelf.releases.families import alias_beside, family
from shelf_index.errors import UsageError


def run(
    alias: Annotated[str, typer.Argument(help="As in rocm10-gfx950-stable or rocm10-gfx950-v0.5.x.")],
    tag: Annotated[
        str | None, typer.Argument(help="The release. Without its arch, as in rocm10-v0.5.18, that of every arch.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Let a vX.Y.x alias follow its series again.")] = False,
    reason: Reason = "",
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:

    if (tag is None) != follow:
        raise UsageError("Give either a release or --follow", "As in: shelf release point ALIAS TAG")
    opened = open_store(load_settings(store))
    names = family(opened, tag or alias)
    if tag is None:
        moved = [manage.follow(opened, each, reason, output.note) for each in names or [alias]]
    elif names is None:
        moved = [manage.point(opened, alias, tag, reason, output.note)]
    else:
        moves = {alias_beside(manage.find_usable_release(opened, each)[0].channel.name, alias): each for each in names}
        moved = [manage.point(opened, name, target, reason, output.note) for name, target in moves.items()]
    if as_json:
        described = [manage.describe_alias(state, name) for name, state in moved]
        output.result_json({"aliases": described} if names else described[0])
        return
    for name, state in moved:
        output.result(f"{name} points at {state.aliases[name].tag}{', and follows its series' if follow else ''}")
