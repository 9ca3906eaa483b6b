"""What the pages need of a channel."""

from typing import Protocol

from shelf_index.accounts.changes import Comparison
from shelf_index.accounts.files import FileAccount
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.records import Entry, Release
from shelf_index.stores import Store


class Source(Protocol):
    name: str
    store: Store
    unbelieved: frozenset[str]

    def read(self) -> ChannelState: ...

    def release(self, name: str, state: ChannelState | None = None) -> Release | None: ...

    def with_terms(self, state: ChannelState) -> ChannelState: ...

    def account(self, entry: Entry) -> FileAccount: ...

    def changes(self, state: ChannelState, tag: str) -> Comparison | None: ...
