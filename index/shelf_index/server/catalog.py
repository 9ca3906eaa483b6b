"""The channels as the server last saw them. Pages are rendered from the state, so they cannot lag behind it."""

import re
from collections.abc import Callable, Hashable
from functools import cached_property

from starlette.concurrency import run_in_threadpool

from shelf_index import blobs
from shelf_index.channel import Channel, ChannelState, Entry
from shelf_index.names import is_name, possible_channels
from shelf_index.pages.witnesses import Disputed, Witnesses
from shelf_index.server.fresh import Fresh
from shelf_index.server.pages import Page
from shelf_index.stores import Store

_ATTACHMENT = re.compile(r"\.[0-9a-f]+\.(log|xml|debug)$")


class Snapshot:
    """One generation of a channel, and the pages that have been asked of it."""

    def __init__(self, channel: Channel, state: ChannelState) -> None:
        self.channel = channel
        self.state = state
        self.names = frozenset(state.names())
        self._pages: dict[Hashable, Page] = {}
        self._agreed: set[str] = set()

    async def require_agreed(self, name: str) -> None:
        """A release's pages are rendered from its record, which must not overrule the stored ones."""
        tag = self.state.tag_of(name)
        if tag is None or tag in self._agreed:
            return
        if against := await run_in_threadpool(Witnesses(self.channel, everywhere=False).against, self.state, tag):
            self.channel.release_files.forget(tag)
            raise Disputed(tag, against)
        self._agreed.add(tag)

    async def page(self, key: Hashable, render: Callable[[], Page | None]) -> Page | None:
        page = self._pages.get(key)
        if page is None and (page := await run_in_threadpool(render)):
            self._pages[key] = page
        return page

    def file_at(self, key: str) -> Entry | None:
        """The entry whose file, sidecar or attachment this is. An orphan has none, so it is never served."""
        return self._files.get(key) or self._files.get(_ATTACHMENT.sub("", key))

    @cached_property
    def digests(self) -> frozenset[str]:
        return frozenset(entry.sha256 for entry in self.state.files())

    @cached_property
    def _files(self) -> dict[str, Entry]:
        name = self.state.name
        return {entry.path(name) + end: entry for entry in self.state.files() for end in ("", *blobs.sidecars(entry))}


class Catalog:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._folders = Fresh(lambda: frozenset(store.folders()))
        self._channels: dict[str, Fresh[Snapshot]] = {}  # only of folders that exist, so clients cannot fill it

    async def find(self, name: str, max_age: float) -> Snapshot | None:
        """The channel that has this name, or a release or an alias of this name."""
        if name in self._channels and name in (snapshot := await self._channels[name].get(max_age)).names:
            return snapshot
        candidates = list(possible_channels(name)) if is_name(name) else []
        for known in (True, False):
            for channel in candidates:
                if channel in (self._channels if known else await self._folders.get(max_age)):
                    snapshot = await self._watched(channel).get(max_age)
                    if name in snapshot.names:
                        return snapshot
        return None

    async def channel_names(self) -> list[str]:
        """May name folders that are no channels; their states are empty."""
        return [name for name in await self._folders.get() if is_name(name) and name in possible_channels(name)]

    def _watched(self, name: str) -> Fresh[Snapshot]:
        if name not in self._channels:
            self._channels[name] = Fresh(_reader(Channel(self._store, name)))
        return self._channels[name]


def _reader(channel: Channel) -> Callable[[], Snapshot]:
    last = None

    def read() -> Snapshot:
        nonlocal last
        state = channel.read()
        if last is None or last.state is not state:
            last = Snapshot(channel, state)
        return last

    return read
