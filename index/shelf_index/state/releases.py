"""Changes to a channel's releases and aliases. Like those to its wheels, each can be applied twice."""

from collections.abc import Container, Iterable, Sequence

from msgspec.structs import replace

from shelf_index.errors import Conflict, UsageError, did_you_mean
from shelf_index.names import is_series, is_tag, next_revision, parse_tag
from shelf_index.state.changes import with_wheels
from shelf_index.state.channel_state import ChannelState, in_order
from shelf_index.state.records import Action, Alias, Move, Release, Summary, same_torch, summary_of


def require_same(known: Release, release: Release, taken: Container[str]) -> None:
    if known.content != release.content:
        differing = sorted({filename for filename, _ in known.content ^ release.content})
        raise Conflict(
            f"{release.tag} exists with other content; it differs in {', '.join(differing)}",
            f"A release never changes: create {next_revision(release.tag, taken)}",
        )


def add_release(state: ChannelState, release: Release) -> ChannelState:
    """The caller has compared it with any release of that tag."""
    if release.tag in state.releases:
        return state
    held = {entry.sha256 for entry in release.files}
    state = with_wheels(state, [replace(wheel, collecting=False) for wheel in state.wheels() if wheel.sha256 in held])
    return follow_series(with_releases(state, [release]), release.tag, replace(release.created, reason="released"))


def with_releases(state: ChannelState, releases: Sequence[Release]) -> ChannelState:
    listed = {(wheel.filename, wheel.sha256) for wheel in state.wheels()}
    released = dict(state.released)
    for release in releases:
        for entry in release.files:
            if (entry.filename, entry.sha256) not in listed and not release.retired:
                released.setdefault(f"{entry.sha256}/{entry.filename}", entry)
    summaries = state.releases | {release.tag: summary_of(release) for release in releases}
    unfiled = state.unfiled | {release.tag: release for release in releases}
    return replace(state, releases=summaries, unfiled=unfiled, released=released)


def with_summary(state: ChannelState, tag: str, summary: Summary) -> ChannelState:
    return state if state.releases[tag] == summary else replace(state, releases=state.releases | {tag: summary})


def with_signers(state: ChannelState, tag: str, keys: Iterable[str]) -> ChannelState:
    return with_summary(state, tag, replace(find_summary(state, tag), signed_by=tuple(sorted(set(keys)))))


def withdraw(state: ChannelState, tag: str, action: Action, *, undo: bool = False) -> ChannelState:
    """The release stays installable by its tag, but its series passes it over."""
    summary = find_summary(state, tag)
    if (summary.withdrawn is None) == undo:
        return state
    summary = replace(summary, withdrawn=None, restored_at=action.at) if undo else replace(summary, withdrawn=action)
    reason = f"{tag} was {'restored' if undo else 'withdrawn'}"
    return follow_series(with_summary(state, tag, summary), tag, replace(action, reason=reason))


def retire(state: ChannelState, tags: Sequence[str], action: Action) -> ChannelState:
    """Their tags stay taken, but nothing keeps their files any more."""
    retired = {}
    for tag in tags:
        summary = find_summary(state, tag)
        if aliases := state.aliases_of(tag):
            raise Conflict(f"{', '.join(aliases)} points at {tag}", "Move it first, with `shelf release point`")
        if not summary.retired:
            retired[tag] = replace(summary, retired=action)
    return replace(state, releases=state.releases | retired) if retired else state


def point(state: ChannelState, name: str, tag: str, action: Action, warnings: tuple[str, ...] = ()) -> ChannelState:
    """Points an alias by hand, after which it stays."""
    if is_tag(name) or not name.startswith(f"{state.name}-"):
        raise UsageError(f"{name} cannot be an alias of {tag}", f"Name it like {state.name}-stable")
    if find_summary(state, tag).retired:
        raise Conflict(f"{tag} is retired, and its files may be gone", "Choose another release")
    if state.releases[tag].withdrawn:
        raise Conflict(f"{tag} is withdrawn", f"Choose another release, or run `shelf release withdraw {tag} --undo`")
    return _moved(state, name, Move(tag, action, warnings), follows=False)


def follow(state: ChannelState, name: str, action: Action, warnings: tuple[str, ...] = ()) -> ChannelState:
    """Sends a series' alias to its highest release, whatever the torch, and lets it follow from there."""
    if not is_series(name):
        raise UsageError(f"{name} has no series to follow", f"Only an alias like {state.name}-v0.5.x can follow")
    candidates = [tag for tag in series_of(state, name) if not state.releases[tag].has_failure]
    if not candidates:
        raise UsageError(f"{name} has no release to follow", f"See `shelf release list {state.name}`")
    return _moved(state, name, Move(candidates[-1], action, warnings), follows=True)


def series_of(state: ChannelState, name: str) -> list[str]:
    """The tags that its alias may follow, lowest first. One with a failed test is among them only while it is there."""
    tags = []
    for tag, summary in state.releases.items():
        is_passed_over = summary.status or (summary.has_failure and tag != state.tag_of(name))
        if not is_passed_over and parse_tag(tag).series == name:
            tags.append(tag)
    return in_order(tags)


def find_summary(state: ChannelState, tag: str) -> Summary:
    if tag not in state.releases:
        raise UsageError(f"There is no release {tag}", did_you_mean(tag, state.releases))
    return state.releases[tag]


def follow_series(state: ChannelState, tag: str, action: Action) -> ChannelState:
    name = parse_tag(tag).series
    alias = state.aliases.get(name)
    if alias and not alias.follows:
        return state
    # A release without torch does not free the alias from the torch that it served before.
    served = (state.releases[move.tag].torch for move in reversed(alias.history if alias else ()))
    torch = next(filter(None, served), None)
    candidates = [other for other in series_of(state, name) if same_torch(state.releases[other].torch, torch)]
    return _moved(state, name, Move(candidates[-1], action), follows=True) if candidates else state


def with_alias(state: ChannelState, name: str, history: Sequence[Move], follows: bool) -> ChannelState:
    def projects(tag: str) -> set[str]:
        return {entry.project for entry in state.files_of(tag) if entry.kind != "asset"}

    old = state.aliases.get(name)
    dropped = {*old.dropped, *projects(old.tag)} - projects(history[-1].tag) if old else ()
    return replace(state, aliases=state.aliases | {name: Alias(tuple(history), follows, tuple(sorted(dropped)))})


def _moved(state: ChannelState, name: str, move: Move, *, follows: bool) -> ChannelState:
    alias = state.aliases.get(name)
    if alias and (alias.tag, alias.follows) == (move.tag, follows):
        return state
    return with_alias(state, name, (*(alias.history if alias else ()), move), follows)
