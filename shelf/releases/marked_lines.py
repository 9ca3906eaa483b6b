"""Replaces the lines between two marker comments in a user's Dockerfile. All its other bytes stay."""

import codecs
import re
import stat
from pathlib import Path

from shelf.support.files import read_bytes, write_whole
from shelf_index.errors import UsageError

BEGIN = "# shelf: begin"
END = "# shelf: end"

_MARKER = re.compile(rb"\s*#\s*shelf\s*:\s*(begin|end)\s*", re.IGNORECASE)
_OTHER_ESCAPE = re.compile(rb"\s*#\s*escape\s*=\s*`\s*", re.IGNORECASE)
_HOW = f"Put the two lines `{BEGIN}` and `{END}` where the release belongs"


def replace_marked(path: Path, text: str) -> bool:
    """`text` has the markers too. False if the file held these lines already."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file", f"Write the Dockerfile first. {_HOW}")
    old = read_bytes(path)
    if old.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError(f"{path} is saved as UTF-16, which Docker cannot read", "Save it as UTF-8")
    lines = old.splitlines(keepends=True)
    begin, end = _markers(path, lines)
    line_end = b"\r\n" if lines[begin].endswith(b"\r\n") else b"\n"
    between = [line + line_end for line in text.encode().splitlines()[1:-1]]
    new = b"".join([*lines[: begin + 1], *between, *lines[end:]])
    if new == old:
        return False
    mode = stat.S_IMODE(path.stat().st_mode)
    write_whole(path.resolve(), new)
    path.chmod(mode)
    return True


def _markers(path: Path, lines: list[bytes]) -> list[int]:
    found = {}
    for number, line in enumerate(lines):
        plain = line.removeprefix(codecs.BOM_UTF8)
        if _OTHER_ESCAPE.fullmatch(plain):
            raise UsageError(f"{path} sets `escape`, and shelf's lines go on with a backslash", "Take that line out")
        if marker := _MARKER.fullmatch(plain):
            found[number] = marker[1].decode().lower()
    if not found:
        raise UsageError(f"{path} has no marker comments", _HOW)
    if list(found.values()) != ["begin", "end"]:
        places = ", ".join(f"{kind} in line {number + 1}" for number, kind in found.items())
        raise UsageError(f"{path} needs one `{BEGIN}` and then one `{END}`, and has {places}", "Keep just one pair")
    return list(found)
