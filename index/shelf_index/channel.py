"""A channel in a store. A change goes blobs first, then the state by compare-and-swap, then the pages."""

import logging
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from shelf_index import blobs, migration
from shelf_index.accounts.changes import Comparison, Side, compare
from shelf_index.accounts.files import FileAccount, read_record
from shelf_index.channel_list import channel_exists, has_own_files, list_channels
from shelf_index.errors import Conflict, ShelfError, StoreError, UsageError, did_you_mean
from shelf_index.names import check_name, is_tag, possible_channels
from shelf_index.notify import Notify, silent
from shelf_index.pages.writer import catch_up, generation_reached
from shelf_index.recovery import Recovered, recover
from shelf_index.release_files import ReleaseFiles
from shelf_index.state import changes, releases
from shelf_index.state.channel_state import FORMAT, ChannelState, empty_state, in_order
from shelf_index.state.evidence import Evidence
from shelf_index.state.formats import UnreadableState, decode, encode
from shelf_index.state.generations import next_generation
from shelf_index.state.records import DebugFile, Entry, Release, terms_of
from shelf_index.stores import ConditionFailed, Store
from shelf_index.stores.base import NEW_STORE, REQUESTS_IN_FLIGHT, TooLarge, sha256_of
from shelf_index.stores.probe import prove
from shelf_index.stores.retry import attempts

__all__ = [
    "Channel",
    "ChannelState",
    "Entry",
    "Evidence",
    "Named",
    "channel_exists",
    "list_channels",
    "look_up",
    "now",
    "resolve",
]

logger = logging.getLogger(__name__)

Change = Callable[[ChannelState], ChannelState]
Require = Callable[[ChannelState], None]  # raises if a change must not be made to this state


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class LostState(StoreError):
    """Writing to it would forget releases, and free their files."""


class _Swept(Exception):
    """A collector has claimed blobs since the publisher looked at its own."""


