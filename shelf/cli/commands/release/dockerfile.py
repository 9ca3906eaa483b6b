"""`shelf release dockerfile`."""

from pathlib import Path
from typing import Annotated

import typer

from shelf.channels.addresses import base_url
from shelf.channels.listing import cautions
from shelf.channels.store import open_store
from shelf.cli import options, output
from shelf.cli.options import Name
from shelf.config.settings import load_settings
from shelf.releases.dockerfile import dockerfile
from shelf.releases.manage import find_release
from shelf.releases.marked_lines import BEGIN, END, replace_marked
from shelf_index.errors import Conflict
from shelf_index.pages.witnesses import require_agreed


def run(
    name: Name,
    secret: Annotated[bool, typer.Option("--secret", help="Read a private index's token from a secret mount.")] = False,
    write: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"Replace its lines between `{BEGIN}` and `{END}`.")
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:

    settings = load_settings(store)
    named, release = find_release(open_store(settings), name)
    if release.retired or (release.withdrawn and named.name != release.tag):
        hint = "Take another release, or move the alias with `shelf release point`"
        raise Conflict(f"{release.tag} is {named.state.releases[release.tag].status}", hint)
    require_agreed(named.channel, named.state, [release.tag])
    for caution in cautions(named.state, release):
        output.note(caution)
    base = base_url(settings)
    secret = secret or (named.channel.store.needs_login and base == named.channel.store.url)
    if secret and base.startswith("file:"):
        output.note("warning: --secret has no effect on a folder. Set public_url to the server's address")
    text = dockerfile(named.channel.store, release, base, output.note, secret=secret)
    described: dict[str, object] = {"tag": release.tag, "dockerfile": text}
    if write:
        described["changed"] = is_changed = replace_marked(write, text)
        text = f"{write} {'now' if is_changed else 'already'} installs {release.tag}"
    if as_json:
        output.result_json(described)
    else:
        output.result(text.rstrip())
