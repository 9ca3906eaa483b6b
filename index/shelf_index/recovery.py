"""Rebuilds a state that is lost or out of date, from release files, blobs and pages. It writes nothing."""

import html
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from shelf_index import blobs, migration
from shelf_index.errors import StoreError
from shelf_index.json_input import checked_json, parse_json
from shelf_index.names import is_tag, parse_tag
from shelf_index.pages.digests import KEPT
from shelf_index.pages.layout import file_page_key
from shelf_index.release_files import ReleaseFiles, with_metadata
from shelf_index.state.changes import with_wheels
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.formats import milliseconds
from shelf_index.state.records import Action, Alias, Entry, Move, Project, Release, Summary
from shelf_index.state.releases import follow_series, with_releases, with_summary
from shelf_index.stores import Info, Store
from shelf_index.wheel_names import split_wheel_name

T = TypeVar("T")

_LINK = re.compile(r'#sha256=([0-9a-f]{64})"[^>]*?(?: data-yanked="([^"]*)")?>')


@dataclass(frozen=True)
class Recovered:
    state: ChannelState
    losses: list[str]  # what nothing in the store tells


def recover(store: Store, stale: ChannelState, generation: int) -> Recovered:
    """`generation` is that of the channel's pages."""
    if store.is_read_only:
        raise StoreError(
            f"{store.location}/{stale.name}/state.json is missing, or older than the channel's pages",
            "Run `shelf fsck --fix` on the folder or the bucket. If a server or a cache hides the state, mend that: "
            "an older `shelf serve` does",
        )
    recovery = _Recovery(store, stale.name)
    files = ReleaseFiles(store, stale.name)
    stale = migration.completed(stale, files)
    found = [release for tag in files.stored_tags() - set(stale.releases) if (release := files.stored(tag))]
    found.sort(key=lambda release: (release.created.at, parse_tag(release.tag).order))

    state = recovery.with_blobs(stale, found)
    state = with_releases(state, [recovery.with_fate(release) for release in found])
    for tag in stale.releases:
        if kept := recovery.kept(f"{tag}/index.html", Summary):
            own = stale.releases[tag]  # a page tells what became of a release, and never what it holds
            state = with_summary(state, tag, replace(kept, has_failure=own.has_failure, held=own.held))
    state = recovery.with_aliases(state)
    for release in found:
        if parse_tag(release.tag).series not in state.aliases:
            state = follow_series(state, release.tag, replace(release.created, reason="released"))
    digests = " ".join(summary.held for summary in state.releases.values()).split()
    numbers = {"generation": max(generation, 1), "sweeps": state.sweeps + generation}
    state = replace(state, file_pages=dict.fromkeys(digests, generation), **numbers)
    return Recovered(state, [*recovery.losses, "the names of wheels that gc has collected since the state was written"])


