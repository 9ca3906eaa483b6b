"""The manifest that `shelf github export` leaves beside a release's files."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from shelf_index.channel import Evidence
from shelf_index.json_input import check_json_size, checked_json


class ExportedFile(msgspec.Struct, frozen=True):
    filename: str
    sha256: str
    evidence: tuple[Evidence, ...] = ()

    @property
    def failures(self) -> tuple[Evidence, ...]:
        """Nobody's word is taken for a pass. The logs stayed in the other store."""
        return tuple(replace(result, log="", junit="") for result in self.evidence if result.status == "failed")


class _Manifest(msgspec.Struct, frozen=True):
    format: int
    tag: str
    channel: str
    files: list[ExportedFile]


def exported_files(path: Path) -> list[ExportedFile] | None:
    """None for a file that is not such a manifest."""
    try:
        check_json_size(path.stat().st_size)
        return msgspec.json.decode(checked_json(path.read_bytes()), type=_Manifest).files
    except (ValueError, msgspec.DecodeError):
        return None
