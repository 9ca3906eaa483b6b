"""Checking, collecting and copying whole stores."""

import time
from collections.abc import Sequence
from dataclasses import replace

from shelf.channels.addresses import base_url
from shelf.channels.objects import OBJECTS, old_objects
from shelf.channels.store import find, open_store, require_writable
from shelf.config.settings import Settings, load_settings
from shelf.signing.audit import Doubts, doubts_about_releases, doubts_about_wheels, signed_part
from shelf_index.channel import Channel, Entry, list_channels
from shelf_index.channel_list import CHANNEL_LIST, is_list_right, refresh_channel_list
from shelf_index.checks import CheckFiles, put_checks
from shelf_index.errors import UsageError
from shelf_index.notify import Notify
from shelf_index.pages.layout import file_page_key
from shelf_index.state.channel_state import FORMAT
from shelf_index.state.records import Summary
from shelf_index.stores import Info, Store
from shelf_index.stores.base import Unfinished
from shelf_index.stores.folder import FolderStore
from shelf_index.upkeep import fsck, gc
from shelf_index.upkeep.sync import sync


def check_store(
    settings: Settings, names: Sequence[str], check_files: CheckFiles, notify: Notify, *, fix: bool, quick: bool
) -> dict[fsck.Finding, bool]:
    """Each finding, and whether it was fixed."""
    store, base = open_store(settings), base_url(settings)
    if isinstance(store, FolderStore) and not store.root.is_dir():
        raise UsageError(f"There is no store at {store.location}", "Check the path, and that its disk is mounted")

    def address(release: Summary) -> str:
        # Without a configured address this machine knows no better, unless the release is in a folder that moved.
        return base if settings.public_url or release.base_url.startswith("file:") else release.base_url

    channels = _channels(store, names)
    findings = _check_channel_list(store, notify, fix=fix) if channels else {}
    for channel in channels:
        notify(f"Checking {channel.name}")
        unsigned = _set_aside(channel, doubts_about_releases(channel, channel.read()), notify)
        found = left = fsck.check(channel, address, quick=quick)
        if doubted := _set_aside(channel, doubts_about_wheels(channel, _about_to_be_shown(channel, found)), notify):
            unsigned += doubted
            found = left = fsck.check(channel, address, quick=quick)
        if fix and (found or channel.read().format < FORMAT):
            for loss in fsck.fix(channel, found, address):
                notify(f"{channel.name}: not recovered: {loss}")
            left = fsck.check(channel, address, quick=quick or all(f.problem != "damaged blob" for f in found))
        if not any(finding.problem.endswith(("state", "release", "bytes")) for finding in left):
            mended = _add_checks(channel, left, check_files, notify, fix=fix)
            left = [finding for finding in left if finding.key not in mended]
        findings |= dict.fromkeys(found, True) | dict.fromkeys([*left, *unsigned], False)
    return findings


def _set_aside(channel: Channel, doubts: Doubts, notify: Notify) -> list[fsck.Finding]:
    """No page is then written from them."""
    channel.unbelieved |= doubts.names
    for reason in doubts.reasons.values():
        notify(reason)
    return [fsck.Finding(key, "not signed") for key in doubts.reasons]


def _about_to_be_shown(channel: Channel, found: Sequence[fsck.Finding]) -> list[Entry]:
    """The wheels whose pages --fix would write. An unsigned one that they show already is no news."""
    state, keys = channel.read(), {finding.key for finding in found}
    is_lost = f"{channel.name}/state.json" in keys
    wheels = []
    for wheel in state.wheels():
        pages = {f"{channel.name}/simple/{wheel.project}/{end}" for end in ("", "index.html")}
        if wheel.usable and (is_lost or not keys.isdisjoint({*pages, file_page_key(channel.name, wheel.sha256)})):
            wheels.append(wheel)
    return wheels


