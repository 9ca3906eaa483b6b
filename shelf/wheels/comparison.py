"""Where two builds of one file differ: which members, and within a binary which sections."""

import hashlib
import shutil
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from shelf.gpu.region import Damaged, Region
from shelf.support.hashing import file_digest
from shelf.wheels.elf import MAGIC_64, Elf
from shelf.wheels.payload import payload_of, plain_name

_CHUNK = 1 << 20


@dataclass(frozen=True)
class Difference:
    member: str
    kind: str  # content, mode, missing (from the new build), or added
    sections: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.sections:
            return f"{self.member} differs in {', '.join(self.sections)}"
        words = {"content": "differs", "mode": "has another mode", "missing": "is not built now", "added": "is new"}
        return f"{self.member} {words[self.kind]}"


def compare_wheels(released: Path, rebuilt: Path) -> list[Difference]:
    """By their payloads. Both must have a true RECORD."""
    differences = []
    with zipfile.ZipFile(released) as one, zipfile.ZipFile(rebuilt) as other:
        old, new = payload_of(one).members, payload_of(other).members
        for name in sorted({*old, *new}):
            if name not in old or name not in new:
                differences.append(Difference(name, "missing" if name in old else "added"))
            elif old[name][0] != new[name][0]:
                differences.append(
                    Difference(name, "content", _differing(_member_sections(one, name), _member_sections(other, name)))
                )
            elif old[name] != new[name]:
                differences.append(Difference(name, "mode"))
    return differences


def compare_files(released: Path, rebuilt: Path) -> list[Difference]:
    if file_digest(released) == file_digest(rebuilt):
        return []
    with released.open("rb") as one, rebuilt.open("rb") as other:
        return [Difference(released.name, "content", _differing(_sections(one), _sections(other)))]


def _differing(old: dict[str, str], new: dict[str, str]) -> tuple[str, ...]:
    return tuple(name for name in {**old, **new} if old.get(name) != new.get(name))


def _member_sections(wheel: zipfile.ZipFile, plain: str) -> dict[str, str]:
    name = next(name for name in wheel.namelist() if plain_name(name) == plain)
    with wheel.open(name) as member, tempfile.TemporaryFile() as file:
        shutil.copyfileobj(member, file)
        return _sections(file)


def _sections(file: IO[bytes]) -> dict[str, str]:
    """A digest for each name. Empty unless it is a sound ELF file."""
    region = Region(file, 0, file.seek(0, 2))
    if region.peek(0, len(MAGIC_64)) != MAGIC_64:
        return {}
    digests: dict[str, str] = {}
    try:
        elf = Elf(region)
        for section in elf.sections[1:]:
            name, content = elf.section_name(section), elf.contents(section)
            digest = hashlib.sha256(f"{digests.get(name)} {section.size}".encode())  # several can have one name
            for offset in range(0, content.size, _CHUNK):
                digest.update(content.peek(offset, _CHUNK))
            digests[name] = digest.hexdigest()
    except Damaged:
        return {}
    return digests
