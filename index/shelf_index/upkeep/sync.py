"""Copies a channel, release or alias to another store. Files that have arrived are not copied again."""

import re
import tempfile
from collections.abc import Container
from pathlib import Path

from msgspec.structs import replace

from shelf_index import blobs
from shelf_index.channel import Channel, Named
from shelf_index.checks import CheckFiles, put_checks, read_check, stored_checks
from shelf_index.notify import Notify
from shelf_index.pages.witnesses import require_agreed
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.merge import merge, part_of, wanted_wheels
from shelf_index.state.records import Entry
from shelf_index.state.releases import with_signers
from shelf_index.stores import Store
from shelf_index.upkeep.provenance import copy_provenance, copy_small, gains_signature


def sync(
    source: Named, store: Store, base_url: str, check_files: CheckFiles, notify: Notify, *, verify: bool = False
) -> list[Entry]:
    """Gives the files that were copied. `verify` reads those that are there already, and replaces damaged ones."""
    target = Channel(store, source.channel.name, notify)
    part, known = part_of(source.state, source.name), target.read()
    releases = source.channel.release_files.get_all(source.state, part.tags)
    require_agreed(source.channel, source.state, part.tags)
    entries = [*wanted_wheels(known, part), *part.built_assets()]
    for release in releases:
        own = known.releases.get(release.tag)
        entries += () if release.retired or (own and own.retired) else release.files
    files: dict[str, Entry] = {}
    for entry in entries:  # the channel's own entry has all the attachments
        files.setdefault(entry.path(target.name), entry)
    signed = [release for release in releases if gains_signature(target, known, release)]
    copied = []

    def put_blobs() -> None:
        sizes = {info.key: info.size for info in store.walk(f"{target.name}/blobs/")}
        for key, entry in files.items():
            if sizes.get(key) != entry.size or (verify and not blobs.is_whole(store, key, entry)):
                notify(f"Copying {entry.filename}")
                _copy(source.channel, entry, store)
                copied.append(entry)
            for suffix in blobs.sidecars(entry):
                if verify or key + suffix not in sizes:
                    data = blobs.read_sidecar(source.channel.store, target.name, entry, suffix)
                    blobs.put_small(store, key + suffix, data)

            if entry.targets and (verify or key + blobs.KERNELS not in sizes):
                _copy_kernels(source.channel, entry, store)
            for known_as in {entry, source.state.up_to_date(entry)}:
                _copy_attachments(source.channel, known_as, store, sizes)

        copy_provenance(source.channel, list(files.values()), signed, store, set() if verify else set(sizes))

    def change(state: ChannelState) -> ChannelState:
        taken = [target.already_released(release, state) or replace(release, base_url=base_url) for release in releases]
        state = merge(state, part, [release for release in taken if release.tag not in state.releases])
        for release in signed:
            state = with_signers(state, release.tag, release.signed_by)
        return state

    target.add([entry.sha256 for entry in files.values()], put_blobs, change)
    filed = target.release_files.filed_tags()
    target.release_files.file(release for release in releases if release.tag not in filed)
    _copy_checks(source, target, [release.tag for release in releases], check_files, verify=verify)
    return copied


def _copy_checks(source: Named, target: Channel, tags: list[str], check_files: CheckFiles, *, verify: bool) -> None:
    """This shelf's own for each release, and those that Dockerfiles from other versions of shelf may name."""
    wanted: dict[str, bytes] = {}
    for release in target.release_files.get_all(target.read(), tags):
        wanted |= check_files(release)
    present = set() if verify else set(stored_checks(target.store, target.name))
    origin = source.channel.store
    for key in () if origin.is_read_only else stored_checks(origin, target.name):
        is_of_use = source.name == target.name or key.endswith(".py")  # a .json describes one release
        if is_of_use and key not in wanted and key not in present and (data := read_check(origin, key)):
            wanted[key] = data
    put_checks(target.store, {key: data for key, data in wanted.items() if key not in present})


def _copy_kernels(source: Channel, entry: Entry, store: Store) -> None:
    """Byte for byte, since a signature may cover it."""
    if blobs.read_kernels(source.store, source.name, entry) is not None:
        copy_small(source.store, entry.path(source.name) + blobs.KERNELS, store)


def _copy_attachments(source: Channel, entry: Entry, store: Store, present: Container[str]) -> None:
    for file in entry.debug:
        if (key := entry.path(source.name) + file.suffix) not in present:
            with tempfile.TemporaryDirectory(prefix="shelf-sync-") as folder:
                blobs.put_file(store, key, source.download_debug(entry, file, Path(folder, "debug")), file.sha256)
    for key in (path for result in entry.evidence for path in (result.log, result.junit)):
        # Nobody signs a failure, so the path in one must not lead out of the file's own folder.
        is_its_own = re.fullmatch(rf"{re.escape(entry.path(source.name))}\.\w+\.(log|xml)", key)
        if is_its_own and key not in present:
            copy_small(source.store, key, store)


def _copy(source: Channel, entry: Entry, store: Store) -> None:
    with tempfile.TemporaryDirectory(prefix="shelf-sync-") as folder:
        blobs.Upload(entry, source.download(entry, Path(folder))).put(store, source.name)
