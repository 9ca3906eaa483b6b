"""`shelf release sign`."""

import sys
from typing import Annotated

import typer

from shelf.channels.store import open_store
from shelf.cli import options, output
from shelf.config.settings import load_settings
from shelf.releases.manage import find_any_release
from shelf.releases.signing import sign_release
from shelf_index.errors import Refused
from shelf_index.state.evidence import TITLES
from shelf_index.state.records import Release, terms_of


def run(
    name: options.Name,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, though no trusted key covers it.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    """Its files stay as they are."""
    named, release = find_any_release(open_store(load_settings(store)), name)

    def confirm(why: str) -> None:
        _show(release, why)
        if not yes:
            _ask(release)

    signers = sign_release(named, release, confirm)
    if as_json:
        output.result_json({"tag": release.tag, "signed_by": signers})
    else:
        output.result(f"{release.tag} is signed by {', '.join(signers)}")


def _show(release: Release, why: str) -> None:
    output.note(
        f"{why}. Compare these digests with a record from outside the store, such as a Dockerfile's lock file:\n"
    )
    for entry in release.files:
        output.note(f"{entry.sha256}  {entry.filename}")
    output.note("\nThe signature also covers what the store says of it:")
    for entry in release.wheels:
        for result in entry.evidence:
            output.note(f"  {entry.filename}: {TITLES[result.kind]} {result.status} in {result.image}")
    for check in release.check or ():
        output.note(f"  the gate's check for {check.python}: {check.status} in {check.image}")
    for flag, reason in terms_of(release).waivers:
        output.note(f"  {flag} {reason}")


def _ask(release: Release) -> None:
    print(f"Sign {release.tag}? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Refused(f"{release.tag} was not signed", "Answer yes, or pass --yes")
