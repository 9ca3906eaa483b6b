"""The content of a channel's state.json, and the questions that it answers."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import msgspec
from msgspec.structs import replace

from shelf_index.names import parse_tag
from shelf_index.state.base import Record
from shelf_index.state.evidence import merged
from shelf_index.state.pythons import first_for_each_python, first_of_each_tag, fits, overlap
from shelf_index.state.records import Alias, Claim, Entry, Project, Release, Summary, newest_first, same_torch

FORMAT = 3
NEWS = "news.js"  # in a channel's folder: what has become known since each page for people was written


class ChannelState(Record, frozen=True, dict=True, gc=True):
    format: int  # as it is stored. An older one is converted as it is read, and the next change writes the newest
    name: str
    generation: int  # 0 for a channel that does not exist yet
    serial: int = 0  # the highest of its wheels'
    sweeps: int = 0  # how many claims collectors have made
    claims: dict[str, Claim] = msgspec.field(default_factory=dict)
    aliases: dict[str, Alias] = msgspec.field(default_factory=dict)
    releases: dict[str, Summary] = msgspec.field(default_factory=dict)  # oldest first
    unfiled: dict[str, Release] = msgspec.field(default_factory=dict)  # whose own files may not be written yet
    released: dict[str, Entry] = msgspec.field(default_factory=dict)  # files that only releases hold, by their path
    file_pages: dict[str, int] = msgspec.field(default_factory=dict)  # the generation of each file's page
    other_pages: dict[str, int] = msgspec.field(default_factory=dict)  # the same for the rest, by path
    projects: dict[str, Project] = msgspec.field(default_factory=dict)
    assets: dict[str, Project] = msgspec.field(default_factory=dict)  # by recipe

    @property
    def awaits_upgrade(self) -> bool:
        """Whether an older shelf wrote it, so that the next change writes all pages for people anew."""
        return self.generation > 0 and (self.format < FORMAT or NEWS not in self.other_pages)

    @property
    def project_names(self) -> set[str]:
        """Also of those that only releases hold, such as dependencies."""
        return {*self.projects, *(entry.project for entry in self.released.values() if entry.kind != "asset")}

    def wheels(self) -> Iterator[Entry]:
        for project in self.projects.values():
            yield from project.wheels.values()

    def find(self, filename: str) -> Entry | None:
        return next((p.wheels[filename] for p in self.projects.values() if filename in p.wheels), None)

    def up_to_date(self, entry: Entry) -> Entry:
        """A release's entry with the evidence and the yank that have come since."""
        project = self.projects.get(entry.project) if entry.kind == "wheel" else None
        live = project.wheels.get(entry.filename) if project else None
        if live and live.sha256 == entry.sha256:
            return live
        held = self.released.get(f"{entry.sha256}/{entry.filename}")
        if held and held.evidence != entry.evidence:
            return replace(entry, evidence=merged(entry.evidence, held.evidence))
        return entry

    def built_assets(self) -> Iterator[Entry]:
        """The files of every asset build. Those of one build share their key and their serial."""
        for builds in self.assets.values():
            yield from builds.wheels.values()

    def current_assets(self) -> list[Entry]:
        """For each asset recipe, the files last built or reused, unless they were yanked."""
        current = []
        for recipe in sorted(self.assets):
            usable = [asset for asset in self.assets[recipe].wheels.values() if asset.usable]
            newest = max((asset.serial for asset in usable), default=0)
            current += [asset for asset in usable if asset.serial == newest]
        return current

    def latest_build(self, recipe: str, python: str) -> Entry | None:
        """The recipe's last build for this Python, else for any."""
        builds = newest_first(wheel for wheel in self.wheels() if wheel.recipe == recipe and not wheel.collecting)
        return next((wheel for wheel in builds if fits(wheel, python)), builds[0] if builds else None)

    def current(self) -> list[Entry]:
        """For each project and Python, the wheel last built, reused or uploaded, unless it was yanked."""
        return [wheel for project in sorted(self.projects) for wheel in self.current_of(project)]

    def current_of(self, project: str) -> list[Entry]:
        return first_for_each_python(self.projects[project].latest)

    def torch_setters(self) -> list[Entry]:
        """The latest wheel built against torch for each Python, newest first. They set the channel's torch."""
        latest = (wheel for project in self.projects.values() for wheel in project.latest)
        return first_of_each_tag(newest_first(wheel for wheel in latest if wheel.torch))

    def listed(self, project: str) -> list[Entry]:
        """What the rolling index shows, yanked wheels included."""
        wheels = [wheel for wheel in self.projects[project].wheels.values() if not (wheel.collecting or wheel.replaced)]
        setters = self.torch_setters() if any(wheel.torch for wheel in wheels) else []
        return [wheel for wheel in wheels if not moved_on_from(wheel, setters)]

    @cached_property
    def held(self) -> set[str]:
        """The short digests of all files of releases that are not retired."""
        return set(" ".join(summary.held for summary in self.releases.values() if not summary.retired).split())

    def files(self) -> Iterator[Entry]:
        """Every entry whose blob must exist."""
        yield from self.wheels()
        yield from self.built_assets()
        yield from (entry for entry in self.released.values() if entry.short_digest in self.held)

    @cached_property
    def by_short_digest(self) -> dict[str, Entry]:
        entries = (*self.released.values(), *self.built_assets(), *self.wheels())
        return {entry.short_digest: entry for entry in entries}

    def files_of(self, tag: str) -> list[Entry]:
        """As they are today. A retired release's may be gone."""
        digests = self.releases[tag].held.split()
        return [self.by_short_digest[digest] for digest in digests if digest in self.by_short_digest]

    def holders(self, entries: Iterable[Entry]) -> list[str]:
        """The tags of the releases that hold any of these files, lowest first."""
        digests = {entry.short_digest for entry in entries}
        return in_order(tag for tag, summary in self.releases.items() if not digests.isdisjoint(summary.held.split()))

    def tag_of(self, name: str) -> str | None:
        """Of the release with this tag, or of the one that this alias points at."""
        if name in self.aliases:
            return self.aliases[name].tag
        return name if name in self.releases else None

    def aliases_of(self, tag: str) -> list[str]:
        return self._aliases_by_tag.get(tag, [])

    @cached_property
    def _aliases_by_tag(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in sorted(self.aliases):
            found.setdefault(self.aliases[name].tag, []).append(name)
        return found

    @cached_property
    def tags(self) -> list[str]:
        """Lowest first."""
        return in_order(self.releases)

    def tag_before(self, tag: str) -> str | None:
        """What a release is compared with: the next lower one that existed then, and whose files are still kept."""
        if self.releases[tag].retired:
            return None
        for other in reversed(self.tags[: self.tags.index(tag)]):
            if self._ages[other] < self._ages[tag] and not self.releases[other].retired:
                return other
        return None

    @cached_property
    def _ages(self) -> dict[str, int]:
        return {tag: number for number, tag in enumerate(self.releases)}

    def names(self) -> list[str]:
        return [self.name, *self.releases, *self.aliases] if self.generation else []


def moved_on_from(wheel: Entry, setters: list[Entry]) -> bool:
    # Most channels have one torch, and comparing tags for each of their wheels would be slow.
    if wheel.torch is None or all(setter.torch == wheel.torch for setter in setters):
        return False
    return not same_torch(wheel.torch, next((setter.torch for setter in setters if overlap(setter, wheel)), None))


def empty_state(name: str) -> ChannelState:
    return ChannelState(FORMAT, name, 0)


def in_order(tags: Iterable[str]) -> list[str]:
    return sorted(tags, key=lambda tag: parse_tag(tag).order)
