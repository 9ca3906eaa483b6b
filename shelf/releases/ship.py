"""The end of `shelf ship`: the plan's own files go through the gate for every arch, and only then is any tag taken."""

from collections.abc import Sequence
from pathlib import Path

from shelf.building.results import TEST_PHASES, CellResult
from shelf.releases.create import Outcome, freeze, new_release
from shelf.releases.draft import Draft, Terms
from shelf.releases.selection import one_for_each_python
from shelf.releases.shipment import Part, Shipment
from shelf_index.channel import Entry
from shelf_index.errors import Conflict, Refused
from shelf_index.notify import Notify


def blocking(shipment: Shipment, results: Sequence[CellResult]) -> list[CellResult]:
    """A waiver covers a test that failed, and nothing else."""
    excused = TEST_PHASES if shipment.order.allow_untested else ()
    return [result for result in results if result.failure and result.failure.phase not in excused]


def release_all(shipment: Shipment, results: Sequence[CellResult], scratch: Path, notify: Notify) -> list[Outcome]:
    settings, order = shipment.run.settings, shipment.order
    drafts: dict[str, Draft] = {}
    outcomes: dict[str, Outcome] = {}
    for part in shipment.parts:
        release = new_release(settings, part.tag, _files(part, results), order.note, order.allow_untested, {})
        if known := part.channel.already_released(release):
            outcomes[part.tag] = Outcome(known, "exists", part.channel.add_release(known, part.included.uploads))
            continue
        notify(f"Checking {part.tag}")
        drafts[part.tag] = draft = Draft(
            settings, part.channel, release, part.included.uploads, scratch / part.tag, notify
        )
        draft.prove(
            Terms(
                [environment.facts.python for environment in part.environments],
                extras=part.included.extras,
                must_check=True,
            )
        )

    if refusals := [draft.refusal.message for draft in drafts.values() if draft.refusal]:
        raise Refused(
            "\n".join(refusals), "No tag was taken. The same command continues, and compiles only what changes"
        )
    for tag, draft in drafts.items():
        outcomes[tag] = freeze(draft, notify)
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
