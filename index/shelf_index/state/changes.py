"""Changes to a channel's wheels.

Each gives back the very same state when there is nothing to do, so applying one twice is harmless, and writes nothing.
"""

import time
from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from shelf_index.errors import Conflict, UsageError
from shelf_index.state.channel_state import ChannelState, moved_on_from
from shelf_index.state.evidence import Evidence, with_evidence
from shelf_index.state.pythons import exact_python, overlap
from shelf_index.state.records import Claim, Entry, Project


def add_wheel(state: ChannelState, wheel: Entry) -> ChannelState:
    """The wheel becomes current. If its bytes are there already it keeps its history, and stays yanked if it was."""
    require_unbound(state, [wheel])
    known = state.find(wheel.filename)
    if known:
        known = with_declarations(known, wheel)
        state = with_wheels(state, [known])
    if known is None:
        state = _promoted(state, wheel)
    elif known.yanked is None:
        state = make_current(state, wheel.filename)
    elif known.collecting:
        state = with_wheels(state, [replace(known, collecting=False)])
    for evidence in wheel.evidence if known else ():
        state = record_evidence(state, wheel.sha256, evidence)
    return state


def with_declarations(known: Entry, again: Entry) -> Entry:
    """Publishing the same bytes again can add to --unused and --jit."""
    if again.unused:
        known = replace(known, unused=tuple(dict.fromkeys([*(known.unused or ()), *again.unused])))
    return replace(known, jit=known.jit or again.jit)


def add_assets(state: ChannelState, assets: Sequence[Entry]) -> ChannelState:
    """One build's files become their recipe's current ones. Of two builds with one key, the first stays."""
    recipe, key = assets[0].recipe or "", assets[0].key
    builds = state.assets.get(recipe, Project())
    known = [asset for asset in builds.wheels.values() if asset.key == key]
    if known and all(asset in state.current_assets() for asset in known):
        return state
    if known and all(asset.usable for asset in known):
        assets = known
    files = {slot: asset for slot, asset in builds.wheels.items() if asset.key != key}
    serial = next_serial(state)
    for asset in assets:
        files[asset.slot] = replace(asset, serial=serial)
    return replace(state, assets=state.assets | {recipe: replace(builds, wheels=files)}, serial=serial)


def make_assets_current(state: ChannelState, key: str) -> ChannelState:
    assets = [asset for asset in state.built_assets() if asset.key == key and asset.usable]
    if not assets:
        raise Conflict(f"The build {key} has been yanked or collected from {state.name}", "Run the command again")
    return add_assets(state, assets)


def require_unbound(state: ChannelState, wheels: Iterable[Entry]) -> None:
    """A filename means one digest for ever, however the project's name is spelt in it."""
    bound: dict[str, dict[str, str]] = {}
    for wheel in wheels:
        if wheel.project not in bound:
            project = state.projects.get(wheel.project, Project())
            # A release that was synced or imported can hold wheels that the channel never listed.
            released = (held for held in state.released.values() if held.kind == "wheel")
            digests = {held.filename: held.sha256 for held in released if held.project == wheel.project}
            digests |= project.retired | {name: entry.sha256 for name, entry in project.wheels.items()}
            bound[wheel.project] = {name.partition("-")[2]: digest for name, digest in digests.items()}
        digest = bound[wheel.project].get(wheel.filename.partition("-")[2], wheel.sha256)
        if digest != wheel.sha256:
            raise Conflict(
                f"{state.name} already has other bytes under the name {wheel.filename} "
                f"(sha256 {digest[:12]}, not {wheel.sha256[:12]})",
                "A published name never changes its content: give the wheel a new version or build tag",
            )


def make_current(state: ChannelState, filename: str) -> ChannelState:
    wheel = state.find(filename)
    if wheel is None or wheel.yanked is not None:
        raise Conflict(f"{filename} has been yanked or collected from {state.name}", "Run the command again")
    rivals = state.projects[wheel.project].wheels.values()
    outranked = any(rival.serial > wheel.serial and rival.usable and overlap(rival, wheel) for rival in rivals)
    if wheel.collecting or wheel.replaced or outranked or moved_on_from(wheel, state.torch_setters()):
        return _promoted(state, wheel)
    return state


def record_evidence(state: ChannelState, sha256: str, evidence: Evidence) -> ChannelState:
    wheels = [wheel for wheel in state.wheels() if wheel.sha256 == sha256]
    if not wheels and all(entry.sha256 != sha256 for entry in state.files()):
        raise UsageError(f"{state.name} has no file with the digest {sha256}", f"See `shelf list {state.name}`")
    for path, held in state.released.items() if not wheels else ():
        if held.sha256 == sha256:
            state = with_released(state, path, replace(held, evidence=with_evidence(held.evidence, evidence)))
    return with_wheels(state, [replace(wheel, evidence=with_evidence(wheel.evidence, evidence)) for wheel in wheels])


