"""Brings trails, statements and build logs along in a sync. No state names them."""

from collections.abc import Iterator, Sequence

from shelf_index import blobs
from shelf_index.channel import Channel
from shelf_index.names import statement_key
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.records import Entry, Release
from shelf_index.stores import Store
from shelf_index.stores.base import SIGNATURE


def gains_signature(target: Channel, state: ChannelState, release: Release) -> bool:
    """Not where the target made its own release of these files, or has a signature that the source lacks."""
    own = target.release(release.tag, state)
    if own is None or not release.signed_by:
        return bool(release.signed_by)
    return own.created == release.created and not set(own.signed_by) > set(release.signed_by)


def copy_provenance(
    source: Channel, files: Sequence[Entry], signed: Sequence[Release], store: Store, present: set[str]
) -> None:
    logs = f"{blobs.BUILD_LOGS}{source.name}/blobs/"
    present = present | {info.key for info in store.walk(logs)}
    folders = {entry.path(source.name).rpartition("/")[0] for entry in files}
    for key in dict.fromkeys(_keys_in(source, files, signed)):
        is_wanted = key.startswith(logs) or key.endswith((blobs.TRAIL, SIGNATURE))
        if is_wanted and key.removeprefix(blobs.BUILD_LOGS).rpartition("/")[0] in folders and key not in present:
            copy_small(source.store, key, store)
    for release in signed:
        copy_small(source.store, statement_key(release.tag), store)


def copy_small(source: Store, key: str, store: Store) -> None:
    if stored := source.read(key):
        blobs.put_small(store, key, stored.data)


def _keys_in(source: Channel, files: Sequence[Entry], signed: Sequence[Release]) -> Iterator[str]:
    """An address cannot be listed, but a build's files have fixed names, and a release's statement lists the rest."""
    if not source.store.is_read_only:
        for folder in (f"{source.name}/blobs/", f"{blobs.BUILD_LOGS}{source.name}/blobs/"):
            yield from (info.key for info in source.store.walk(folder))
        return
    for entry in files:
        for suffix in (blobs.TRAIL, blobs.PROVENANCE) if entry.recipe else ():
            yield entry.path(source.name) + blobs.of_the_build(entry, suffix)
    for release in signed:
        yield from source.release_files.signed_companions(release.tag)
