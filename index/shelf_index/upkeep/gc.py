"""Collection: mark in the state, claim, delete, and end the claim. A publisher can step in until the claim."""

import logging
import math
import re
import time
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import compress

from shelf_index.blobs import BUILD_LOGS
from shelf_index.channel import Change, Channel, LostState
from shelf_index.pages.witnesses import LOCKS, MANIFEST, require_agreed
from shelf_index.state import changes
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.formats import encode
from shelf_index.state.records import SHORT_DIGEST, Entry, newest_first
from shelf_index.stores import Info, Store
from shelf_index.stores.base import REQUESTS_IN_FLIGHT, DiskFull, Unfinished
from shelf_index.stores.folder import FolderStore

logger = logging.getLogger(__name__)

LEASE = 300  # seconds for which a claim keeps publishers away
WORK = 60  # of which a collector uses only these, which leaves room for slow requests and clocks that differ

_BLOCK = 4096  # the least that a file takes of a disk
_DIGEST = re.compile("[0-9a-f]{64}")
_BLOB = re.compile(r"[^/_][^/]*/blobs/([0-9a-f]{64})/[^/]+")


@dataclass(frozen=True)
class Garbage:
    """One digest's files."""

    channel: str
    sha256: str
    files: tuple[Info, ...]
    wheel: str | None  # None for an orphan, which no state names

    @property
    def name(self) -> str:
        return self.wheel or min((file.key.rpartition("/")[2] for file in self.files), key=len)

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


def find_garbage(channel: Channel, keep: int, min_age: float) -> list[Garbage]:
    """Old builds, and the orphans older than `min_age` seconds; a young one may be a publish under way."""
    stored: dict[str, list[Info]] = {}
    folder = f"{channel.name}/blobs/"
    for info in (*channel.store.walk(folder), *channel.store.walk(BUILD_LOGS + folder)):
        if match := _BLOB.fullmatch(info.key.removeprefix(BUILD_LOGS)):
            stored.setdefault(match[1], []).append(info)
    state = channel.read()
    _require_sure(channel, state)
    found = [
        Garbage(channel.name, wheel.sha256, tuple(stored.get(wheel.sha256, ())), wheel.filename)
        for wheel in old_builds(state, keep)
    ]
    assets = old_assets(state, keep)
    named = {entry.sha256 for entry in state.files() if entry not in assets}
    let_go = {entry.sha256: entry.filename for entry in (*state.released.values(), *assets)}
    half_deleted = {digest for project in state.projects.values() for digest in project.retired.values()}
    for digest, files in stored.items():
        old = all(time.time() - file.modified >= min_age for file in files)
        is_wanted = digest in named or digest[:SHORT_DIGEST] in state.held
        if not is_wanted and (old or digest in half_deleted or digest in let_go):
            found.append(Garbage(channel.name, digest, tuple(files), let_go.get(digest)))
    if found:
        _require_unclaimed(channel, state, {garbage.sha256 for garbage in found})
    return found


def _require_unclaimed(channel: Channel, state: ChannelState, digests: set[str]) -> None:
    """After a swap in the records, a release's true files look like garbage."""

    def is_claimed_by(tag: str) -> bool:
        for key in (channel.release_files.key(tag), f"{tag}/{MANIFEST}", f"{tag}/{LOCKS[0]}"):
            stored = channel.store.read(key)
            if stored and not digests.isdisjoint(_DIGEST.findall(stored.data.decode(errors="replace"))):
                return True
        return False

    tags = [tag for tag, summary in state.releases.items() if not summary.retired]
    with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
        require_agreed(channel, state, compress(tags, pool.map(is_claimed_by, tags)))


def old_builds(state: ChannelState, keep: int) -> list[Entry]:
    """All but the last `keep` of each project and Python, the current ones, and those that a release holds.

    A yanked wheel stays too: it is how its code is known when that comes again.
    """
    held = state.held | {wheel.short_digest for wheel in state.current()}
    held.update(wheel.short_digest for wheel in state.wheels() if wheel.yanked is not None)
    newer: Counter[tuple[str, ...]] = Counter()
    old = []
    for wheel in newest_first(state.wheels()):
        line = wheel.project, wheel.python_tag, wheel.abi_tag
        if wheel.short_digest not in held and (wheel.collecting or newer[line] >= keep):
            old.append(wheel)
        newer[line] += 1
    return old


