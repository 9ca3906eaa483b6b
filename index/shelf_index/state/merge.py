"""Brings a channel's content from another store into a state. Nothing is taken away, and the later decision holds."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from shelf_index.state.changes import require_unbound, with_declarations, with_released, with_wheels
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.evidence import merged
from shelf_index.state.records import Alias, Entry, Project, Release
from shelf_index.state.releases import add_release, with_alias, withdraw


def part_of(state: ChannelState, name: str) -> ChannelState:
    """The state with only what a channel's, release's or alias's name stands for."""
    tag = state.tag_of(name)
    if tag is None:
        return state
    aliases = {name: state.aliases[name]} if name in state.aliases else {}
    return replace(state, projects={}, assets={}, releases={tag: state.releases[tag]}, aliases=aliases)


def wanted_wheels(state: ChannelState, source: ChannelState) -> list[Entry]:
    """What was collected here stays away, unless the source has made it current since."""
    wheels = []
    for wheel in source.wheels():
        own = state.projects.get(wheel.project, Project())
        is_collected = wheel.filename in own.retired and wheel.filename not in own.wheels
        is_outdated = is_collected and any(other.serial > wheel.serial for other in own.wheels.values())
        if not wheel.collecting and not is_outdated:
            wheels.append(wheel)
    return wheels


def merge(state: ChannelState, source: ChannelState, releases: Sequence[Release]) -> ChannelState:
    """`releases` are the source's that the state lacks, lowest first."""
    own_aliases = state.aliases
    state = _merge_assets(merge_wheels(state, wanted_wheels(state, source)), source)
    for release in releases:
        state = add_release(state, replace(release, withdrawn=None))
    for path in source.released.keys() & state.released.keys():
        state = with_released(state, path, _with_results(state.released[path], source.released[path]))
    for tag, theirs in source.releases.items():
        if theirs.withdrawn and theirs.withdrawn.at > state.releases[tag].restored_at:
            state = withdraw(state, tag, theirs.withdrawn)
    for name, alias in source.aliases.items():
        state = _merge_alias(state, name, own_aliases.get(name), alias)
    return state


def merge_wheels(state: ChannelState, wheels: Iterable[Entry]) -> ChannelState:
    wheels = list(wheels)
    require_unbound(state, wheels)
    changed = []
    for theirs in wheels:
        own = state.projects.get(theirs.project, Project()).wheels.get(theirs.filename)
        changed.append(_merged(own, theirs) if own else theirs)
    return with_wheels(state, changed)


def _with_results(own: Entry, theirs: Entry) -> Entry:
    evidence = merged(theirs.evidence, own.evidence)
    return own if set(evidence) == set(own.evidence) else replace(own, evidence=evidence)


def _merged(own: Entry, theirs: Entry) -> Entry:
    """No yank is taken back."""
    own = with_declarations(_with_results(own, theirs), theirs)
    if theirs.yanked is not None and theirs.yank_serial >= own.yank_serial:
        own = replace(own, yanked=theirs.yanked, yank_serial=theirs.yank_serial)
    if theirs.serial > own.serial:
        return replace(own, serial=theirs.serial, replaced=theirs.replaced, collecting=False)
    return replace(own, replaced=own.replaced or (theirs.replaced and theirs.serial == own.serial))


def _merge_assets(state: ChannelState, source: ChannelState) -> ChannelState:
    for asset in source.built_assets():
        builds = state.assets.get(asset.recipe or "", Project())
        own = builds.wheels.get(asset.slot)
        if own is None or own.serial < asset.serial:
            assets = state.assets | {asset.recipe or "": replace(builds, wheels=builds.wheels | {asset.slot: asset})}
            state = replace(state, assets=assets, serial=max(state.serial, asset.serial))
    return state


def _merge_alias(state: ChannelState, name: str, own: Alias | None, theirs: Alias) -> ChannelState:
    last = theirs.history[-1]
    if state.releases[last.tag].retired:
        return state
    if theirs.follows and state.releases[last.tag].has_failure and name in state.aliases:
        return state  # nobody chose that release
    if own and last in own.history[:-1] and len(own.history) > len(theirs.history):
        return state  # theirs is an earlier form of ours
    if own and own.history[-1].action.at > last.action.at and (theirs.follows or not own.follows):
        return state  # it was moved here since
    moves = dict.fromkeys([*(own.history if own else ()), *theirs.history])
    history = (*(move for move in moves if move.tag in state.releases and move != last), last)
    now = state.aliases.get(name)
    if now and (now.history[-1], now.follows) == (last, theirs.follows):
        return state
    return with_alias(state, name, history, theirs.follows)
