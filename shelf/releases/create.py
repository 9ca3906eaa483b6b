"""Freezes a set of files under a tag. The channel's wheels are named, never copied or rebuilt."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from shelf.channels.addresses import base_url
from shelf.channels.names import parse_name, split_channel
from shelf.channels.publish import asset_entry
from shelf.channels.store import open_store
from shelf.config.settings import Settings
from shelf.releases import selection
from shelf.releases.check_files import store_check_files
from shelf.releases.draft import Draft, Terms
from shelf.releases.manage import action, find_release
from shelf.releases.signing import add_signed
from shelf.releases.waivers import Waivers, names_of
from shelf.signing.releases import proof_of_release
from shelf.signing.trust import require_key
from shelf_index.blobs import Upload
from shelf_index.channel import Channel, ChannelState, Entry
from shelf_index.channel import resolve as resolve_name
from shelf_index.errors import Refused, UsageError
from shelf_index.names import parse_tag
from shelf_index.notify import Notify
from shelf_index.pages.witnesses import require_agreed
from shelf_index.state.records import Release


@dataclass(frozen=True)
class ReleaseRequest:
    tag: str
    wheels: Sequence[str] | None = None  # projects, versions or filenames; None for all that are current
    base: str | None = None  # an earlier release, which gives whatever is not named
    drop: Sequence[str] = ()
    pythons: Sequence[str] = ()
    uploads: Sequence[Upload] = ()  # local files that join this release alone
    note: str = ""
    waivers: Waivers = field(default_factory=Waivers)
    dependencies: bool = True
    dry_run: bool = False
    origin: dict[str, Any] = field(default_factory=dict)
    allow_lacking: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    release: Release
    status: Literal["created", "exists", "dry run"]
    state: ChannelState
    refusal: Refused | None = None  # what a dry run would have met


def create_release(settings: Settings, request: ReleaseRequest, notify: Notify) -> Outcome:
    tag = parse_name(request.tag)
    channel = Channel(open_store(settings), parse_tag(tag).channel, notify)
    split_channel(channel.name)
    base = _base(channel, request.base)
    files = _choose(channel, request, base)
    request.waivers.require_among(names_of(files))
    release = new_release(settings, tag, files, request.note)
    release = replace(release, origin=request.origin, allow_lacking=request.allow_lacking)
    if known := channel.already_released(release):
        proof_of_release(channel, known)
        if not request.dry_run:
            finish(channel, known, request.uploads)
        return Outcome(known, "exists", channel.read())

    if not request.dry_run:
        require_key(channel.store, f"release {tag}")
    with settings.cache.scratch() as scratch:
        draft = Draft(settings, channel, release, request.uploads, scratch, notify)
        draft.prove(Terms(request.pythons, base, request.dependencies, waivers=request.waivers))
        if request.dry_run:
            if draft.findings and request.dependencies and draft.release.resolved_for is None:
                notify("Dependencies are not shown: they are resolved once there is no finding")
            return Outcome(draft.release, "dry run", channel.read(), draft.refusal)
        if draft.refusal:
            raise draft.refusal
        return freeze(draft)


def new_release(settings: Settings, tag: str, files: Sequence[Entry], note: str) -> Release:
    return Release(tag, action(note), base_url(settings), tuple(files))


def freeze(draft: Draft) -> Outcome:
    state = finish(draft.channel, draft.release, draft.uploads)
    return Outcome(draft.channel.release(draft.release.tag) or draft.release, "created", state)


def finish(channel: Channel, release: Release, uploads: Sequence[Upload]) -> ChannelState:
    """Writes a release, or what an earlier run left unwritten of it."""
    state = add_signed(channel, release, uploads)
    store_check_files(channel.store, channel.release(release.tag, state) or release)
    return state


def asset(path: Path) -> Upload:
    """A file that a release holds but installers do not see."""
    if not path.is_file():
        raise UsageError(f"The asset {path} is not a file", "Pack a folder into a tarball first")
    if path.suffix == ".whl":
        raise UsageError(f"{path.name} is a wheel, not an asset", "Publish it to the channel with `shelf publish`")
    return Upload(asset_entry(path), path)


def _base(channel: Channel, name: str | None) -> Release | None:
    if name is None:
        return None
    named, release = find_release(channel.store, name)
    if named.channel.name != channel.name:
        raise UsageError(
            f"{name} is not a release of {channel.name}", "A release can only start from its own channel's"
        )
    require_agreed(named.channel, named.state, [release.tag])
    return release


def _choose(channel: Channel, request: ReleaseRequest, base: Release | None) -> tuple[Entry, ...]:
    state = channel.read()
    if not state.generation and not request.uploads:
        resolve_name(channel.store, channel.name)
    files = [upload.entry for upload in request.uploads]
    if len({entry.filename for entry in files}) < len({(entry.filename, entry.sha256) for entry in files}):
        raise UsageError("Two different files of the release have the same name", "Rename one")
    if request.wheels is not None:
        files += selection.named_wheels(state, request.wheels)
    elif base is None:
        files += [*state.current(), *state.current_assets()]
    if base:
        files += selection.inherited(state, base)
    chosen = selection.one_for_each_python(selection.without(files, request.drop), request.pythons)
    if not chosen:
        raise Refused(f"{channel.name} has nothing to release", "Build or publish a wheel first")
    return tuple(chosen)
