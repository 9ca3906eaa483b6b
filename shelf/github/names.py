"""What GitHub does to the names of assets."""

import re
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name

from shelf.wheels.scan import read_member

# The second serves a release that has an asset of the first name.
MANIFEST_NAMES = ("manifest.json", "shelf-manifest.json")


def survives(filename: str) -> bool:
    return bool(re.fullmatch(r"[\w+-]([\w.+-]*[\w+-])?", filename, re.ASCII))


def mangled(filename: str) -> str:
    """One form for a name with a plus, and for what careless uploads and downloads make of it."""
    return re.sub(r"[+ !]|%2[Bb]", ".", filename)


def restored_name(name: str, wheel: Path) -> str:
    """A wheel's METADATA says where in its version the plus was."""
    version = str(BytesHeaderParser().parsebytes(read_member(wheel, "METADATA")).get("Version", "")).strip()
    parts = name.split("-")
    if len(parts) > 1 and mangled(parts[1]) == mangled(version):
        parts[1] = version
    return "-".join(parts)


def package_of(filename: str) -> str:
    """Images install by a glob such as NAME-*.whl, so a tag must hold one file for each of these."""
    if not filename.endswith(".whl"):
        return filename
    return canonicalize_name(filename.partition("-")[0])  # by hand, since a mangled name does not parse