class _Recovery:
    def __init__(self, store: Store, channel: str) -> None:
        self.losses: list[str] = []
        self._store = store
        self._channel = channel

    def kept(self, key: str, kind: type[T]) -> T | None:
        """The record that a page for people carries of what it shows."""
        page = self._store.read(key)
        match = KEPT.search(page.data) if page else None
        try:
            return msgspec.json.decode(checked_json(html.unescape(match[1].decode())), type=kind) if match else None
        except (ValueError, msgspec.DecodeError):
            self.losses.append(f"what {key} recorded, since it is damaged")
            return None

    def _object(self, key: str) -> dict[str, Any]:
        """Empty if the file is absent or damaged."""
        stored = self._store.read(key)
        try:
            return dict(parse_json(stored.data)) if stored else {}
        except (ValueError, TypeError):
            self.losses.append(f"what {key} recorded, since it is damaged")
            return {}

    def with_fate(self, release: Release) -> Release:
        key = f"{release.tag}/index.html"
        if summary := self.kept(key, Summary):
            fate = {name: getattr(summary, name) for name in ("base_url", "withdrawn", "retired", "signed_by")}
            return replace(release, **fate)
        page = self._store.read(key)
        if page is None:
            self.losses.append(f"whether {release.tag} was withdrawn or retired")
            return release
        return replace(release, withdrawn=migration.withdrawal_on(page.data))

    def with_aliases(self, state: ChannelState) -> ChannelState:
        aliases = dict(state.aliases)
        for name in self._store.folders():
            if name.startswith(f"{self._channel}-") and not is_tag(name):
                alias = self.kept(f"{name}/index.html", Alias) if self._store.stat(f"{name}/manifest.json") else None
                alias = alias or self._alias_by_manifest(name, aliases.get(name))
                if alias and alias.tag in state.releases:
                    earlier = aliases[name].history if name in aliases else ()
                    moves = [*(move for move in earlier if move not in alias.history), *alias.history]
                    aliases[name] = replace(alias, history=tuple(m for m in moves if m.tag in state.releases))
        return replace(state, aliases=aliases)

    def _alias_by_manifest(self, name: str, known: Alias | None) -> Alias | None:
        manifest, page = self._object(f"{name}/manifest.json"), self._store.read(f"{name}/index.html")
        if manifest.get("channel") != self._channel or (known and known.tag == manifest["tag"]):
            return None
        self.losses.append(f"who moved {name}, and when")
        follows = page is not None and b"follows the highest release" in page.data
        return Alias((Move(manifest["tag"], Action("", manifest["created"]["at"], "recovered")),), follows)

    def with_blobs(self, state: ChannelState, releases: list[Release]) -> ChannelState:
        stored = {info.key: info for info in self._store.walk(f"{self._channel}/blobs/")}
        released = {entry.path(self._channel): entry for release in releases for entry in release.files}
        current = self.kept(f"{self._channel}/index.html", list[Entry]) or []
        newest = {entry.path(self._channel): entry for entry in current if entry.path(self._channel) in stored}
        yanks = self._yanks()

        wheels, bare = [], 0
        for key, info in stored.items():
            if key + blobs.METADATA not in stored or not key.endswith(".whl"):
                continue
            digest, filename = key.split("/")[-2:]
            known = state.find(filename)
            if digest not in yanks and not known and key + blobs.RECORD not in stored:
                continue  # an orphan, or a file that only releases hold
            paged = self.kept(file_page_key(self._channel, digest), Entry)
            paged = paged if paged and paged.filename == filename and paged.serial else None
            found = newest.get(key) or paged or known or released.get(key)
            bare += found is None
            entry = found or self._from_sidecars(info)
            if key not in newest and entry is not known and entry.serial < milliseconds(entry.published_at):
                entry = replace(entry, serial=int(info.modified * 1000))
            wheels.append(replace(entry, kind="wheel", yanked=yanks.get(digest, entry.yanked)))
        if bare:
            self.losses.append(f"the test results and GPU targets of {bare} wheels; `shelf build` runs the tests again")
        if not current:
            self.losses.append("whether an earlier build had been made current again; the latest upload is current")

        # What the store no longer has was collected since.
        projects = {}
        for name, project in state.projects.items():
            gone = {w.filename: w.sha256 for w in project.wheels.values() if w.path(self._channel) not in stored}
            left = {filename: wheel for filename, wheel in project.wheels.items() if filename not in gone}
            projects[name] = replace(project, wheels=left, retired=project.retired | gone)
        assets = dict(state.assets)
        for asset in (entry for entry in newest.values() if entry.kind == "asset"):
            builds = assets.get(asset.recipe or "", Project())
            assets[asset.recipe or ""] = replace(builds, wheels=builds.wheels | {asset.slot: asset})
        state = replace(state, projects=projects, assets=assets, claims={})
        return with_wheels(state, sorted(wheels, key=lambda wheel: (wheel.published_at, wheel.serial)))

    def _yanks(self) -> dict[str, str | None]:
        """For the digest of each wheel that the index lists, why it is yanked."""
        return {link[1]: link[2] and html.unescape(link[2]) for link in self._links()}

    def _links(self) -> Iterator[re.Match[str]]:
        for info in self._store.walk(f"{self._channel}/simple/"):
            if info.key.endswith("/index.html") and (page := self._store.read(info.key)):
                yield from _LINK.finditer(page.data.decode())

    def _from_sidecars(self, info: Info) -> Entry:
        digest, filename = info.key.split("/")[-2:]
        name, at = split_wheel_name(filename), time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(info.modified))
        entry = Entry(filename, digest, info.size, at, project=canonicalize_name(name.project), version=name.version)
        entry = with_metadata(self._store, self._channel, entry)
        record = self._object(info.key + blobs.RECORD)
        facts = {
            name: record[name] for name in ("key", "recipe", "torch", "gpu_runtime", "has_gpu_test") if name in record
        }
        source = record.get("source", {})
        commit = source["digest"] if source.get("kind") == "git" else None
        return replace(entry, commit=commit, has_suite=bool(record.get("suite")), **facts)
