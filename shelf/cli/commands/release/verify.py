"""`shelf release verify`."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from shelf.channels.addresses import base_url
from shelf.channels.listing import cautions
from shelf.channels.store import open_store
from shelf.cli import options, output
from shelf.config.settings import Settings, load_settings
from shelf.config.signing import Keys
from shelf.releases.manage import find_any_release
from shelf.releases.verification import Difference, Verification, verify_release
from shelf.signing.trust import Unsigned, keyring_of
from shelf_index.errors import Damaged, Refused, UsageError
from shelf_index.names import statement_key


def run(
    name: options.Name,
    keys: Annotated[
        list[Path] | None,
        typer.Option("--key", metavar="FILE", help="A public key, in place of `trusted`. Repeatable."),
    ] = None,
    public_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where its links must lead, if not to the store's own address.")
    ] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """It needs only read access and a public key, and exits 1 on any difference."""
    settings = load_settings(store)
    settings = replace(settings, public_url=public_url or _own_address(settings))
    if keys:
        settings = replace(settings, keys=Keys(tuple(key.expanduser() for key in keys)))
    if keyring_of(open_store(settings)) is None:
        raise UsageError("no public key is trusted", "Pass --key FILE, or set `trusted` under [signing] in shelf.toml")
    tag = name
    try:
        named, release = find_any_release(open_store(settings), name)
        tag = release.tag
        if release.retired:
            raise Unsigned(f"{tag} is retired, and its files may be gone")
        for caution in cautions(named.state, release):
            output.note(caution)
        found = verify_release(named, release, base_url(settings))
    except (Unsigned, Damaged) as error:
        if as_json:
            _print_json(tag, Verification([], 0, [Difference(statement_key(tag), error.message)], []))
        raise Refused(error.message, error.hint) from None

    for note in found.notes:
        output.note(note)
    if as_json:
        _print_json(tag, found)
    elif not found.differences:
        output.result(
            f"{tag} is signed by the key {', '.join(found.signers)}, and its {found.files} files are as signed"
        )
    if found.differences:
        lines = [f"{difference.path}: {difference.problem}" for difference in found.differences]
        raise Refused("\n  - ".join([f"{tag} is not as it was signed:", *lines]))


def _own_address(settings: Settings) -> str | None:
    """The configured one is the configured store's, and no mirror's."""
    is_configured = settings.store == load_settings().store or os.environ.get("SHELF_PUBLIC_URL")
    return settings.public_url if is_configured else None


def _print_json(tag: str, found: Verification) -> None:
    verdict = {"tag": tag, "verified": not found.differences, "signed_by": found.signers, "files": found.files}
    output.result_json(verdict | {"differences": list(map(asdict, found.differences))})
