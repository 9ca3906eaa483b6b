"""`shelf find`."""

from typing import Annotated, Any

import typer

from shelf.channels.search import Found, search
from shelf.channels.store import open_store
from shelf.cli import options, output
from shelf.config.settings import load_settings
from shelf_index.accounts.results import results_of
from shelf_index.accounts.wording import in_full, with_reason
from shelf_index.errors import Refused
from shelf_index.state.evidence import TITLES


def run(
    what: Annotated[str, typer.Argument(help="A project, project==version, a filename, a commit or a digest's start.")],
    details: Annotated[bool, typer.Option("--details", help="Also how each file was made, and what it holds.")] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    opened = open_store(load_settings(store))
    files = [_describe(found, details) for found in search(opened, what)]
    if as_json:
        output.result_json({"files": files})
    for file in () if as_json else files:
        _print(file)
    if not files:
        raise Refused(f"Nothing in {opened.location} matches {what}", "`shelf list` names each channel's projects")


_FATES = ("withdrawn", "retired")


def _describe(found: Found, details: bool) -> dict[str, Any]:
    state, entry = found.state, found.entry
    releases = []
    for tag, soundness in found.releases.items():
        summary = state.releases[tag]
        fates = {fate: action.reason if (action := getattr(summary, fate)) else None for fate in _FATES}
        releases.append({"tag": tag, "aliases": state.aliases_of(tag), **fates, "soundness": soundness.describe()})
    facts = {
        name: getattr(entry, name) for name in ("filename", "kind", "project", "version", "sha256", "commit", "yanked")
    }
    described = {"channel": state.name, **facts, "releases": releases}
    if details:
        account = found.channel.account(entry)
        results = results_of(entry) if entry.kind == "wheel" else {}
        described["details"] = account.origin | account.contents
        described["results"] = {kind: result.status for kind, result in results.items()}
    return described


def _print(file: dict[str, Any]) -> None:
    yanked = "" if file["yanked"] is None else f"  ({with_reason('yanked', file['yanked'])})"
    output.result(f"{file['channel']}  {file['filename']}  {file['sha256'][:12]}{yanked}")
    for release in file["releases"]:
        marks = [with_reason(mark, release[mark] if mark in _FATES else "") for mark in release["soundness"]["marks"]]
        output.result("  ".join(["", release["tag"], *release["aliases"], f"({', '.join(marks)})"]))
    if not file["releases"]:
        output.result("  in no release")
    for kind, status in file.get("results", {}).items():
        output.result(f"    {TITLES[kind]}: {status}")
    for name, value in file.get("details", {}).items():
        output.result(f"    {name}: {in_full(value)}")
