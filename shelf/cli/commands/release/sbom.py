"""`shelf release sbom`."""

from shelf.channels.store import open_store
from shelf.cli import options, output
from shelf.config.settings import load_settings
from shelf.releases.manage import find_release
from shelf.releases.sbom import release_sbom
from shelf_index.errors import Conflict


def run(name: options.Name, store: options.Store = None, as_json: options.Json = False) -> None:
    """It is JSON with or without --json."""
    named, release = find_release(open_store(load_settings(store)), name)
    if release.retired:
        raise Conflict(f"{release.tag} is retired, and its files may be gone")
    output.result_json(release_sbom(named.channel, release))