class Channel:
    def __init__(self, store: Store, name: str, notify: Notify = silent) -> None:
        self.store = store
        self._notify = notify
        self.name = check_name(name)
        self._key = f"{name}/state.json"
        self._seen: tuple[ChannelState, str | None] | None = None
        self._proven = False
        self._uploads: dict[tuple[str, str | None], blobs.Upload] = {}  # being added, by digest and build key
        self._compared: Comparison | None = None  # the last: a release's page, its alias's and `ship` all ask for it
        self.release_files = ReleaseFiles(store, self.name)
        self.unbelieved: frozenset[str] = frozenset()  # tags, projects and short digests that get no page
        self.recovered: Recovered | None = None  # what `read` last gave in place of a lost or rolled-back state

    def read(self) -> ChannelState:
        """The state as it is now; the same object as last time if it has not changed."""
        return self._read()[0]

    def update(self, change: Change) -> ChannelState:
        """Commits a change, and returns once the pages show it."""
        before = self._seen[0] if self._seen else None
        state = self.commit(change)
        catch_up(self, self._read_all, state=state, before=before)
        return state

    def commit(self, change: Change, *, recovering: bool = False) -> ChannelState:
        """A release enters the state whole, and leaves it once its own file is written. Any change upgrades."""
        state = self._commit_to_last_seen(change) or self._commit(change, recovering)
        return self._file_releases() if state.unfiled else state

    def _commit_to_last_seen(self, change: Change) -> ChannelState | None:
        """Spares a request: if the state has changed since, the write is refused. Only a write proves that."""
        old, etag = self._seen or (None, None)
        if old is None or etag is None or old.awaits_upgrade or self.recovered:
            return None
        try:
            new = change(old)
        except ShelfError:
            return None
        with suppress(ConditionFailed):
            return None if new is old else self._write(next_generation(old, new), etag)
        return None

    def _commit(self, change: Change, recovering: bool) -> ChannelState:
        for _ in attempts(self._key):
            old, etag = self._read()
            if not recovering:
                self.require_whole()
            if self.recovered:  # nobody knows which pages it has
                old = replace(old, other_pages={})
            new = change(self.with_terms(migration.completed(old, self.release_files)))
            if new is old and not old.awaits_upgrade:
                break
            self._require_trust(old)
            with suppress(ConditionFailed):
                return self._write(next_generation(old, new), etag)
        return old

    def with_terms(self, state: ChannelState) -> ChannelState:
        """An older shelf left each release's terms only in its own file."""

        def stored(tag: str) -> Release | None:
            with suppress(StoreError):  # it then shows as not judged, and fsck names the file
                return state.unfiled.get(tag) or self.release_files.stored(tag)
            return None

        lacking = [tag for tag, summary in state.releases.items() if summary.terms is None]
        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
            found = list(filter(None, pool.map(stored, lacking)))
        summaries = {each.tag: replace(state.releases[each.tag], terms=terms_of(each)) for each in found}
        return replace(state, releases=state.releases | summaries) if summaries else state

    def require_whole(self) -> None:
        if self.recovered:
            hint = "Nothing was changed. `shelf fsck --fix` rebuilds it from what the store holds"
            raise LostState(f"{self.store.location}/{self._key} is missing, or older than the channel's pages", hint)

    def render(self, *, everything: bool = False) -> None:
        catch_up(self, self._read_all, everything=everything)

    def _file_releases(self) -> ChannelState:
        for _ in attempts(self._key):
            state, etag = self._read()
            if not state.unfiled:
                break
            self.release_files.file(state.unfiled.values())
            with suppress(ConditionFailed):
                return self._write(replace(state, unfiled={}), etag)
        return state

    def _write(self, state: ChannelState, etag: str | None) -> ChannelState:
        self._seen = state, self.store.write(self._key, encode(state), replaces=etag)
        self.recovered = None
        return state

    def add(self, digests: Collection[str], put_blobs: Callable[[], None], change: Change) -> ChannelState:
        """An update that relies on blobs, which `put_blobs` stores. It is called again if a collector came between."""
        for _ in attempts(self._key):
            before = self._when_unclaimed(set(digests))
            self.require_whole()
            change(before)  # a conflict should cost no upload
            self._require_trust(before)
            try:
                put_blobs()
            except StoreError:
                if self.read().sweeps == before.sweeps:
                    raise
                continue  # a collector may have deleted a blob as it was being read
            with suppress(_Swept):
                state = self.update(_unless_swept(before.sweeps, change))
                break
        return state

    def add_files(
        self, uploads: Sequence[blobs.Upload], change: Change, then: Callable[[], None] | None = None
    ) -> ChannelState:
        def put_blobs() -> None:
            for upload in uploads:
                if upload.put(self.store, self.name):
                    self._notify(f"Mended the store's damaged copy of {upload.entry.filename}")
            if then:
                then()

        local = {(upload.entry.sha256, upload.entry.key): upload for upload in uploads}
        self._uploads.update(local)
        try:
            return self.add([upload.entry.sha256 for upload in uploads], put_blobs, change)
        finally:
            for key in local:
                self._uploads.pop(key, None)

    def publish(self, upload: blobs.Upload, require: Require | None = None) -> tuple[Entry, bool]:
        """Gives the entry as it is recorded, and whether it is new to the channel."""
        wheel, was_absent = upload.entry, []

        def change(state: ChannelState) -> ChannelState:
            if require:
                require(state)
            was_absent.append(state.find(wheel.filename) is None)
            return changes.add_wheel(state, wheel)

        state = self.add_files([upload], change)
        return state.projects[wheel.project].wheels[wheel.filename], was_absent[0]

    def publish_assets(self, uploads: Sequence[blobs.Upload]) -> list[Entry]:
        """The files of one build. Gives them as they are recorded, which an earlier build of that key decides."""
        assets = [upload.entry for upload in uploads]
        state = self.add_files(uploads, lambda state: changes.add_assets(state, assets))
        return [asset for asset in state.built_assets() if asset.key == assets[0].key]

    def make_assets_current(self, key: str) -> None:
        self.update(lambda state: changes.make_assets_current(state, key))

    def release(self, name: str, state: ChannelState | None = None) -> Release | None:
        """The release with this tag, or the one that this alias points at."""
        state = state or self.read()
        tag = state.tag_of(name)
        return self.release_files.get(state, tag) if tag else None

    def withdrawn_tags(self) -> list[str]:
        return in_order(tag for tag, summary in self.read().releases.items() if summary.withdrawn)

    def taken(self, tag: str, state: ChannelState | None = None) -> Release | None:
        """The release of this tag, even if the state has forgotten it."""
        return self.release(tag, state) or self.release_files.stored(tag)

    def already_released(self, release: Release, state: ChannelState | None = None) -> Release | None:
        """The stored release of this tag, if there is one. It is a conflict if that has other content."""
        known = self.taken(release.tag, state)
        if known:
            releases.require_same(known, release, (state or self.read()).releases)
        return known

    def add_release(
        self, release: Release, uploads: Sequence[blobs.Upload] = (), sign: Callable[[], None] | None = None
    ) -> ChannelState:
        """`uploads` are its files that the channel lacks. If the release exists, this finishes what a run left.

        `sign` is called once all its files are in the store, and before its tag is taken.
        """
        uploads = [upload for upload in uploads if upload.entry in release.files]

        def change(state: ChannelState) -> ChannelState:
            known = self.already_released(release, state)
            if release.tag not in state.releases:
                stored = {entry.sha256 for entry in (*state.files(), *(upload.entry for upload in uploads))}
                for entry in release.files:
                    if entry.sha256 not in stored or state.up_to_date(entry).yanked is not None:
                        raise Conflict(f"{entry.filename} has just been yanked or collected", "Run the command again")
            return releases.add_release(state, known or replace(release, format=FORMAT))

        return self.add_files(uploads, change, sign)

    def attach(self, entry: Entry, data: bytes, suffix: str) -> str:
        """Keeps a log or a report beside a file, for as long as that and as public. Gives its path in the store."""
        key = f"{entry.path(self.name)}.{sha256_of([data])[:12]}{suffix}"
        blobs.put_small(self.store, key, data)
        return key

    def download_debug(self, wheel: Entry, file: DebugFile, path: Path) -> Path:
        return blobs.download_debug(self.store, self.name, wheel, file, path)

    def make_current(self, filename: str) -> None:
        self.update(lambda state: changes.make_current(state, filename))

    def record_evidence(self, sha256: str, evidence: Evidence) -> None:
        dated = replace(evidence, at=evidence.at or now())
        self.update(lambda state: changes.record_evidence(state, sha256, dated))

    def download(self, entry: Entry, folder: Path) -> Path:
        return blobs.download(self.store, self.name, entry, folder)

    def metadata(self, entry: Entry) -> bytes:
        return blobs.read_sidecar(self.store, self.name, entry, blobs.METADATA)

    def build_record(self, entry: Entry) -> dict[str, Any] | None:
        return read_record(self.store, self.name, entry)

    def account(self, entry: Entry) -> FileAccount:
        return FileAccount(self.store, self.name, entry, self._uploads.get((entry.sha256, entry.key)))

    def changes(self, state: ChannelState, tag: str) -> Comparison | None:
        """Since the release before. None if there is none."""
        before, known = state.tag_before(tag), self._compared
        if before is None:
            return None
        if known and (known.old, known.new) == (before, tag):
            return known
        comparison = compare(Named(before, self, state).side, Named(tag, self, state).side)
        self._compared = comparison if comparison.is_whole else None
        return comparison

    def _read(self) -> tuple[ChannelState, str | None]:
        seen = self._seen
        if seen and self.store.etag(self._key) == seen[1] and (seen[1] or self.recovered):
            return seen
        # Pages are written after the state, so a sound state is never behind a page that was read before it.
        reached = generation_reached(self.store, self.name)
        stored, state = self.store.read(self._key), empty_state(self.name)
        if stored:
            state = replace(decode(stored.data, f"{self.store.location}/{self._key}"), name=self.name)
        elif reached and not has_own_files(self.store, self.name):
            reached = 0
        self.recovered = recover(self.store, state, reached) if reached > state.generation else None
        if self.recovered:
            logger.warning("the state of %s is lost or out of date, and `shelf fsck --fix` rebuilds it", self.name)
            state = self.recovered.state
        self._seen = seen = state, stored.etag if stored else None
        return seen

    def _read_all(self) -> list[ChannelState]:
        states = [self.read()]
        for name in set(list_channels(self.store)) - {self.name}:
            try:
                states.append(Channel(self.store, name).read())
            except (UnreadableState, TooLarge) as error:  # one bad channel must not stop the others
                logger.warning("%s is left off the front page: %s", name, error.message)
        return states

    def _require_trust(self, state: ChannelState) -> None:
        if not state.generation and not self._proven:
            if self.store.slash_keys and not self.store.folders():  # a folder says so itself
                logger.warning(NEW_STORE, self.store.location)
            prove(self.store)
            self._proven = True

    def _when_unclaimed(self, digests: set[str]) -> ChannelState:
        waited = False
        while True:
            state = self.read()
            until = max((claim.until for claim in state.claims.values() if digests & set(claim.digests)), default=0)
            if until <= time.time():
                return state
            if not waited:
                self._notify(f"Waiting up to {until - time.time():.0f} s for `shelf gc`, which is deleting these bytes")
            waited = True
            time.sleep(0.2)


