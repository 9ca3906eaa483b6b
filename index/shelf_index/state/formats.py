"""Each format that has been released, and all that today's shelf must know of the older ones.

Format 1 kept every release whole in the state. Format 2 lacks the keys for waivers, JIT and failed releases.
shelf_index.migration has the steps that need a store.
"""

from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from shelf_index.errors import StoreError
from shelf_index.json_input import checked_json
from shelf_index.state.base import Record
from shelf_index.state.channel_state import FORMAT, ChannelState
from shelf_index.state.records import Alias, Claim, Entry, Project, Release, Tested
from shelf_index.state.releases import with_releases


class UnreadableState(StoreError):
    """A state that is damaged or of a newer format. It is never rewritten."""


class _Header(msgspec.Struct):
    format: int


class _Format1(Record, frozen=True):
    """Every release lay whole in the state, and serials counted from 1."""

    format: int
    name: str
    generation: int
    serial: int = 0
    sweeps: int = 0
    claims: dict[str, Claim] = msgspec.field(default_factory=dict)
    aliases: dict[str, Alias] = msgspec.field(default_factory=dict)
    releases: dict[str, Release] = msgspec.field(default_factory=dict)
    projects: dict[str, Project] = msgspec.field(default_factory=dict)


def encode(state: ChannelState) -> bytes:
    return msgspec.json.encode(state)


def decode(data: bytes, where: str) -> ChannelState:
    try:
        data = checked_json(data)
        with suppress(msgspec.DecodeError, UnicodeError):
            if (state := msgspec.json.decode(data, type=ChannelState)).format in (2, FORMAT):
                return state
        found = msgspec.json.decode(data, type=_Header).format
        if found > FORMAT:
            message = f"{where} has the newer format {found}, and this shelf knows {FORMAT}"
            raise UnreadableState(message, "Upgrade shelf")
        if found in (2, FORMAT):
            return msgspec.json.decode(data, type=ChannelState)
        return _from_format_1(msgspec.json.decode(data, type=_Format1))
    except (ValueError, KeyError, msgspec.DecodeError) as error:
        hint = "Restore it from a backup, or move it away. Then run `shelf fsck --fix`"
        raise UnreadableState(f"{where} is damaged: {error}", hint) from error


def milliseconds(time: str) -> int:
    return int(datetime.fromisoformat(time).timestamp() * 1000)


def awaits_upgrade(state: ChannelState, key: str) -> bool:
    """Whether this is a page for people that an older shelf wrote in its own way."""
    return state.awaits_upgrade and "/simple/" not in key and key.endswith(("/", ".html", ".js"))


def is_older_front_page(page: bytes) -> bool:
    return b'<meta name="shelf:front" ' in page


def format_of_manifest(manifest: dict[str, Any]) -> int:
    """Formats 2 and 3 render a release alike."""
    if "image" in manifest or any("by" in file for file in manifest["files"]):
        return FORMAT
    return 1


def gpu_test_as_released(release: Release, entry: Entry) -> Tested:
    """A manifest keeps its bytes, and format 1 wrote the last result, from whatever image."""
    for result in reversed(entry.evidence) if release.format == 1 else ():
        if result.kind == "gpu" and result.status != "not run":
            return result.status
    return entry.gpu_test_in(release.image)


def locks_name_pythons(release: Release) -> bool:
    """Lock files keep their bytes, and those of format 1 did not shut other Pythons out."""
    return release.format > 1


def _from_format_1(old: _Format1) -> ChannelState:
    """Every copy of a store gets the same serials, so `sync` can compare them."""
    serial, serials = 0, {}
    wheels = [wheel for project in old.projects.values() for wheel in project.wheels.values()]
    for wheel in sorted(wheels, key=lambda wheel: wheel.serial):
        serials[wheel.filename] = serial = max(serial + 1, milliseconds(wheel.published_at))
    projects = {}
    for name, project in old.projects.items():
        timed = {filename: replace(wheel, serial=serials[filename]) for filename, wheel in project.wheels.items()}
        projects[name] = replace(project, wheels=timed)

    aliases = {}
    for name, alias in old.aliases.items():
        served = [{entry.project for entry in old.releases[move.tag].installable} for move in alias.history]
        aliases[name] = replace(alias, dropped=tuple(sorted(set().union(*served) - served[-1])))
    state = ChannelState(1, old.name, old.generation, serial, old.sweeps, old.claims, aliases, projects=projects)
    return with_releases(state, list(old.releases.values()))
