"""Finding releases, moving aliases between them, and withdrawing them."""

import logging
from typing import Any

from shelf.channels.names import is_channel, stored_name
from shelf.channels.store import find, storable
from shelf.channels.user import current_user
from shelf.signing.releases import believed, judged_state
from shelf_index.accounts.soundness import objections, soundness_of
from shelf_index.channel import ChannelState, Named, now
from shelf_index.errors import Conflict, UsageError
from shelf_index.names import check_name, is_tag, parse_tag
from shelf_index.notify import Notify
from shelf_index.pages.locks import manifest
from shelf_index.pages.witnesses import require_agreed
from shelf_index.state import releases
from shelf_index.state.records import Action, Release, spelled_out
from shelf_index.stores import Store

logger = logging.getLogger(__name__)


def action(reason: str) -> Action:
    return Action(current_user(), now(), storable(reason))


def find_release(store: Store, name: str) -> tuple[Named, Release]:
    """By its tag or by an alias. Where keys are trusted, it must be signed."""
    named, release = find_any_release(store, name)
    return believed(named), release


def find_any_release(store: Store, name: str) -> tuple[Named, Release]:
    """Signed or not: to look at it, to sign it, or to say that it is bad."""
    named = find(store, name)
    if named.release is None:
        raise UsageError(f"{named.name} is a channel, not a release", f"See `shelf release list {named.name}`")
    return named, named.release


def describe(state: ChannelState, release: Release) -> dict[str, Any]:
    """The manifest, and what has happened since it was written."""
    return manifest(release) | {
        "files": [state.up_to_date(entry).describe(state.name, release.image) for entry in release.files],
        "aliases": state.aliases_of(release.tag),
        "soundness": soundness_of(state, release).describe(),
        "objections": objections(state, release),
        "retired": spelled_out(release.retired) if release.retired else None,
        "withdrawn": spelled_out(release.withdrawn) if release.withdrawn else None,
    }


def describe_alias(state: ChannelState, name: str) -> dict[str, Any]:
    alias = state.aliases[name]
    history = [{"tag": move.tag} | spelled_out(move.action) | {"warnings": move.warnings} for move in alias.history]
    return {"name": name, "tag": alias.tag, "follows": alias.follows, "history": history}


def find_usable_release(store: Store, name: str) -> tuple[Named, Release]:
    named, release = find_release(store, name)
    if release.withdrawn or release.retired:
        raise Conflict(f"{release.tag} is {named.state.releases[release.tag].status}", "Take another release")
    require_agreed(named.channel, named.state, [release.tag])
    return named, release


def point(store: Store, alias: str, target: str, reason: str, notify: Notify) -> tuple[str, ChannelState]:
    """Gives the alias's name in its canonical form, and the new state."""
    if is_tag(alias) and not is_tag(target):
        raise UsageError(f"{alias} is a tag, and the alias comes first", f"Run: shelf release point {target} {alias}")
    named, release = find_release(store, target)
    name = check_name(alias) if alias.startswith(f"{named.channel.name}-") else stored_name(store, alias)
    if is_channel(name):
        raise UsageError(f"{name} is a channel's name", f"Name the alias like {named.channel.name}-stable")
    require_agreed(named.channel, named.state, [release.tag])
    done, warnings = action(reason), tuple(objections(named.state, release))
    state = named.channel.update(lambda state: releases.point(state, name, release.tag, done, warnings))
    for warning in warnings:
        notify(f"warning: {warning}")
    return name, state


def follow(store: Store, alias: str, reason: str, notify: Notify) -> tuple[str, ChannelState]:
    named, done = find_any_release(store, alias)[0], action(reason)
    highest = named.channel.release(named.name, releases.follow(named.state, named.name, done))
    require_agreed(named.channel, named.state, [highest.tag] if highest else [])
    warnings = tuple(objections(find_release(store, highest.tag)[0].state, highest)) if highest else ()
    state = named.channel.update(lambda state: releases.follow(state, named.name, done, warnings))
    for warning in warnings:
        notify(f"warning: {warning}")
    return named.name, state


def withdraw(store: Store, tag: str, reason: str, *, undo: bool) -> Named:
    named, release = find_any_release(store, tag)
    if named.name != release.tag:
        raise UsageError(f"{named.name} is an alias", f"Name the release itself: {release.tag}")
    done = action(reason)
    state = named.channel.update(lambda state: releases.withdraw(state, release.tag, done, undo=undo))
    series = parse_tag(release.tag).series
    if (target := state.tag_of(series)) and (
        doubt := judged_state(named.channel, state, [target]).releases[target].doubt
    ):
        logger.warning("%s is now at %s, and %s", series, target, doubt)
    return Named(release.tag, named.channel, state)


def series_notice(state: ChannelState, release: Release) -> str | None:
    """Why the series' alias is not at a new release."""
    name = parse_tag(release.tag).series
    alias = state.aliases.get(name)
    if release.has_failure and state.tag_of(name) != release.tag:
        return f"{name} passes it over, since a test failed. To move it: shelf release point {name} {release.tag}"
    if alias is None or alias.tag == release.tag or releases.series_of(state, name)[-1:] != [release.tag]:
        return None
    why = "torch differs" if alias.follows else "it was pointed by hand"
    return f"{name} stays at {alias.tag}, since {why}. To move it: shelf release point {name} --follow"
