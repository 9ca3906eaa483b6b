"""Finds where a project, a version, a file, a commit or a digest went."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from shelf.channels.listing import channels
from shelf.channels.selectors import called, is_version
from shelf.signing.releases import judged_state
from shelf.signing.trust import keyring_of
from shelf_index.accounts.soundness import Soundness, judge_of
from shelf_index.channel import Channel, ChannelState, Entry
from shelf_index.stores import Store

_DIGEST = re.compile(r"(?:sha256[:=])?([0-9a-f]{6,64})")


@dataclass(frozen=True)
class Found:
    channel: Channel
    state: ChannelState
    entry: Entry
    releases: dict[str, Soundness]  # that hold it, lowest first


def search(store: Store, text: str) -> list[Found]:
    found = []
    for channel in channels(store):
        state = channel.read()
        entries = list(_matching([*state.wheels(), *state.built_assets(), *state.released.values()], text.strip()))
        if not entries:
            continue
        state = judged_state(channel, channel.with_terms(state), state.holders(entries) if keyring_of(store) else ())
        judge = judge_of(state)
        holders: dict[str, dict[str, Soundness]] = {entry.short_digest: {} for entry in entries}
        for tag in state.tags:
            if digests := holders.keys() & state.releases[tag].held.split():
                soundness = judge.soundness(state.releases[tag])
                for digest in digests:
                    holders[digest][tag] = soundness
        unique = {entry.path(state.name): entry for entry in reversed(entries)}
        found += [Found(channel, state, entry, holders[entry.short_digest]) for entry in unique.values()]
    return found


def _matching(entries: Sequence[Entry], text: str) -> Iterator[Entry]:
    name, _, version = (part.strip() for part in text.partition("=="))
    yield from (entry for entry in called(entries, name) if not version or is_version(entry, version))
    filename = Path(text).name.lower()
    yield from (entry for entry in entries if entry.filename.lower() == filename)
    if digest := _DIGEST.fullmatch(text.lower()):
        yield from (e for e in entries if e.sha256.startswith(digest[1]) or (e.commit or "").startswith(digest[1]))
