"""Each release's own file, `<channel>/releases/<tag>.json`. It is written once, and takes the tag for ever."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email import message_from_bytes
from typing import Any

import msgspec
from msgspec.structs import replace

from shelf_index import blobs
from shelf_index.errors import Damaged
from shelf_index.json_input import checked_json, parse_json
from shelf_index.names import is_tag, parse_tag, statement_key
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.formats import format_of_manifest
from shelf_index.state.records import Entry, Release
from shelf_index.stores import ConditionFailed, Store
from shelf_index.stores.base import REQUESTS_IN_FLIGHT, sha256_of


class _Envelope(msgspec.Struct):
    payload: bytes


class _Companion(msgspec.Struct):
    name: str


class _Claim(msgspec.Struct):
    release: dict[str, Any]
    byproducts: list[_Companion]


class _Statement(msgspec.Struct):
    predicate: _Claim


class ReleaseFiles:
    def __init__(self, store: Store, channel: str) -> None:
        self._store = store
        self._channel = channel
        self._read: dict[str, Release] = {}

    def key(self, tag: str) -> str:
        return f"{self._channel}/releases/{tag}.json"

    def get(self, state: ChannelState, tag: str) -> Release:
        """A release that the state has, with what has become of it."""
        release, summary = state.unfiled.get(tag) or self.stored(tag), state.releases[tag]
        if release is None:
            raise Damaged(f"{self.key(tag)} is missing from {self._store.location}", "Restore it, or sync the release")
        fate = {name: getattr(summary, name) for name in Release.FATE}
        return replace(release, base_url=summary.base_url, **fate)

    def get_all(self, state: ChannelState, tags: Iterable[str]) -> list[Release]:
        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
            return list(pool.map(lambda tag: self.get(state, tag), tags))

    def stored(self, tag: str) -> Release | None:
        """Whatever the state says. Where its own file is absent, its manifest stands for it."""
        if tag in self._read:
            return self._read[tag]
        try:
            if stored := self._store.read(self.key(tag)):
                self._read[tag] = _of_tag(msgspec.json.decode(checked_json(stored.data), type=Release), tag)
                return self._read[tag]
            manifest = self._store.read(f"{tag}/manifest.json")
            return self._as_signed(self._from_manifest(parse_json(manifest.data))) if manifest else None
        except (ValueError, KeyError, TypeError, msgspec.DecodeError) as error:
            hint = "Restore it from a backup, or move it away and run `shelf fsck --fix`"
            raise Damaged(f"{self.key(tag)} in {self._store.location} is damaged: {error}", hint) from error

    def forget(self, tag: str) -> None:
        """For a process that outlives the mending of a file."""
        self._read.pop(tag, None)

    def filed_tags(self) -> set[str]:
        names = (info.key.rpartition("/")[2] for info in self._store.walk(f"{self._channel}/releases/"))
        return set(filter(is_tag, (name.removesuffix(".json") for name in names)))

    def stored_tags(self) -> set[str]:
        """Of every release that has left a file or a manifest."""
        filed = self.filed_tags()
        others = {name for name in self._store.folders() if is_tag(name) and parse_tag(name).channel == self._channel}
        return filed | {tag for tag in others - filed if self._store.stat(f"{tag}/manifest.json")}

    def file(self, releases: Iterable[Release]) -> None:
        def write(release: Release) -> None:
            data = msgspec.json.encode(replace(release, **Release.FATE))
            with suppress(ConditionFailed):  # another writer has filed it
                self._store.write(self.key(release.tag), data)

        with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
            list(pool.map(write, releases))

    def _from_manifest(self, manifest: dict[str, Any]) -> Release:
        stored = self._store.read(f"{manifest['tag']}/requirements.txt")
        requirements = stored.data.decode() if stored else ""
        base_url = re.search(rf" @ (\S+)/{re.escape(self._channel)}/blobs/", requirements)
        fields = {name: value for name, value in manifest.items() if name in Release.__struct_fields__}
        fields |= {"files": (), "base_url": base_url[1] if base_url else self._store.url}
        files = tuple(self._entry(file, requirements) for file in manifest["files"])
        return replace(msgspec.convert(fields, Release), files=files, format=format_of_manifest(manifest))

    def signed_companions(self, tag: str) -> list[str]:
        claim = self._claim(tag)
        return [companion.name for companion in claim.byproducts] if claim else []

    def _as_signed(self, release: Release) -> Release:
        """A manifest lacks some of what a signature covers."""
        claim = self._claim(release.tag)
        signed = msgspec.convert(claim.release | {"base_url": release.base_url}, Release) if claim else release
        return signed if (signed.tag, signed.content) == (release.tag, release.content) else release

    def _claim(self, tag: str) -> _Claim | None:
        """What its statement says. Only a reader that trusts a key can check that."""
        stored = self._store.read(statement_key(tag))
        if stored is None:
            return None
        try:
            envelope = msgspec.json.decode(checked_json(stored.data), type=_Envelope)
            return msgspec.json.decode(checked_json(envelope.payload), type=_Statement).predicate
        except (ValueError, msgspec.DecodeError) as error:
            raise blobs.damaged(self._store, statement_key(tag)) from error

    def _entry(self, described: dict[str, Any], requirements: str) -> Entry:
        fields = {name: value for name, value in described.items() if name in Entry.__struct_fields__}
        fields["debug"] = [{name: file[name] for name in file if name != "path"} for file in fields.get("debug", ())]
        tests = {"has_gpu_test": described["gpu_test"] not in ("none", "uploaded"), "has_suite": "suite" in described}
        entry = with_metadata(self._store, self._channel, msgspec.convert(fields | tests, Entry))
        line = next((line for line in requirements.splitlines() if line.endswith(entry.sha256)), "")
        pythons = tuple(f"cp3{minor}" for minor in re.findall(r'python_version == "3\.(\d+)"', line))
        return replace(entry, only_for=pythons) if entry.kind == "dependency" else entry


def _of_tag(release: Release, tag: str) -> Release:
    if release.tag != tag:
        raise ValueError(f"it is that of {release.tag}")
    return release


def with_metadata(store: Store, channel: str, entry: Entry) -> Entry:
    """With what the METADATA beside its blob says."""
    stored = store.read(entry.path(channel) + blobs.METADATA)
    if stored is None:
        return entry
    requires_python = message_from_bytes(stored.data)["Requires-Python"]
    return replace(entry, metadata_sha256=sha256_of([stored.data]), requires_python=requires_python or None)
