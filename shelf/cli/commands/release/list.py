"""`shelf release list`."""

from typing import Annotated

import typer

from shelf.channels.listing import channels
from shelf.channels.store import open_store
from shelf.cli import options, output
from shelf.config.settings import load_settings
from shelf.releases.manage import describe, describe_alias
from shelf.signing.releases import judged_state
from shelf_index.accounts.soundness import judge_of


def run(
    channel: Annotated[str | None, typer.Argument(help="Without it, every channel.")] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:

    found = []
    for each in channels(open_store(load_settings(store)), channel):
        state = each.read()
        found.append((each, judged_state(each, state, state.tags)))
    if as_json:
        releases = []
        for each, state in found:
            releases += [describe(state, release) for release in each.release_files.get_all(state, state.tags[::-1])]
        aliases = [describe_alias(state, name) for _, state in found for name in sorted(state.aliases)]
        output.result_json({"releases": releases, "aliases": aliases})
        return
    rows = []
    for each, state in found:
        state = each.with_terms(state)
        judge = judge_of(state)
        for tag in reversed(state.tags):
            summary, names = state.releases[tag], ", ".join(state.aliases_of(tag))
            files = len(summary.held.split())
            rows.append([tag, summary.at, files, summary.torch or "-", names or "-", str(judge.soundness(summary))])
    if rows:
        output.table(["tag", "created", "files", "torch", "aliases", "today"], rows)
    else:
        output.note("There is no release yet. Try `shelf ship v1.0.0`, or `shelf release create CHANNEL-v1.0.0`")
