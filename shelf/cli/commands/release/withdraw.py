"""`shelf release withdraw`."""

import shlex
from typing import Annotated

import typer

from shelf.channels.store import open_store
from shelf.cli import options, output
from shelf.cli.options import Reason
from shelf.config.settings import load_settings
from shelf.releases import manage
from shelf.releases.culprits import new_in
from shelf.releases.families import family
from shelf_index.channel import Named
from shelf_index.names import parse_tag


def run(
    tag: Annotated[str, typer.Argument(help="A release. Without its arch, as in rocm10-v0.5.18, that of every arch.")],
    reason: Reason = "",
    undo: Annotated[bool, typer.Option("--undo", help="Take a withdrawal back.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:

    opened = open_store(load_settings(store))
    tags = family(opened, tag)
    described = []
    for each in tags or [tag]:
        named = manage.withdraw(opened, each, reason, undo=undo)
        assert named.release
        suspects = [] if undo else [wheel.filename for wheel in new_in(named.channel, named.release)]
        described.append(manage.describe(named.state, named.release) | {"new_wheels": suspects})
        if not as_json:
            series = parse_tag(named.name).series
            output.result(
                f"{'Restored' if undo else 'Withdrew'} {named.name}; {series} is at {named.state.tag_of(series)}"
            )
        if not undo:
            _advise(named, suspects)
    if as_json:
        output.result_json({"releases": described} if tags else described[0])


def _advise(named: Named, suspects: list[str]) -> None:
    for alias in named.state.aliases_of(named.name):
        output.note(
            f"warning: {alias} still points at it, and installs from it now fail. Run: shelf release point {alias} TAG"
        )
    if suspects:
        output.note("These wheels were new in it. Yank the one at fault; a later release needs --sound for the others:")
    for filename in suspects:
        if named.state.find(filename):
            output.note(f"  {shlex.join(['shelf', 'yank', filename, '-c', named.channel.name])}")
        else:
            output.note(f"  {filename} was included or imported, so take it out of the set")
