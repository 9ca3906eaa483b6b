"""A wheel's payload: every member with its mode, less what shelf writes about the build."""

import csv
import hashlib
import io
import re
import stat
import zipfile
from dataclasses import dataclass

from shelf.support.hashing import digest_of
from shelf.wheels.record import RECORD_FILE, SMOKE_FILE, TESTS_FILE

_VERSIONED_FOLDER = re.compile(r"^[^/]+-[^/]+(?=\.(dist-info|data)/)")
_ABOUT_THE_BUILD = ("RECORD", RECORD_FILE, SMOKE_FILE, TESTS_FILE)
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


def payload_of(wheel: zipfile.ZipFile) -> Payload:
    """Of a wheel that shelf has stamped. Its RECORD is true, so only a few small members are read."""
    names = {_VERSIONED_FOLDER.sub("", name): name for name in wheel.namelist()}
    with wheel.open(names[".dist-info/RECORD"]) as record:
        hashes = {row[0]: row[1] for row in csv.reader(io.TextIOWrapper(record, "utf-8", newline=""))}
    members = {}
    for plain, name in names.items():
        folder, _, rest = plain.partition("/")
        if folder == ".dist-info" and (rest in _ABOUT_THE_BUILD or rest.startswith("sboms/")):
            continue
        content = hashes[name]
        if stamp := _STAMPS.get(plain):
            content = hashlib.sha256(stamp.sub(rb"\1", wheel.read(name), count=1)).hexdigest()
        members[plain] = content, stat.S_IMODE(wheel.getinfo(name).external_attr >> 16)
    return Payload(members, hashes.get(names.get(f".dist-info/{TESTS_FILE}", ""), ""))
