"""Prints what `shelf ship` would do, and what it did."""

from collections.abc import Sequence
from typing import Any

from shelf.building.results import CellResult
from shelf.channels.addresses import index_url
from shelf.channels.listing import cautions
from shelf.cli import output
from shelf.cli.build_report import print_plan
from shelf.cli.release_report import print_comparison, print_files, print_install, print_soundness
from shelf.releases import manage
from shelf.releases.create import Outcome
from shelf.releases.shipment import Shipment
from shelf_index.accounts.changes import Comparison
from shelf_index.accounts.soundness import soundness_of
from shelf_index.errors import ShelfError


def continued_by_ship(result: CellResult) -> CellResult:
    """Without the `shelf build` line that would continue it."""
    if result.failure is None:
        return result
    return result.model_copy(update={"failure": result.failure.model_copy(update={"command": []})})


def print_dry_run(shipment: Shipment, obstacles: Sequence[ShelfError], as_json: bool) -> None:
    releases = []
    for part in shipment.parts:
        included = [upload.entry.filename for upload in part.included.uploads]
        releases.append({"tag": part.tag, "status": "exists" if part.existing else "dry run", "included": included})
    if as_json:
        cells = shipment.run.saved().model_dump(mode="json")["cells"]
        output.result_json({"cells": cells, "releases": releases, "obstacles": [error.message for error in obstacles]})
        return
    print_plan(shipment.run)
    output.result()
    for part in shipment.parts:
        outlook = "Could not create" if obstacles else "Would create"
        output.result(f"{part.tag} exists" if part.existing else f"{outlook} {part.tag}")
        for upload in part.included.uploads:
            output.result(f"  with {upload.entry.filename}")


def print_outcomes(
    shipment: Shipment, results: Sequence[CellResult], outcomes: Sequence[Outcome], as_json: bool
) -> None:
    settings, channels = shipment.run.settings, {part.tag: part.channel for part in shipment.parts}
    described = []
    for outcome in outcomes:
        release, state = outcome.release, outcome.state
        comparison = channels[release.tag].changes(state, release.tag)
        for notice in filter(None, [*cautions(state, release), manage.series_notice(state, release)]):
            output.note(notice)
        extra = {"status": outcome.status, "index_url": index_url(settings, release.tag)}
        described.append(manage.describe(state, release) | extra | _describe_changes(comparison))
        if as_json:
            continue
        output.result(
            f"\nCreated {release.tag}\n"
            if outcome.status == "created"
            else f"\n{release.tag} exists with this content\n"
        )
        print_files(state, release)
        output.result()
        print_soundness(soundness_of(state, release))
        if comparison:
            output.result(f"\nChanges since {comparison.old}:")
            print_comparison(comparison)
        print_install(settings, release)
    if as_json:
        output.result_json({"cells": [result.model_dump(mode="json") for result in results], "releases": described})


def _describe_changes(comparison: Comparison | None) -> dict[str, Any]:
    if comparison is None:
        return {"previous": None, "changes": [], "changed_fields": {}}
    described = comparison.describe()
    return {"previous": comparison.old, "changes": described["differences"], "changed_fields": described["fields"]}
