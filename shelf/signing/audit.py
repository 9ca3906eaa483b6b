"""Holds a whole channel to its signatures, before its files are copied or its pages are derived again."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from shelf.signing.files import proof_of
from shelf.signing.releases import believed, proof_of_release
from shelf.signing.trust import Altered, Unsigned, keyring_of
from shelf_index import blobs
from shelf_index.channel import Channel, ChannelState, Entry, Named
from shelf_index.names import statement_key
from shelf_index.state.channel_state import in_order
from shelf_index.state.records import Project, Release
from shelf_index.stores.base import SIGNATURE, sha256_of

logger = logging.getLogger(__name__)

_SMALL = (blobs.RECORD, blobs.KERNELS, blobs.TRAIL, SIGNATURE)  # the state has a digest of each of the others


@dataclass
class Doubts:
    reasons: dict[str, str] = field(default_factory=dict)  # by a key of the store
    names: set[str] = field(default_factory=set)  # the tags, projects and short digests whose pages must stay


class Audit:
    """It reads each small file once, however many releases hold it."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._digests: dict[str, str | None] = {}

    def require_release(self, release: Release) -> None:
        proof = proof_of_release(self._channel, release)
        if proof and not release.retired:
            self._require(proof.companions)

    def require_file(self, entry: Entry) -> None:
        if proof := proof_of(self._channel, entry):
            key = entry.path(self._channel.name)
            self._require({key + suffix: digest for suffix, digest in proof.companions.items()})

    def _require(self, digests: Mapping[str, str]) -> None:
        for key, digest in digests.items():
            if not key.endswith(_SMALL):
                continue
            if key not in self._digests:
                stored = self._channel.store.read(key)
                self._digests[key] = sha256_of([stored.data]) if stored else None
            if self._digests[key] != digest:
                problem = "not as it was signed" if self._digests[key] else "missing"
                raise Altered(f"{key} is {problem}", "Restore it from a backup")


def require_as_signed(channel: Channel, release: Release) -> None:
    """Its record, and the small files from which notes and pages are written."""
    Audit(channel).require_release(release)


def signed_part(named: Named) -> Named:
    """What may be copied. A release or a current file that is not signed raises; an older file is left out."""
    channel, state = named.channel, named.state
    if keyring_of(channel.store) is None:
        return named
    believed(named)
    audit = Audit(channel)
    if named.release:
        audit.require_release(named.release)
        return named
    for entry in (*state.current(), *state.current_assets()):
        audit.require_file(entry)
    for release in channel.release_files.get_all(state, [tag for tag in state.tags if not state.releases[tag].retired]):
        audit.require_release(release)
    kept = {"projects": _signed_files(audit, state.projects), "assets": _signed_files(audit, state.assets)}
    return Named(named.name, channel, replace(state, **kept))


def _signed_files(audit: Audit, projects: Mapping[str, Project]) -> dict[str, Project]:
    """A yanked one goes along, since that is how a yank is remembered."""
    kept = {}
    for name, project in projects.items():
        files = {}
        for slot, entry in project.wheels.items():
            doubt = _doubt_of_file(audit, entry)
            if doubt and entry.yanked is None:
                logger.warning("%s, so it is left out", doubt)
            else:
                files[slot] = entry
        kept[name] = replace(project, wheels=files)
    return kept


def doubts_about_releases(channel: Channel, state: ChannelState) -> Doubts:
    """Those that the state has forgotten count too. A retired one gives no reason, since it cannot be signed."""
    doubts, audit, files = Doubts(), Audit(channel), channel.release_files
    for tag in in_order({*state.releases, *files.stored_tags()}) if keyring_of(channel.store) else ():
        release = state.unfiled.get(tag) or files.stored(tag)
        if release is None:
            continue
        if tag in state.releases:
            release = files.get(state, tag)
        try:
            audit.require_release(release)
        except Unsigned as error:
            doubts.names.update([tag, *(entry.short_digest for entry in release.files)])
            if not release.retired:
                doubts.reasons[statement_key(tag)] = error.message
    return doubts


def doubts_about_wheels(channel: Channel, wheels: Iterable[Entry]) -> Doubts:
    doubts, audit = Doubts(), Audit(channel)
    for wheel in wheels:
        if doubt := _doubt_of_file(audit, wheel):
            doubts.names.update([wheel.project, wheel.short_digest])
            doubts.reasons[wheel.path(channel.name)] = doubt
    return doubts


def _doubt_of_file(audit: Audit, entry: Entry) -> str:
    try:
        audit.require_file(entry)
    except Unsigned as error:
        return error.message
    return ""
