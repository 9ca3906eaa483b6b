"""Compares what a store holds with what its states say that it must."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from msgspec.structs import replace

from shelf_index import blobs
from shelf_index.channel import Channel
from shelf_index.checks import CheckFiles, read_check, stored_checks
from shelf_index.kernels import decode_table
from shelf_index.pages.layout import Layout
from shelf_index.pages.witnesses import Witnesses
from shelf_index.recovery import recover
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.formats import awaits_upgrade
from shelf_index.state.records import Entry, Summary
from shelf_index.state.releases import with_summary
from shelf_index.stores import Store
from shelf_index.stores.base import sha256_of

Problem = Literal[
    "missing blob",
    "damaged blob",
    "damaged check",
    "missing page",
    "stale page",
    "old address",
    "missing state",
    "old state",
    "missing release",
    "disputed bytes",
    "not signed",
]
Address = Callable[[Summary], str]  # where a release's lock files should send clients


@dataclass(frozen=True)
class Finding:
    key: str
    problem: Problem


def check(channel: Channel, address: Address, *, quick: bool = False) -> list[Finding]:
    """`quick` compares the sizes of blobs and does not read them."""
    state, files = channel.read(), channel.release_files
    witnesses = Witnesses(channel, everywhere=True)
    if channel.recovered or files.stored_tags() - set(state.releases):
        key = f"{channel.name}/state.json"
        recovered = channel.recovered or recover(channel.store, state, state.generation)
        lost_state = Finding(key, "old state" if channel.store.stat(key) else "missing state")
        return [lost_state, *_disputes(channel, recovered.state, witnesses)]
    moved = [tag for tag, summary in state.releases.items() if summary.base_url != address(summary)]
    lost = sorted(set(state.releases) - set(state.unfiled) - files.filed_tags())
    return [
        *_disputes(channel, state, witnesses),
        *_check_blobs(channel.store, state, quick),
        *_damaged_checks(channel),
        *(Finding(files.key(tag), "missing release") for tag in lost),
        *(() if lost else _check_pages(channel, state, witnesses)),
        *(Finding(f"{tag}/requirements.txt", "old address") for tag in moved),
    ]


def fix(channel: Channel, findings: list[Finding], address: Address) -> list[str]:
    """Mends what can be derived: the state, pages, addresses, and a wheel's METADATA. Gives what stays lost.

    Nothing is derived for a release whose bytes are disputed.
    """
    files, losses = channel.release_files, list[str]()
    disputed = {finding.key for finding in findings if finding.problem == "disputed bytes"}
    is_state_lost = any(finding.problem.endswith("state") for finding in findings)
    if is_state_lost and disputed:
        return ["the state, which would take one side in a dispute about a file's bytes"]

    disputed.update(map(files.key, channel.unbelieved))

    def mended(state: ChannelState) -> ChannelState:
        if is_state_lost:
            recovered = channel.recovered or recover(channel.store, state, state.generation)
            state, losses[:] = recovered.state, recovered.losses
        for tag, summary in state.releases.items():
            if files.key(tag) not in disputed:
                state = with_summary(state, tag, replace(summary, base_url=address(summary)))
        return state

    broken = {finding.key for finding in findings} - disputed
    state = channel.commit(mended, recovering=True)
    files.file(files.get(state, tag) for tag in state.releases if files.key(tag) in broken)
    for key, entry in _blobs(state).items():
        if key + blobs.METADATA in broken and key not in broken:
            blobs.put_small(channel.store, key + blobs.METADATA, _metadata_inside(channel, entry))
        if key + blobs.KERNELS in broken:
            channel.store.delete(key + blobs.KERNELS)
            losses.append(f"the table of kernels of {entry.filename}; publishing the wheel again restores it")
    channel.render(everything=True)
    return losses


def lacking_checks(channel: Channel, findings: list[Finding], check_files: CheckFiles) -> dict[str, bytes]:
    """What this shelf's Dockerfiles need, and the store lacks. A store is whole without: another shelf has its own."""
    state = channel.read()
    sound = set(stored_checks(channel.store, channel.name)) - {finding.key for finding in findings}
    lacking = {}
    for release in channel.release_files.get_all(state, sorted(set(state.releases) - channel.unbelieved)):
        for key, data in check_files(release).items():
            if key not in sound:
                lacking[key] = data
    return lacking


def _disputes(channel: Channel, state: ChannelState, witnesses: Witnesses) -> list[Finding]:
    """Both sides of each."""
    keys = []
    for tag in state.releases:
        if _can_be_read(channel, state, tag) and (against := witnesses.against(state, tag)):
            keys += [channel.release_files.key(tag), *against]
    for project in state.projects:
        if against := witnesses.against_project(state, project):
            keys += [f"{channel.name}/state.json", *against]
    return [Finding(key, "disputed bytes") for key in dict.fromkeys(keys)]


def _can_be_read(channel: Channel, state: ChannelState, tag: str) -> bool:
    return tag in state.unfiled or channel.release_files.stored(tag) is not None


def _damaged_checks(channel: Channel) -> Iterator[Finding]:
    for key in stored_checks(channel.store, channel.name):
        if read_check(channel.store, key) is None:
            yield Finding(key, "damaged check")


def _blobs(state: ChannelState) -> dict[str, Entry]:
    return {entry.path(state.name): entry for entry in state.files() if not entry.collecting}


def _check_blobs(store: Store, state: ChannelState, quick: bool) -> Iterator[Finding]:
    sizes = {info.key: info.size for info in store.walk(f"{state.name}/blobs/")}
    for key, entry in _blobs(state).items():
        debug = {file.suffix: file.sha256 for file in entry.debug}
        digests = {"": entry.sha256, blobs.METADATA: entry.metadata_sha256, **debug}
        for suffix in ["", *blobs.sidecars(entry), *debug]:
            if key + suffix not in sizes:
                yield Finding(key + suffix, "missing blob")
            elif (not suffix and sizes[key] != entry.size) or (
                not quick and suffix in digests and sha256_of(store.stream(key + suffix)) != digests[suffix]
            ):
                yield Finding(key + suffix, "damaged blob")
        stored = store.read(key + blobs.KERNELS) if key + blobs.KERNELS in sizes and not quick else None
        if stored and decode_table(stored.data) is None:
            yield Finding(key + blobs.KERNELS, "damaged blob")


def _check_pages(channel: Channel, state: ChannelState, witnesses: Witnesses) -> Iterator[Finding]:
    layout = Layout(channel)
    for group in [*chain.from_iterable(layout.stages(state, 0, witnesses)), layout.root_pages]:
        for key, data in group(state).items():
            if awaits_upgrade(state, key):
                continue
            stored = channel.store.read(key)
            if stored is None or stored.data != data:
                yield Finding(key, "stale page" if stored else "missing page")


def _metadata_inside(channel: Channel, entry: Entry) -> bytes:
    with blobs.open_zip(channel.store, channel.name, entry) as wheel:
        members = (name for name in wheel.namelist() if name.endswith(".dist-info/METADATA") and name.count("/") == 1)
        return wheel.read(next(members))
