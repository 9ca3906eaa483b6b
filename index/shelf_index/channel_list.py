"""Which channels a store has. `shelf-channels.json` tells readers that cannot list keys."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from shelf_index.errors import StoreError
from shelf_index.json_input import checked_json
from shelf_index.names import is_name, is_series, is_tag
from shelf_index.stores import ConditionFailed, Store
from shelf_index.stores.retry import attempts

CHANNEL_LIST = "shelf-channels.json"  # a store can be part of a site that has a channels.json
MOST_LISTED = 10_000


class NoChannelList(StoreError):
    """A store that cannot list its keys lacks a sound list of its channels."""


class _File(msgspec.Struct):
    channels: list[str]


def channel_exists(store: Store, name: str) -> bool:
    """Also if its state is lost."""
    if store.stat(f"{name}/state.json"):
        return True
    return bool(store.stat(f"{name}/simple/index.html")) and has_own_files(store, name)


def has_own_files(store: Store, name: str) -> bool:
    """An alias has pages like a channel's, but a manifest in place of files."""
    if store.is_read_only:
        return store.stat(f"{name}/manifest.json") is None
    return any(store.walk(f"{name}/blobs/"))


def list_channels(store: Store) -> list[str]:
    names = _listed(store) if store.is_read_only else store.folders()
    return [name for name in names if _can_name_a_channel(name) and channel_exists(store, name)]


def encode_channel_list(names: Iterable[str]) -> bytes:
    return msgspec.json.encode(_File(sorted(names))) + b"\n"


def refresh_channel_list(store: Store) -> None:
    """The ETag is read before the channels are listed, and they are listed again after a write: no stale list stays."""
    for _ in attempts(CHANNEL_LIST):
        stored = store.read(CHANNEL_LIST)
        data = encode_channel_list(list_channels(store))
        if stored and stored.data == data:
            return
        with suppress(ConditionFailed):
            store.write(CHANNEL_LIST, data, replaces=stored.etag if stored else None)


def is_list_right(store: Store) -> bool | None:
    """None if the store has no list."""
    stored = store.read(CHANNEL_LIST)
    return stored.data == encode_channel_list(list_channels(store)) if stored else None


def _can_name_a_channel(name: str) -> bool:
    return is_name(name) and not is_tag(name) and not is_series(name)


def _listed(store: Store) -> list[str]:
    cure = "`shelf fsck --fix` writes it, when it is run on the folder or the bucket"
    stored = store.read(CHANNEL_LIST)
    if stored is None:
        raise NoChannelList(
            f"{store.location} has no {CHANNEL_LIST}, the list of its channels",
            f"Check that this is the address of the store's top folder. An older store lacks the list: {cure}",
        )
    try:
        names = msgspec.json.decode(checked_json(stored.data), type=_File).channels
    except (ValueError, msgspec.DecodeError) as error:
        raise NoChannelList(f"{store.location}/{CHANNEL_LIST} is damaged: {error}", cure) from error
    if len(names) > MOST_LISTED:
        raise NoChannelList(f"{store.location}/{CHANNEL_LIST} is over the limit of {MOST_LISTED:,} channels", cure)
    return sorted(set(names))