def with_released(state: ChannelState, path: str, entry: Entry) -> ChannelState:
    return state if state.released[path] == entry else replace(state, released=state.released | {path: entry})


def yank(state: ChannelState, filenames: Collection[str], reason: str | None) -> ChannelState:
    """A reason of None takes a yank back."""
    wheels = [wheel for wheel in state.wheels() if wheel.filename in filenames and wheel.yanked != reason]
    changed = [replace(w, yanked=reason, yank_serial=max(next_serial(state), w.yank_serial + 1)) for w in wheels]
    return with_wheels(state, changed)


def mark(state: ChannelState, filenames: Collection[str]) -> ChannelState:
    """The first step of collection: the wheels leave the listing, and publishing or reusing one brings it back."""
    return with_wheels(state, [replace(w, collecting=True) for w in state.wheels() if w.filename in filenames])


def drop_assets(state: ChannelState, assets: Collection[Entry]) -> ChannelState:
    """Their blobs are then orphans, unless a release or another build has them too."""
    kept = {}
    for recipe, builds in state.assets.items():
        kept[recipe] = replace(
            builds, wheels={slot: each for slot, each in builds.wheels.items() if each not in assets}
        )
    return replace(state, assets=kept) if assets else state


def claim(state: ChannelState, name: str, digests: Collection[str], until: float) -> ChannelState:
    """The second step: of these blobs, those that are still unwanted leave the state and may be deleted."""
    wanted = {entry.sha256 for entry in state.files() if not entry.collecting or entry.short_digest in state.held}
    wanted.update(wheel.sha256 for wheel in state.wheels() if wheel.yanked is not None)
    doomed = set(digests) - wanted
    if name in state.claims or not doomed:
        return state
    projects = dict(state.projects)
    for project_name, project in state.projects.items():
        if gone := {wheel.filename: wheel.sha256 for wheel in project.wheels.values() if wheel.sha256 in doomed}:
            wheels = {filename: wheel for filename, wheel in project.wheels.items() if filename not in gone}
            projects[project_name] = replace(project, wheels=wheels, retired=project.retired | gone)
    released = {path: entry for path, entry in state.released.items() if entry.sha256 not in doomed}
    for wheel in (entry for entry in state.released.values() if entry.sha256 in doomed and entry.kind == "wheel"):
        project = projects.get(wheel.project, Project())
        projects[wheel.project] = replace(project, retired=project.retired | {wheel.filename: wheel.sha256})
    claims = state.claims | {name: Claim(tuple(sorted(doomed)), until)}
    return replace(state, projects=projects, released=released, claims=claims, sweeps=state.sweeps + 1)


def end_claim(state: ChannelState, name: str, now: float) -> ChannelState:
    """The last step. Claims that have run out go too: their collectors are dead."""
    claims = {other: held for other, held in state.claims.items() if other != name and held.until > now}
    return state if claims == state.claims else replace(state, claims=claims)


def with_wheels(state: ChannelState, wheels: Iterable[Entry]) -> ChannelState:
    changed: dict[str, dict[str, Entry]] = {}
    for wheel in wheels:
        project = state.projects.get(wheel.project)
        if project is None or project.wheels.get(wheel.filename) != wheel:
            changed.setdefault(wheel.project, {})[wheel.filename] = wheel
    if not changed:
        return state
    projects = dict(state.projects)
    for name, entries in changed.items():
        project = projects.get(name, Project())
        projects[name] = replace(project, wheels=project.wheels | entries)
    highest = max(wheel.serial for entries in changed.values() for wheel in entries.values())
    return replace(state, projects=projects, serial=max(state.serial, highest))


def next_serial(state: ChannelState) -> int:
    """A time, so that `sync` can tell which of two stores made a wheel current last."""
    return max(state.serial + 1, time.time_ns() // 1_000_000)


def _promoted(state: ChannelState, wheel: Entry) -> ChannelState:
    """A build for one Python hides its recipe's wheels for any Python, or installers could still prefer those."""
    changed = [replace(wheel, serial=next_serial(state), collecting=False, replaced=False)]
    if wheel.recipe and exact_python(wheel):
        for rival in state.projects.get(wheel.project, Project()).wheels.values():
            if rival.recipe == wheel.recipe and rival.abi_tag == "none" and not exact_python(rival):
                changed.append(replace(rival, replaced=True))
    return with_wheels(state, changed)
