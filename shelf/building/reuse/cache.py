"""Finds the earlier build with a cell's key, and says whether it can be taken without building again."""

import logging
from collections.abc import Iterator, Mapping
from functools import cached_property

from shelf.building.plan.cell import Cell
from shelf.building.plan.request import Request
from shelf.building.reuse.builds import Compiled, Stored, find_compiled
from shelf.channels.history import PastBuild, past_builds
from shelf.signing.files import believed_record, reusable
from shelf.signing.trust import Unsigned
from shelf.toolchains.requirement_cache import Lock
from shelf.wheels.record import BuildRecord
from shelf_index.channel import Channel, ChannelState, Entry, list_channels
from shelf_index.state.formats import UnreadableState
from shelf_index.state.records import newest_first
from shelf_index.stores import Store

logger = logging.getLogger(__name__)

Earlier = Stored | Compiled


class BuildCache:
    """Reads each thing once; make a new one to look again."""

    def __init__(self, store: Store, request: Request) -> None:
        self._store = store
        self._request = request
        self._channels: dict[str, tuple[Channel, ChannelState]] = {}
        self._histories: dict[tuple[str, str], list[PastBuild]] = {}
        self._records: dict[tuple[str, str], BuildRecord] = {}
        self._believed: dict[tuple[str, tuple[Entry, ...]], tuple[Entry, ...]] = {}
        self._unsigned: dict[str, str] = {}  # why a build with that key was passed over

    def find(self, cell: Cell) -> Earlier | None:
        """The build that spares the cell its own."""
        earlier = self.candidate(cell)
        if earlier is None or self.doubt(cell, earlier):
            return None
        if isinstance(earlier, Stored) and not earlier.entry.usable:
            return None
        return earlier

    def candidate(self, cell: Cell) -> Earlier | None:
        """The build with the cell's key that is settled for this plan, else the newest. It may be yanked."""
        channel, compiled = cell.environment.channel, find_compiled(cell)
        own = list(self._answers(cell, channel))
        for made, files in own:
            if files[0].usable and self._is_settled(made, files):
                return self._stored(channel, made, files)
        if compiled and (not own or compiled.made.plan == self._request.id or compiled.made.at > own[0][0].at):
            return compiled
        if own:
            return self._stored(channel, *own[0])
        return None if cell.why_unnamed else self._elsewhere(cell)

    def doubt(self, cell: Cell, earlier: Earlier) -> str:
        """Why only a build can tell whether this is what the cell would give. Empty if it is certain."""
        files = earlier.files if isinstance(earlier, Stored) else ()
        if self._is_settled(earlier.made, files):
            return ""
        if cell.rebuild:
            return "--rebuild"
        return self._unnamed_input(cell, earlier)

    def yanked(self, cell: Cell) -> Entry | None:
        """A yanked wheel that the cell is certain to give again."""
        earlier = self.candidate(cell)
        if isinstance(earlier, Stored) and earlier.entry.yanked is not None and not self._unnamed_input(cell, earlier):
            return earlier.entry
        return None

    def latest(self, cell: Cell) -> BuildRecord | None:
        """The record of the recipe's last wheel in the cell's channel, whatever its key."""
        state = self._open(cell.environment.channel)[1]
        assets = (asset for asset in state.current_assets() if asset.recipe == cell.recipe.name)
        entry = state.latest_build(cell.recipe.name, cell.environment.facts.python) or next(assets, None)
        try:
            return self._record(cell.environment.channel, entry) if entry else None
        except Unsigned:
            return None

    def why_unsigned(self, cell: Cell) -> str:
        """Why the store's build with the cell's key is not believed. Empty if it is, or if there is none."""
        self.candidate(cell)
        return self._unsigned.get(cell.key, "")

    def lock(self, cell: Cell) -> Lock:
        if self._request.upgrade_requirements:
            return Lock({}, self._request.id)
        python, pins = self._last_requirements(cell)
        latest = self.latest(cell) if "cargo" in cell.environment.facts.programs else None
        return Lock(pins, is_binding=python == cell.environment.facts.python, files=latest.lock_files if latest else {})

    def cache_id(self, cell: Cell) -> str:
        """Later builds go on from a --rebuild's objects, and never return to those that it did without."""
        history = self._history(cell, cell.environment.channel)
        return cell.rebuild or (history[0].cache_id if history else "")

    def sibling_versions(self, cell: Cell) -> dict[str, str]:
        """By recipe. One that is still to be built or stamped is left out."""
        versions = {}
        for sibling in cell.all_siblings:
            found = self.find(sibling)
            awaits_stamp = self._request.publish and isinstance(found, Stored) and not found.serves(sibling)
            if found and not awaits_stamp:
                versions[sibling.recipe.name] = found.version
        return versions

    def _last_requirements(self, cell: Cell) -> tuple[str, Mapping[str, str]]:
        """The Python and the pins of the recipe's last build, for the cell's Python if there was one."""
        history = self._history(cell, cell.environment.channel)
        for made in history:
            if made.python == cell.environment.facts.python:
                return made.python, made.requirements
        if history:
            return history[0].python, history[0].requirements
        latest = self.latest(cell)
        return (latest.python, latest.build_requirements) if latest else ("", {})

    def _is_settled(self, made: PastBuild, files: tuple[Entry, ...]) -> bool:
        is_released = bool(files) and all(file.sha256 in self._request.released for file in files)
        return made.plan == self._request.id or is_released

    def _unnamed_input(self, cell: Cell, earlier: Earlier) -> str:
        if cell.why_unnamed:
            return cell.why_unnamed
        if earlier.record.native:
            return "it is compiled for the builder's own CPU"
        if earlier.record.had_network and not cell.environment.builder.fingerprint:
            return "its compile kept the network, for the remote compiler cache"
        if self._request.upgrade_requirements:
            return "--upgrade-requirements"
        if earlier.made.python == cell.environment.facts.python and isinstance(earlier, Stored):
            for name, pin in self._last_requirements(cell)[1].items():
                if earlier.made.requirements.get(name, pin) != pin:
                    return f"build requirement {earlier.made.requirements[name]} → {pin}"
        versions = self.sibling_versions(cell)
        for name in (sibling.recipe.name for sibling in cell.all_siblings):
            if name not in versions:
                return f"sibling {name} may change"
            if versions[name] != earlier.made.siblings.get(name):
                return f"sibling {name} has changed"
        return ""

    def _answers(self, cell: Cell, channel: str) -> Iterator[tuple[PastBuild, tuple[Entry, ...]]]:
        """The channel's files that a build with the cell's key has given, newest first."""
        for made, files in self._claims(cell, channel):
            if (channel, files) not in self._believed:
                try:
                    self._believed[channel, files] = reusable(self._open(channel)[0], files)
                except Unsigned as error:
                    self._believed[channel, files] = ()
                    self._unsigned.setdefault(cell.key, error.message)
            if believed := self._believed[channel, files]:
                yield made, believed

    def _claims(self, cell: Cell, channel: str) -> Iterator[tuple[PastBuild, tuple[Entry, ...]]]:
        state = self._open(channel)[1]
        entries = state.built_assets() if cell.recipe.output.assets else state.wheels()
        by_slot = {entry.slot: entry for entry in entries if entry.recipe == cell.recipe.name and not entry.collecting}
        for made in self._history(cell, channel):
            if made.key == cell.key and made.files and all(slot in by_slot for slot in made.files):
                yield made, tuple(by_slot[slot] for slot in made.files)
        # A store that `sync` made has no history.
        for entry in newest_first(by_slot.values()):
            if entry.key == cell.key:
                files = [entry] if entry.kind == "wheel" else [e for e in by_slot.values() if e.key == entry.key]
                yield PastBuild(key=cell.key, python="", at=entry.published_at), tuple(files)

    def _elsewhere(self, cell: Cell) -> Stored | None:
        for channel in list(self._all_channels):
            suits = "arch" not in cell.recipe.varies or channel.endswith(f"-{cell.environment.arch}")
            if not suits or channel == cell.environment.channel:
                continue
            try:
                made, files = next(self._answers(cell, channel), (None, ()))
            except UnreadableState as error:
                self._all_channels.remove(channel)
                logger.warning("no build is reused from %s: %s", channel, error.message)
                continue
            if made and files[0].usable:
                return self._stored(channel, made, files)
        return None

    def _stored(self, channel: str, made: PastBuild, files: tuple[Entry, ...]) -> Stored:
        record = self._record(channel, files[0])
        if not made.plan:
            facts = {"python": record.python, "siblings": record.siblings, "requirements": record.build_requirements}
            made = made.model_copy(update=facts)
        return Stored(self._open(channel)[0], files, record, made)

    def _record(self, channel: str, entry: Entry) -> BuildRecord:
        if (channel, entry.slot) not in self._records:
            found = believed_record(self._open(channel)[0], entry)
            self._records[channel, entry.slot] = BuildRecord.model_validate(found)
        return self._records[channel, entry.slot]

    def _open(self, name: str) -> tuple[Channel, ChannelState]:
        if name not in self._channels:
            channel = Channel(self._store, name)
            self._channels[name] = channel, channel.read()
        return self._channels[name]

    def _history(self, cell: Cell, channel: str) -> list[PastBuild]:
        if (channel, cell.recipe.name) not in self._histories:
            self._histories[channel, cell.recipe.name] = past_builds(self._store, channel, cell.recipe.name)
        return self._histories[channel, cell.recipe.name]

    @cached_property
    def _all_channels(self) -> list[str]:
        return list_channels(self._store)