def old_assets(state: ChannelState, keep: int) -> list[Entry]:
    """The files of all but each asset recipe's last `keep` builds."""
    old = []
    for builds in state.assets.values():
        kept = sorted({asset.serial for asset in builds.wheels.values()})[-keep:]
        old += [
            each for each in builds.wheels.values() if each.serial not in kept and each.short_digest not in state.held
        ]
    return old


def _require_sure(channel: Channel, state: ChannelState) -> None:
    channel.require_whole()
    if unknown := sorted(channel.release_files.stored_tags() - set(state.releases) - set(channel.read().releases)):
        message = f"the state of {channel.name} lacks the release {unknown[0]}, so gc cannot know what must stay"
        raise LostState(message, "Nothing was deleted. `shelf fsck --fix` rebuilds the state")


def collect(channel: Channel, garbage: Collection[Garbage], keep: int) -> list[Garbage]:
    """Gives what was deleted, which is less than was asked if some of it has been wanted since."""
    planned = {item.wheel for item in garbage if item.wheel}

    def let_go(state: ChannelState) -> ChannelState:
        state = changes.mark(state, planned & {wheel.filename for wheel in old_builds(state, keep)})
        return changes.drop_assets(state, old_assets(state, keep))

    unwritten = None
    try:
        channel.update(let_go)
    except DiskFull as error:
        logger.debug("%s, so the marks are written with the claim", error.message)
        unwritten = let_go
    deleted: list[Garbage] = []
    while garbage:
        done, garbage = _sweep(channel, garbage, unwritten)
        deleted += done
    return deleted


def abandoned_uploads(store: Store, min_age: float) -> list[Unfinished]:
    """Only shelf's own: a bucket may hold other uploads too."""
    ours = (upload for upload in store.unfinished() if upload.key.startswith(".") or _BLOB.fullmatch(upload.key))
    return [upload for upload in ours if time.time() - upload.started >= min_age]


def _sweep(channel: Channel, garbage: Iterable[Garbage], let_go: Change | None) -> tuple[list[Garbage], list[Garbage]]:
    """What one claim deleted, and what it had no time for. After an error the claim is left to run out."""
    name, started = uuid.uuid4().hex, time.time()
    by_digest = {item.sha256: item for item in garbage}

    def claim(state: ChannelState) -> ChannelState:
        if let_go:
            state = let_go(state)
        return changes.claim(state, name, by_digest, started + LEASE)

    def claimed(state: ChannelState) -> list[Garbage]:
        if name not in state.claims:
            return []
        return [by_digest[digest] for digest in state.claims[name].digests]

    try:
        state = channel.update(claim)
    except DiskFull:
        state = _commit_on_full_disk(channel, claim, claimed)
    pending, done = claimed(state), []
    while pending and time.time() < started + WORK:
        done.append(pending.pop())
        _delete_pages(channel.store, state, done[-1])  # first, since the next run finds garbage by its blobs
        _delete(channel.store, done[-1])
    channel.update(lambda state: changes.end_claim(state, name, time.time()))
    return done, pending


def _commit_on_full_disk(
    channel: Channel, claim: Change, claimed: Callable[[ChannelState], list[Garbage]]
) -> ChannelState:
    """Deletes some of what a claim takes before the claim is written, since writing it needs room.

    The store's lock does the claim's work until then: no publisher can change the state to want those files.
    """
    store = channel.store
    assert isinstance(store, FolderStore)
    with store.exclusive():
        state = claim(channel.read())
        # Taken from the end: orphans, which no page names, and then the largest.
        spare = sorted(claimed(state), key=lambda item: (item.wheel is None, item.size))
        blocks = sum(math.ceil(file.size / _BLOCK) for item in spare for file in item.files)
        if blocks * _BLOCK < len(encode(state)):
            spare = []  # deleting them would break their links, and still leave no room
        while True:
            try:
                return channel.commit(claim)
            except DiskFull as error:
                if not spare:
                    raise DiskFull(
                        f"The disk of {store.location} is full, and {channel.name} has too little to collect",
                        "Name another channel or free a little space there. Then run `shelf gc --delete` again",
                    ) from error
            _delete(store, spare.pop())


def _delete_pages(store: Store, state: ChannelState, garbage: Garbage) -> None:
    """The page of a file that a release once held stays, since the release's page links to it."""
    digest = garbage.sha256[:SHORT_DIGEST]
    if digest not in state.file_pages:
        for ending in ("html", "js"):
            if store.stat(key := f"{state.name}/files/{digest}.{ending}"):
                store.delete(key)


def _delete(store: Store, garbage: Garbage) -> None:
    for file in garbage.files:
        store.delete(file.key)
