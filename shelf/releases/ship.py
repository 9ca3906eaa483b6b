"""The end of `shelf ship`: the plan's own files go through the gate for every arch, and only then is any tag taken."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from shelf.building.results import TEST_PHASES, CellResult
from shelf.releases.create import Outcome, finish, freeze, new_release
from shelf.releases.draft import Draft, Terms
from shelf.releases.selection import one_for_each_python
from shelf.releases.shipment import Part, Shipment
from shelf.releases.waivers import flags_for
from shelf_index.channel import Entry
from shelf_index.errors import Conflict, Refused
from shelf_index.notify import Notify
from shelf_index.wheel_names import split_wheel_name


def blocking(shipment: Shipment, results: Sequence[CellResult]) -> list[CellResult]:
    """The cells whose failure no waiver covers."""
    waivers, found = shipment.order.waivers, []
    for result in results:
        if result.failure is None:
            continue
        if result.failure.phase not in TEST_PHASES:
            is_waived = False
        elif _failed_a_test(result):
            is_waived = bool(waivers.failed.of(*_names(shipment, result)))
        else:  # a test could not be started
            is_waived = bool(waivers.untested)
        if not is_waived:
            found.append(result)
    return found


def failure_flags(shipment: Shipment, results: Sequence[CellResult]) -> str:
    """Those that would excuse these cells' failed tests."""
    return flags_for("--allow-failed", (_names(shipment, result)[0] for result in results if _failed_a_test(result)))


def _failed_a_test(result: CellResult) -> bool:
    return "failed" in (result.gpu_test, result.suite)


def _names(shipment: Shipment, result: CellResult) -> list[str]:
    recipe = next(cell.recipe for cell in shipment.run.plan.cells if cell.id == result.id)
    built = [split_wheel_name(result.wheel).project] if result.wheel else []
    return [*map(canonicalize_name, built), recipe.project, recipe.name]


def release_all(shipment: Shipment, results: Sequence[CellResult], scratch: Path, notify: Notify) -> list[Outcome]:
    settings, order = shipment.run.settings, shipment.order
    drafts: dict[str, Draft] = {}
    outcomes: dict[str, Outcome] = {}
    for part in shipment.parts:
        release = new_release(settings, part.tag, _files(part, results), order.note)
        if known := part.channel.already_released(release):
            outcomes[part.tag] = Outcome(known, "exists", finish(part.channel, known, part.included.uploads))
            continue
        notify(f"Checking {part.tag}")
        drafts[part.tag] = draft = Draft(
            settings, part.channel, release, part.included.uploads, scratch / part.tag, notify
        )
        draft.prove(
            Terms(
                [environment.facts.python for environment in part.environments],
                extras=part.included.extras,
                whole_for_each_python=True,
                waivers=order.waivers,
            )
        )

    if refusals := [draft.refusal.message for draft in drafts.values() if draft.refusal]:
        raise Refused(
            "\n".join(refusals), "No tag was taken. The same command continues, and compiles only what changes"
        )
    for tag, draft in drafts.items():
        outcomes[tag] = freeze(draft)
    return [outcomes[part.tag] for part in shipment.parts]


def _files(part: Part, results: Sequence[CellResult]) -> list[Entry]:
    state = part.channel.read()
    stored = {(entry.filename, entry.sha256): entry for entry in (*state.built_assets(), *state.wheels())}
    files = []
    for result in results:
        for file in result.files.items() if result.channel == part.channel.name else ():
            if file not in stored:
                raise Conflict(f"{file[0]} has just been collected", "Run the command again")
            files.append(stored[file])
    files = [*dict.fromkeys(files), *(upload.entry for upload in part.included.uploads)]
    names = [entry.filename for entry in files if entry.kind == "asset"]
    if twice := {name for name in names if names.count(name) > 1}:
        hint = "Rename one. If it is the same for every Python, take python out of the recipe's `varies`"
        raise Refused(f"{part.tag} would hold two different assets called {min(twice)}", hint)
    return one_for_each_python(
        files, [environment.facts.python for environment in part.environments] if len(names) < len(files) else ()
    )
