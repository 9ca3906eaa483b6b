"""How each file of a channel, release or alias stands."""

import logging

from shelf.channels.store import find
from shelf_index.accounts.files import asset_standings, wheel_standings
from shelf_index.accounts.soundness import objections
from shelf_index.channel import Channel, ChannelState, Entry, Named, list_channels
from shelf_index.state.formats import UnreadableState
from shelf_index.state.records import Release
from shelf_index.stores import Store

logger = logging.getLogger(__name__)


def standings(named: Named) -> list[tuple[Entry, str]]:
    """Every file of a channel, release or alias, with a word for how it stands there."""
    state = named.state
    if named.release:
        entries = map(state.up_to_date, named.release.files)
        return [(entry, entry.kind if entry.yanked is None else "yanked") for entry in entries]
    return wheel_standings(state, sorted(state.projects)) + asset_standings(state)


def channels(store: Store, name: str | None = None) -> list[Channel]:
    """The one that a name belongs to, or all. One that is damaged is reported, and does not hide the others."""
    if name:
        return [find(store, name).channel]
    readable, errors = [], []
    for channel in (Channel(store, each) for each in list_channels(store)):
        try:
            channel.read()
            readable.append(channel)
        except UnreadableState as error:
            errors.append(error)
    if errors and not readable:
        raise errors[0]
    for damage in errors:
        logger.warning("%s", damage)
    return readable


def cautions(state: ChannelState, release: Release) -> list[str]:
    """What stands against a release today."""
    found = []
    for fate, action in (("withdrawn", release.withdrawn), ("retired", release.retired)):
        if action:
            found.append(f"{release.tag} was {fate}{action.reason and ': '}{action.reason}")
    return [f"warning: {line}" for line in (*found, *objections(state, release))]
