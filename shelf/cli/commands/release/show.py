"""`shelf release show`."""

from shelf.channels.addresses import index_url
from shelf.channels.listing import cautions
from shelf.channels.store import open_store
from shelf.cli import options, output
from shelf.cli.options import Name
from shelf.cli.release_report import print_release
from shelf.config.settings import load_settings
from shelf.releases.manage import describe, describe_alias, find_any_release
from shelf.signing.releases import judged


def run(name: Name, store: options.Store = None, as_json: options.Json = False) -> None:

    settings = load_settings(store)
    named, release = find_any_release(open_store(settings), name)
    named = judged(named)
    state, alias = named.state, named.state.aliases.get(named.name)
    for caution in cautions(state, release):
        output.note(caution)
    if as_json:
        extra = {"index_url": index_url(settings, named.name), "alias": alias and describe_alias(state, named.name)}
        output.result_json(describe(state, release) | extra)
    else:
        print_release(settings, named, release)
