"""RECORD, the wheel's list of its files with their hashes."""

import base64
import csv
import hashlib
import io
import re
from collections.abc import Iterable, Iterator, Mapping

from shelf.wheels.archive import Archive
from shelf.wheels.members import Scanned
from shelf.wheels.report import Finding
from shelf.wheels.zip_format import Member

UNLISTED = ("RECORD", "RECORD.jws", "RECORD.p7s")
_MAX_RECORD = 128 << 20
_MAX_WHEEL_FILE = 1 << 20
_PORTABLE_PLATFORM = re.compile(rb"^(Tag: \S+-)manylinux(?:_\d+_\d+|\d+)_", re.MULTILINE)
_STRONG_HASHES = ("sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s")


def render_record(dist_info: str, files: Iterable[tuple[str, bytes, int]]) -> bytes:
    """From each file's name, SHA-256 and size."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows((name, f"sha256={_encode(digest)}", size) for name, digest, size in files)
    writer.writerow((f"{dist_info}/RECORD", "", ""))
    return text.getvalue().encode()


def check_record(archive: Archive, dist_info: str, scanned: Mapping[str, Scanned]) -> Iterator[Finding]:
    path = f"{dist_info}/RECORD"
    if path not in archive.members:
        yield Finding("record", "is missing", path)
        return
    exempt = {f"{dist_info}/{name}" for name in UNLISTED}
    unlisted = set(scanned) - exempt
    try:
        lines = io.TextIOWrapper(io.BytesIO(archive.read(path, _MAX_RECORD)), encoding="utf-8", newline="")
        for name, digest, size in filter(None, csv.reader(lines)):
            unlisted.discard(name)
            if name in exempt or name.endswith("/"):
                continue
            if name not in scanned:
                yield Finding("record", "is in RECORD but not in the wheel", name)
            elif problem := _mismatch(archive, archive.members[name], scanned[name].sha256, digest, size):
                is_excused = name == f"{dist_info}/WHEEL" and _is_only_retagged(archive, name, digest)
                if not is_excused:
                    yield Finding("record", problem, name)
    except (ValueError, csv.Error):
        yield Finding("record", "is not UTF-8 rows of path, hash and size", path)
        return
    yield from (Finding("record", "is not in RECORD", name) for name in sorted(unlisted))


def _mismatch(archive: Archive, member: Member, sha256: bytes, stated_hash: str, stated_size: str) -> str | None:
    algorithm, _, stated = stated_hash.partition("=")
    if algorithm not in _STRONG_HASHES:
        return "has no SHA-256 or stronger hash in RECORD"
    if stated.rstrip("=") != _encode(sha256 if algorithm == "sha256" else _digest(archive, member, algorithm)):
        return "does not match its hash in RECORD; it was changed after the wheel was built"
    if stated_size not in ("", str(member.size)):
        return f"has {member.size} bytes, but RECORD says {stated_size}"
    return None


def _is_only_retagged(archive: Archive, name: str, stated_hash: str) -> bool:
    """Publishers edit `linux` to `manylinux` in WHEEL, since PyPI refuses the former, and leave RECORD as it was."""
    if archive.members[name].size > _MAX_WHEEL_FILE:
        return False
    as_built, edits = _PORTABLE_PLATFORM.subn(rb"\1linux_", archive.read(name, _MAX_WHEEL_FILE))
    return edits > 0 and stated_hash.rstrip("=") == f"sha256={_encode(hashlib.sha256(as_built).digest())}"


def _digest(archive: Archive, member: Member, algorithm: str) -> bytes:
    digest = hashlib.new(algorithm)
    for chunk in archive.chunks(member):
        digest.update(chunk)
    return digest.digest()


def _encode(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
