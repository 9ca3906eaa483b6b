"""A wheel's payload: every member with its mode, less what shelf writes about the build."""

import base64
import csv
import hashlib
import io
import re
import stat
import zipfile
from dataclasses import dataclass
from functools import partial

from shelf.support.hashing import digest_of
from shelf.wheels.record import RECORD_FILE, SMOKE_FILE, TESTS_FILE
from shelf_index.stores.base import sha256_of

_VERSIONED_FOLDER = re.compile(r"^[^/]+-[^/]+(?=\.(dist-info|data)/)")
_ABOUT_THE_BUILD = ("RECORD", "RECORD.jws", "RECORD.p7s", RECORD_FILE, SMOKE_FILE, TESTS_FILE)
_STAMPS = {
    ".dist-info/METADATA": re.compile(rb"(?im)^(Version: *[^+\r\n]*)\+[^\r\n]*"),
    ".dist-info/WHEEL": re.compile(rb"(?im)^()Build:.*\n"),
}


@dataclass(frozen=True)
class Payload:
    members: dict[str, tuple[str, int]]  # each one's hash and mode
    tests: str  # the hash of upstream's tests, which travel with the payload

    @property
    def digest(self) -> str:
        return digest_of(self.members)

    @property
    def code(self) -> str:
        """The digest of what an installer makes of it. Of a mode, that keeps only whether the file can be run."""
        return digest_of({name: (content, bool(mode & 0o111)) for name, (content, mode) in self.members.items()})


def plain_name(member: str) -> str:
    """Without the name and version of a .dist-info or .data folder, which a stamp changes."""
    return _VERSIONED_FOLDER.sub("", member)


def recorded_hashes(wheel: zipfile.ZipFile) -> dict[str, str]:
    """Each file's sha256, by its name. A wheel that shelf has verified has a true RECORD, so little else is read."""
    (record_name,) = (name for name in wheel.namelist() if plain_name(name) == ".dist-info/RECORD")
    with wheel.open(record_name) as record:
        rows = csv.reader(io.TextIOWrapper(record, "utf-8", newline=""))
        listed = {row[0]: row[1].rstrip("=") for row in rows if len(row) > 1}
    hashes = {}
    for name in wheel.namelist():
        if listed.get(name, "").startswith("sha256="):
            hashes[name] = listed[name]
        elif name != record_name and not name.endswith("/"):
            with wheel.open(name) as member:
                digest = bytes.fromhex(sha256_of(iter(partial(member.read, 1 << 20), b"")))
            hashes[name] = "sha256=" + base64.urlsafe_b64encode(digest).decode().rstrip("=")
    return hashes


def payload_of(wheel: zipfile.ZipFile) -> Payload:
    hashes = recorded_hashes(wheel)
    names = {plain_name(name): name for name in hashes}
    members = {}
    for plain, name in names.items():
        folder, _, rest = plain.partition("/")
        if folder == ".dist-info" and (rest in _ABOUT_THE_BUILD or rest.startswith("sboms/")):
            continue
        content = hashes[name]
        if stamp := _STAMPS.get(plain):
            content = hashlib.sha256(stamp.sub(rb"\1", wheel.read(name), count=1).rstrip()).hexdigest()
        members[plain] = content, stat.S_IMODE(wheel.getinfo(name).external_attr >> 16)
    return Payload(members, hashes.get(names.get(f".dist-info/{TESTS_FILE}", ""), ""))
