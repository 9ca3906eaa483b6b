"""Gives a sound wheel a build tag. Unlike a build's stamp it repairs nothing: only WHEEL and RECORD change."""

import csv
import hashlib
import io
from dataclasses import replace
from pathlib import Path

from zlib_ng import zlib_ng

from shelf.wheels.archive import Archive
from shelf.wheels.dist_info import DistInfo
from shelf.wheels.record_file import UNLISTED, render_record
from shelf.wheels.stamp import with_build_field
from shelf.wheels.zip_format import STORED, Member
from shelf.wheels.zip_writer import ZipWriter


def with_build_tag(wheel: Path, build_tag: str, out_dir: Path) -> Path:
    """The same wheel and tag give the same bytes. A signature of the old RECORD is left out."""
    with Archive(wheel) as source:
        info = DistInfo(source)
        path = out_dir / str(replace(info.name, build_tag=build_tag))
        wheel_file = with_build_field(info.wheel, build_tag)
        new_files = {f"{info.folder}/WHEEL": wheel_file, f"{info.folder}/RECORD": _record(source, info, wheel_file)}
        replaced = {*new_files, *(f"{info.folder}/{name}" for name in UNLISTED)}
        with path.open("wb") as file:
            output = ZipWriter(file)
            for member in source.members.values():
                if member.name not in replaced:
                    output.add(member, source.packed(member))
            for name, data in new_files.items():  # not deflated, so that no version of zlib changes them
                output.add(Member(name, len(data), zlib_ng.crc32(data), STORED, packed_size=len(data)), [data])
            output.finish()
        source.require_unchanged()
    return path


def _record(source: Archive, info: DistInfo, wheel_file: bytes) -> bytes:
    replaced = {f"{info.folder}/{name}" for name in ("WHEEL", *UNLISTED)}
    old = b"".join(source.chunks(source.members[f"{info.folder}/RECORD"])).decode()
    kept = io.StringIO()
    writer = csv.writer(kept, lineterminator="\n")
    for row in csv.reader(io.StringIO(old, newline="")):
        if row and row[0] not in replaced:
            writer.writerow(row)
    new_row = f"{info.folder}/WHEEL", hashlib.sha256(wheel_file).digest(), len(wheel_file)
    return kept.getvalue().encode() + render_record(info.folder, [new_row])
