"""A file's trail: all that it takes to build it again but the source, as a zip beside it. Its log is private."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from shelf.signing.files import read_companion
from shelf.wheels.record import SourceRecord
from shelf_index import blobs
from shelf_index.channel import Channel, Entry
from shelf_index.errors import UsageError
from shelf_index.json_input import checked_json

MAX_BYTES = 256 << 20
_FACTS = "trail.json"


class _Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)  # an upload has no trail, and is spared the time


class ProjectState(_Stored):
    commit: str
    has_changes: bool


class Facts(_Stored):
    format: int = 1
    recipe: dict[str, Any]  # with every layer applied. It names its files by their place in the trail
    toolchain: dict[str, Any]  # less `setup` and `engine_args`, which can hold a login and belong to one machine
    image_id: str | None = None
    interpreter: str
    inputs: dict[str, str]  # of the key
    source: SourceRecord
    content: str = ""  # for a source folder: a digest of its files alone
    root: str  # the project's folder, from which the recipe's paths can be followed in another checkout
    project: ProjectState | None = None  # None outside git
    requirements: dict[str, str] = {}
    siblings: dict[str, str] = {}


@dataclass(frozen=True)
class Trail:
    facts: Facts
    files: Mapping[str, bytes]  # patches, scripts and smoke.py

    def __post_init__(self) -> None:
        if sum(map(len, self.files.values())) > MAX_BYTES:
            hint = "Move large data to a further source, under [[source.extra]]"
            raise UsageError(f"a recipe's patches and scripts are over the limit of {MAX_BYTES >> 20} MiB", hint)

    def with_locks(self, requirements: Mapping[str, str], siblings: Mapping[str, str]) -> "Trail":
        """With what only the compile has settled."""
        facts = self.facts.model_copy(update={"requirements": dict(requirements), "siblings": dict(siblings)})
        return Trail(facts, self.files)

    def packed(self) -> bytes:
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w") as archive:
            for name, content in {_FACTS: self.facts.model_dump_json(indent=2).encode(), **self.files}.items():
                member = zipfile.ZipInfo(name)
                member.external_attr = 0o644 << 16
                archive.writestr(member, content, zipfile.ZIP_DEFLATED)
        return data.getvalue()


def read_trail(channel: Channel, entry: Entry) -> Trail | None:
    """None for an upload, and for what an earlier shelf built."""
    suffix = blobs.of_the_build(entry, blobs.TRAIL)
    data = read_companion(channel, entry, suffix)
    if data is None:
        return None
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > 2 * MAX_BYTES:
                raise ValueError
            files = {name: archive.read(name) for name in archive.namelist()}
        return Trail(Facts.model_validate_json(checked_json(files.pop(_FACTS))), files)
    except (zipfile.BadZipFile, ValueError, KeyError) as error:
        raise blobs.damaged(channel.store, entry.path(channel.name) + suffix) from error
