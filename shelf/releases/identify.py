"""Says which release an image or a Python holds, by the hashes of its installed files, and what differs from it."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pydantic import BaseModel

from shelf.channels.listing import channels
from shelf.channels.store import open_store
from shelf.config.settings import Settings
from shelf.config.toolchain import ANY_ARCH, Toolchain
from shelf.signing.files import believed_zip
from shelf.signing.releases import judged
from shelf.toolchains.base import Builder, Command
from shelf.toolchains.choice import make_builder
from shelf.toolchains.environment import ask
from shelf.wheels.libraries import installed_path
from shelf_index.accounts.soundness import Soundness, soundness_of
from shelf_index.channel import Channel, Entry, Named
from shelf_index.errors import Refused, UsageError
from shelf_index.notify import Notify
from shelf_index.state.pythons import fits, serving
from shelf_index.state.records import Release, same_torch

_MOST_COMPARED = 8  # releases, of those that match best


class Installed(BaseModel):
    """From inside/installed.py."""

    python: str
    versions: dict[str, str]
    files: dict[str, dict[str, str | None]]


@dataclass(frozen=True)
class Deviation:
    project: str
    kind: str  # missing, replaced, changed or torch
    expected: str
    found: str | None
    files: Sequence[str] = ()

    def __str__(self) -> str:
        if self.kind == "changed":
            return f"{self.project} {self.expected} has changed or missing files: {', '.join(self.files)}"
        return f"{self.project} is {self.found or 'not installed'}, and the release has {self.expected}"


@dataclass(frozen=True)
class Identity:
    named: Named
    release: Release
    deviations: list[Deviation]
    alike: dict[str, Soundness]  # the other releases that fit as well


def identify(settings: Settings, image: str | None, python: str, notify: Notify) -> Identity | None:
    toolchain = Toolchain(builder="container").model_copy(update={"image": {ANY_ARCH: image}}) if image else Toolchain()
    builder = make_builder(settings, "identify", toolchain, ANY_ARCH, notify)
    installed = _look(builder, python, ())
    candidates = {channel: _same_versions(channel, installed) for channel in channels(open_store(settings))}
    projects = sorted({entry.project for entries in candidates.values() for entry in entries})
    comparison = _Comparison(_look(builder, python, projects))

    ranked = []
    for channel, entries in candidates.items():
        state = channel.read()
        # A wheel with a changed file is still evidence, but less than one that is whole.
        worth = {entry.short_digest: 1 if comparison.changed_files(channel, entry) else 2 for entry in entries}
        own = {entry.short_digest for entry in entries if entry.kind == "wheel"}
        for place, tag in enumerate(state.tags if own else ()):
            held = state.releases[tag].held.split()
            if not own.isdisjoint(held):
                score = sum(worth.get(digest, 0) for digest in held)
                ranked.append(((score, -len(held), place), Named(tag, channel, state)))
    ranked.sort(key=lambda pair: pair[0], reverse=True)

    best = [named for rank, named in ranked if rank[0] == ranked[0][0][0]]
    best = list(map(judged, best[:_MOST_COMPARED]))
    if not best:
        return None
    found = {named.name: list(comparison.deviations(named)) for named in best}
    closest = min(best, key=lambda named: (_is_doubted(named), len(found[named.name])))
    tied = [named for named in best if found[named.name] == found[closest.name]]
    soundness = {named.name: soundness_of(named.state, _release_of(named)) for named in tied}
    chosen = _to_report([named for named in tied if _is_doubted(named) == _is_doubted(closest)], soundness)
    alike = {tag: theirs for tag, theirs in soundness.items() if tag != chosen.name}
    return Identity(chosen, _release_of(chosen), found[chosen.name], alike)


def _to_report(tied: Sequence[Named], soundness: Mapping[str, Soundness]) -> Named:
    """The image could be any of them. So an unsound one is named, unless a sound one is the very same thing."""
    sound = [named for named in tied if soundness[named.name].verdict != "unsound"]
    for named in tied:
        if _whole_of(named) not in map(_whole_of, sound):
            return named
    return sound[0]


def _whole_of(named: Named) -> object:
    release = _release_of(named)
    return release.content, release.runtime_env


def _release_of(named: Named) -> Release:
    assert named.release
    return named.release


def _is_doubted(named: Named) -> bool:
    return bool(named.state.releases[named.name].doubt)


def _look(builder: Builder, python: str, projects: Sequence[str]) -> Installed:
    try:
        return Installed.model_validate(
            ask(builder, Command(python, [*builder.script(python, "installed"), *projects]))
        )
    except Refused as error:
        raise UsageError(f"cannot run {python}: {error.message}", "Name the interpreter with --python") from None


def _same_versions(channel: Channel, installed: Installed) -> list[Entry]:
    state = channel.read()
    entries = (state.by_short_digest[digest] for digest in state.held if digest in state.by_short_digest)
    same = [entry for entry in entries if installed.versions.get(entry.project) == entry.version]
    return [entry for entry in same if fits(entry, installed.python)]


class _Comparison:
    def __init__(self, installed: Installed) -> None:
        self._installed = installed
        self._changed: dict[str, list[str]] = {}

    def deviations(self, named: Named) -> Iterator[Deviation]:
        release, versions = named.release, self._installed.versions
        assert release
        for entry in serving(release.installable, self._installed.python):
            found = versions.get(entry.project)
            if found != entry.version:
                yield Deviation(entry.project, "replaced" if found else "missing", entry.version, found)
            elif not release.retired and (files := self.changed_files(named.channel, entry)):
                yield Deviation(entry.project, "changed", entry.version, found, files)
        torch = versions.get("torch")
        if release.torch and not (torch and same_torch(torch, release.torch) and len(torch) >= len(release.torch)):
            yield Deviation("torch", "torch", release.torch, torch)

    def changed_files(self, channel: Channel, entry: Entry) -> list[str]:
        if entry.sha256 not in self._changed:
            hashes = self._installed.files.get(entry.project, {})
            listed = _record(channel, entry)
            self._changed[entry.sha256] = [path for path, digest in listed.items() if hashes.get(path) != digest]
        return self._changed[entry.sha256]


def _record(channel: Channel, entry: Entry) -> dict[str, str]:
    """The hash of each file that lands in site-packages. Installers rewrite scripts."""
    with believed_zip(channel, entry) as wheel:
        name = next(name for name in wheel.namelist() if name.endswith(".dist-info/RECORD") and name.count("/") == 1)
        rows = [row for row in csv.reader(io.StringIO(wheel.read(name).decode())) if row]
    hashes = {installed_path(path): digest.rstrip("=") for path, digest, *_ in rows if digest.startswith("sha256=")}
    kept = (path for path in hashes if not path.partition("/")[0].endswith(".data") and "__pycache__" not in path)
    return {path: hashes[path] for path in kept}
