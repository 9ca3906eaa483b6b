"""The one pass that repairs, stamps, hashes and scans a wheel. Untouched members are copied as they are packed."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from threading import Lock
from typing import IO

from zlib_ng import zlib_ng

from shelf.gpu.region import Damaged, Region
from shelf.wheels.archive import CHUNK, Archive
from shelf.wheels.binary import read_binary
from shelf.wheels.dist_info import DistInfo, WheelName
from shelf.wheels.drop import dropped_members
from shelf.wheels.elf import Elf
from shelf.wheels.members import Scanned, map_members, open_member, threads
from shelf.wheels.record_file import UNLISTED, check_record, render_record
from shelf.wheels.relink import Relink, apply_relink, launcher, plan_relinks
from shelf.wheels.report import Binary, Finding, WheelReport, refusal
from shelf.wheels.retag import truly_tagged
from shelf.wheels.rpaths import Edit, clearing_edits, is_portable
from shelf.wheels.scan import make_report
from shelf.wheels.splice import LEVEL, deflate_patched
from shelf.wheels.stamp import Stamp, stamped_files, stamped_name
from shelf.wheels.zip_format import DEFLATED, UNIX, Member
from shelf.wheels.zip_writer import ZipWriter

__all__ = ["Stamp", "rewrite_wheel"]

_EXECUTABLE = 0o100755 << 16  # as a member's attributes


@dataclass(frozen=True, slots=True)
class _Repaired:
    before: Scanned
    after: Scanned
    member: Member
    pieces: tuple[Region | range, ...] = ()  # if it changed: new packed bytes, and ranges of the old ones

    def packed(self, source: Archive) -> Iterator[bytes]:
        for piece in self.pieces or [range(self.member.packed_size)]:
            if isinstance(piece, range):
                yield from source.packed(source.members[self.member.name], piece.start, piece.stop)
            else:
                yield from _chunks(piece)


def rewrite_wheel(
    wheel: Path, out_dir: Path, stamp: Stamp | None = None, *, drop: Sequence[str] = (), python: str | None = None
) -> WheelReport:
    """Write the wheel into `out_dir`, all at once or not at all. The same wheel and stamp give the same bytes.

    A wheel whose RECORD or name is wrong is refused, since rewriting it would hide that. `drop` are globs of
    members to leave out. `python` is the one that it was built for, where no build record tells.
    """
    with Archive(wheel) as source, ExitStack() as stack:
        info = DistInfo(source)
        name = stamped_name(info.name, stamp)
        _refuse_any(source, [finding for finding in info.findings() if finding.code == "identity"])
        out_dir.mkdir(parents=True, exist_ok=True)
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix=".shelf-", dir=out_dir)))

        dropped = dropped_members(source, info.folder, drop)
        keep = _keeper(stack.enter_context(TemporaryFile(dir=out_dir)))
        repaired = _repair_members(source, keep, dropped)
        _refuse_any(source, list(check_record(source, info.folder, {n: r.before for n, r in repaired.items()})))
        repaired = {member.name: repaired[member.name] for member in source.files if member.name not in dropped}
        binaries = [result.before.binary for result in repaired.values() if result.before.binary]
        record = stamp.record if stamp else info.record
        name = truly_tagged(name, binaries, record.python if record else python)
        for relink in plan_relinks(binaries, name):
            repaired |= _relinked(source, relink, name, scratch, keep)

        draft = scratch / str(name)
        grafted = {n: r.after.sha256 for n, r in repaired.items() if n.partition("/")[0].endswith(".libs")}
        with draft.open("wb") as file:
            output = _Output(file, info, name)
            output.write(source, repaired, stamped_files(info, name, stamp, grafted))
            file.flush()
            os.fsync(file.fileno())
        source.require_unchanged()

        with Archive(draft) as result:
            report = make_report(result, DistInfo(result), output.scanned, result.sha256())
        return replace(report, path=draft.replace(out_dir / draft.name))


def _refuse_any(source: Archive, findings: list[Finding]) -> None:
    if findings:
        raise refusal(source.path.name, findings)


def _keeper(store: IO[bytes]) -> Callable[[bytes], Region]:
    """Puts new packed bytes into `store`, until the wheel is written."""
    lock = Lock()

    def keep(piece: bytes) -> Region:
        with lock:
            return Region(store, store.tell(), store.write(piece))

    return keep


def _repair_members(source: Archive, keep: Callable[[bytes], Region], dropped: set[str]) -> dict[str, _Repaired]:
    """Scan every member, and clear the search paths of those that stay."""

    def repair(member: Member) -> _Repaired:
        with open_member(source, member) as (before, contents):
            binary = before.binary
            if not contents or not binary or binary.damage or member.name in dropped:
                return _Repaired(before, before, member)
            if all(map(is_portable, binary.rpaths)):
                return _Repaired(before, before, member)
            stream = deflate_patched(deflaters, source, member, contents, _clear_rpaths(source, member, contents))
            pieces = tuple(piece if isinstance(piece, range) else keep(piece) for piece in stream)
            packed_size = sum(len(piece) if isinstance(piece, range) else piece.size for piece in pieces)
            sha256, crc = _checksums(contents)
            rpaths = tuple(filter(is_portable, binary.rpaths))
            after = Scanned(sha256, replace(binary, rpaths=rpaths, has_runpath=binary.has_runpath and bool(rpaths)))
            return _Repaired(before, after, member._replace(method=DEFLATED, crc=crc, packed_size=packed_size), pieces)

    # Readers wait for deflaters, so they cannot share a pool.
    with threads(source) as deflaters, threads(source) as readers:
        return map_members(readers, repair, source.files)


def _relinked(
    source: Archive, relink: Relink, name: WheelName, scratch: Path, keep: Callable[[bytes], Region]
) -> dict[str, _Repaired]:
    """The patched binary, and its launcher if it was moved, by the name of the member that each replaces."""
    member, path = source.members[relink.binary.path], scratch / "binary"
    with path.open("w+b") as file:
        file.writelines(source.chunks(member))
        _clear_rpaths(source, member, Region(file, 0, member.size))
    apply_relink(relink, path)
    with path.open("rb") as file:
        contents = Region(file, 0, path.stat().st_size)
        patched = _packed(member._replace(name=relink.path), contents, read_binary(relink.path, contents), keep)
    if not relink.is_moved:
        return {member.name: patched}
    script_name, text = launcher(relink, name)
    script = member._replace(name=script_name, system=UNIX, attributes=_EXECUTABLE)
    return {relink.path: patched, member.name: _packed(script, Region(BytesIO(text), 0, len(text)), None, keep)}


def _packed(member: Member, contents: Region, binary: Binary | None, keep: Callable[[bytes], Region]) -> _Repaired:
    stream = zlib_ng.compressobj(LEVEL, wbits=-zlib_ng.MAX_WBITS)
    pieces = [keep(stream.compress(chunk)) for chunk in _chunks(contents)]
    pieces.append(keep(stream.flush()))
    sha256, crc = _checksums(contents)
    packed_size = sum(piece.size for piece in pieces)
    member = member._replace(method=DEFLATED, size=contents.size, crc=crc, packed_size=packed_size)
    return _Repaired(Scanned(sha256, binary), Scanned(sha256, binary), member, tuple(pieces))


def _clear_rpaths(source: Archive, member: Member, contents: Region) -> list[Edit]:
    try:
        edits = clearing_edits(Elf(contents))
    except Damaged as error:
        problem = f"its RPATH cannot be cleared: {error}; set it with `patchelf --set-rpath`"
        raise refusal(source.path.name, [Finding("rpath", problem, member.name)]) from None
    for edit in edits:
        contents.file.seek(edit.offset)
        contents.file.write(edit.data)
    return edits


def _chunks(region: Region) -> Iterator[bytes]:
    return (region.peek(offset, CHUNK) for offset in range(0, region.size, CHUNK))


def _checksums(contents: Region) -> tuple[bytes, int]:
    digest, crc = hashlib.sha256(), 0
    for chunk in _chunks(contents):
        digest.update(chunk)
        crc = zlib_ng.crc32(chunk, crc)
    return digest.digest(), crc


class _Output:
    """The new wheel: members under their new names, .dist-info last and RECORD at the very end."""

    def __init__(self, file: IO[bytes], info: DistInfo, name: WheelName) -> None:
        self._zip = ZipWriter(file)
        self._dist_info = f"{name.stem}.dist-info"
        self._data = f"{name.stem}.data"
        self._old = info
        self._rows: list[tuple[str, bytes, int]] = []
        self.scanned: dict[str, Scanned] = {}

    def write(self, source: Archive, repaired: Mapping[str, _Repaired], new_files: Mapping[str, bytes]) -> None:
        old_folder = f"{self._old.folder}/"
        replaced = {f"{old_folder}{name}" for name in (*new_files, *UNLISTED)}
        for result in sorted(repaired.values(), key=lambda result: result.member.name.startswith(old_folder)):
            if result.member.name in replaced:
                continue
            member = result.member._replace(name=self._rename(result.member.name))
            if result.after.binary and result.after.binary.interpreter and not member.attributes >> 16 & 0o111:
                member = member._replace(system=UNIX, attributes=_EXECUTABLE)
            self._add(member, result.after, result.packed(source))
        for name, data in sorted(new_files.items()):
            self._add_new(name, data)
        self._add_new("RECORD", render_record(self._dist_info, self._rows))
        self._zip.finish()

    def _rename(self, name: str) -> str:
        top, slash, rest = name.partition("/")
        if top == self._old.folder:
            return f"{self._dist_info}/{rest}"
        # Installers take any such folder for the data folder, if it has a version in its name.
        return f"{self._data}/{rest}" if slash and top.endswith(".data") and "-" in top else name

    def _add_new(self, name: str, data: bytes) -> None:
        packed = zlib_ng.compress(data, LEVEL, -zlib_ng.MAX_WBITS)
        member = Member(f"{self._dist_info}/{name}", len(data), zlib_ng.crc32(data), packed_size=len(packed))
        self._add(member, Scanned(hashlib.sha256(data).digest()), iter([packed]))

    def _add(self, member: Member, scanned: Scanned, packed: Iterator[bytes]) -> None:
        self._zip.add(member, packed)
        self._rows.append((member.name, scanned.sha256, member.size))
        self.scanned[member.name] = Scanned(
            scanned.sha256, scanned.binary and replace(scanned.binary, path=member.name)
        )