def _unless_swept(sweeps: int, change: Change) -> Change:
    def guarded(state: ChannelState) -> ChannelState:
        if state.sweeps != sweeps:
            raise _Swept
        return change(state)

    return guarded


@dataclass(frozen=True)
class Named:
    """What the name of a channel, release or alias stands for."""

    name: str
    channel: Channel
    state: ChannelState

    @cached_property
    def release(self) -> Release | None:
        return self.channel.release(self.name, self.state)

    @property
    def entries(self) -> list[Entry]:
        """All of a release's files, or a channel's current wheels."""
        return list(self.release.files) if self.release else self.state.current()

    @property
    def side(self) -> Side:
        return Side(self.name, self.release, self.entries, self.channel.account)


def look_up(store: Store, name: str) -> Named | None:
    for candidate in possible_channels(check_name(name)):
        channel = Channel(store, candidate)
        state = channel.read()
        if state.generation and (name == state.name or state.tag_of(name)):
            return Named(name, channel, state)
    return None


def resolve(store: Store, name: str) -> Named:
    if found := look_up(store, name):
        return found
    raise unknown_name(store, name)


def unknown_name(store: Store, name: str) -> UsageError:
    known = []
    for channel in list_channels(store):
        with suppress(UnreadableState, TooLarge):  # it only offers no names
            known += Channel(store, channel).read().names()
    tags = [tag for tag in known if is_tag(tag) and is_tag(name)]
    hint = did_you_mean(name, tags or known) or "Nothing is published there yet"
    return UsageError(f"{store.location} has no channel, release or alias called {name}", hint)
