"""Removes a channel that never had a release, such as one that a misspelt name started."""

from shelf_index.blobs import BUILD_LOGS
from shelf_index.channel import Channel, list_channels
from shelf_index.channel_list import refresh_channel_list
from shelf_index.errors import Conflict
from shelf_index.pages.writer import refresh_front_page
from shelf_index.stores import Info


def files_to_remove(channel: Channel) -> list[Info]:
    if tags := sorted({*channel.read().releases, *channel.release_files.stored_tags()}):
        raise Conflict(
            f"{channel.name} has the release {tags[-1]}, so it stays", "`shelf release retire` frees its space"
        )
    return [*channel.store.walk(f"{channel.name}/"), *channel.store.walk(f"{BUILD_LOGS}{channel.name}/")]


def remove(channel: Channel) -> list[Info]:
    """The root page goes first and the state next, so that what a kill leaves is never taken for a lost state."""
    store, files = channel.store, files_to_remove(channel)
    first = [f"{channel.name}/{key}" for key in ("simple/index.html", "simple/", "state.json")]
    for file in sorted(files, key=lambda file: first.index(file.key) if file.key in first else len(first)):
        store.delete(file.key)
    refresh_channel_list(store)
    refresh_front_page(store, lambda: [Channel(store, name).read() for name in list_channels(store)])
    return files
