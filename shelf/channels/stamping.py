"""A free name for a wheel whose own is taken. Its version stays, since other packages may pin it."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from msgspec import structs
from packaging.utils import parse_wheel_filename

from shelf.support.hashing import file_digest
from shelf.wheels.build_tag import with_build_tag
from shelf.wheels.dist_info import WheelName
from shelf_index.channel import ChannelState, Entry
from shelf_index.errors import Conflict
from shelf_index.state.changes import require_unbound
from shelf_index.state.records import SHORT_DIGEST, Project


def conflict_over_name(state: ChannelState, wheel: Entry) -> Conflict | None:
    try:
        require_unbound(state, [wheel])
    except Conflict as conflict:
        hint = "A published name never changes its content. `shelf publish --stamp` gives the wheel a build tag"
        return Conflict(conflict.message, hint)
    return None


def stamped_copy(state: ChannelState, wheel: Entry, path: Path, folder: Path) -> Path:
    """Its build tag is the time and the start of the wheel's digest, by which a rerun finds the copy that it made."""
    ending = f"_{wheel.sha256[:SHORT_DIGEST]}"
    name, numbers = WheelName.parse(wheel.filename), [0]
    for filename in _filenames(state, wheel.project):
        other = WheelName.parse(filename)
        if other.version != name.version or not other.build_tag:
            continue
        numbers += parse_wheel_filename(filename)[2][:1]
        if other.build_tag.endswith(ending) and other == replace(name, build_tag=other.build_tag):
            copy = with_build_tag(path, other.build_tag, folder)
            if not conflict_over_name(state, structs.replace(wheel, filename=copy.name, sha256=file_digest(copy))):
                return copy
    # Of two wheels of one version, an index gives the higher build tag.
    number = max(int(datetime.now(UTC).strftime("%Y%m%d%H%M%S")), max(numbers) + 1)
    return with_build_tag(path, f"{number}{ending}", folder)


def _filenames(state: ChannelState, project: str) -> Iterator[str]:
    held = state.projects.get(project, Project())
    yield from held.wheels
    yield from held.retired
    for entry in state.released.values():
        if entry.kind == "wheel" and entry.project == project:
            yield entry.filename