def _add_checks(
    channel: Channel, findings: list[fsck.Finding], check_files: CheckFiles, notify: Notify, *, fix: bool
) -> set[str]:
    """Gives the keys that it wrote."""
    lacking = fsck.lacking_checks(channel, findings, check_files)
    if not lacking:
        return set()
    if not fix:
        notify(f"{channel.name} lacks files that `shelf release dockerfile` names. `shelf fsck --fix` adds them")
        return set()
    put_checks(channel.store, lacking)
    notify(f"{channel.name}: added the check that `shelf release dockerfile` names")
    return set(lacking)


def _check_channel_list(store: Store, notify: Notify, *, fix: bool) -> dict[fsck.Finding, bool]:
    """A store of an older shelf has none, and is whole without it."""
    is_right = is_list_right(store)
    if fix:
        refresh_channel_list(store)
    if is_right is None and fix:
        notify(f"Added {CHANNEL_LIST}, for readers that have only an address")
    elif is_right is None:
        notify(f"Readers that have only an address need {CHANNEL_LIST}. `shelf fsck --fix` adds it")
    return {fsck.Finding(CHANNEL_LIST, "stale page"): fix} if is_right is False else {}


def collect_store(
    settings: Settings, names: Sequence[str], keep: int, min_age: float, *, delete: bool
) -> tuple[list[gc.Garbage], list[Unfinished]]:
    """Everything is read before anything is deleted, so a state that cannot be read stops the run in time."""
    store = open_store(settings)
    found = {channel: gc.find_garbage(channel, keep, min_age) for channel in _channels(store, names)}
    chosen = tuple(f"{channel.name}/" for channel in found) if names else ("",)
    uploads = [upload for upload in gc.abandoned_uploads(store, min_age) if upload.key.startswith(chosen)]
    if delete:
        # On a full disk, each channel needs the room that those before it have freed.
        for upload in uploads:
            store.abandon(upload)
        for channel in sorted(found, key=lambda channel: sum(item.size for item in found[channel]), reverse=True):
            found[channel] = gc.collect(channel, found[channel], keep)
    return [item for garbage in found.values() for item in garbage], uploads


def collect_objects(settings: Settings, names: Sequence[str], min_age: float, *, delete: bool) -> list[Info]:
    """Compiler cache entries: all but the newest build's, and all of a channel that is gone or never began."""
    store = open_store(settings)
    living = [channel.name for channel in _channels(store, names)]
    old = []
    for channel in living:
        old += old_objects(store, channel, min_age)
    for info in () if names else store.walk(OBJECTS):
        channel = info.key.removeprefix(OBJECTS).partition("/")[0]
        if channel not in living and time.time() - info.modified >= min_age:
            old.append(info)
    for info in old if delete else ():
        store.delete(info.key)
    return old


def sync_stores(
    source: str,
    target: str,
    names: Sequence[str],
    public_url: str | None,
    check_files: CheckFiles,
    notify: Notify,
    *,
    verify: bool,
) -> dict[str, list[Entry]]:
    """The files that were copied, for each name."""
    origin, settings = open_store(load_settings(source)), load_settings(target)
    require_writable(settings, "sync")
    destination = open_store(settings)
    if origin.location == destination.location:
        raise UsageError(f"FROM and TO are both {origin.location}", "Name two stores")
    if public_url or destination.location != open_store(load_settings()).location:
        settings = replace(settings, public_url=public_url)  # the configured address is the configured store's
    wanted = [find(origin, name) for name in names or list_channels(origin)]
    if not wanted:
        raise UsageError(f"Nothing is published in {origin.location}", "FROM comes first, then TO")
    wanted = list(map(signed_part, wanted))
    base = base_url(settings)
    return {named.name: sync(named, destination, base, check_files, notify, verify=verify) for named in wanted}


def _channels(store: Store, names: Sequence[str]) -> list[Channel]:
    wanted = [find(store, name).channel.name for name in names] or list_channels(store)
    return [Channel(store, name) for name in dict.fromkeys(wanted)]
