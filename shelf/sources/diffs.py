"""Reads a diff as editors, shells and browsers save it, into the form that `git apply` takes whole."""

import json
import re
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from shelf.support.files import read_bytes

_HUNK = re.compile(rb"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_HEADER = re.compile(rb"(diff|---|\+\+\+|index|rename|copy|old mode|new mode|new file|deleted file) ")
_NEXT_FILE_OR_SIGNATURE = re.compile(rb"--- |---?\s*$")
_BINARY_LEFT_OUT = re.compile(rb"Binary files .* differ")
# git ends its own lines with LF. A CR on the lines of a hunk alone is the source's.
_SAVED_WITH_CRLF = re.compile(rb"^(?:[^-+ \n].*|--- a/.*|\+\+\+ b/.*|)\r$", re.MULTILINE)
_USUAL_CONTEXT = 3


@dataclass(frozen=True)
class Diff:
    text: bytes
    least_context: int | None  # the unchanged lines of the hunk that has fewest


def read_diff(file: Path) -> Diff:
    """A ValueError if git would leave a part of it out."""
    data = _in_utf8(read_bytes(file))
    if _SAVED_WITH_CRLF.search(data):
        data = data.replace(b"\r\n", b"\n")
    lines = deque(data.removesuffix(b"\n").split(b"\n"))
    tidy = []
    contexts = []
    while lines:
        line = lines.popleft()
        if _BINARY_LEFT_OUT.match(line):
            raise ValueError("it names a binary file without its content, which `git diff --binary` would give")
        if _HEADER.match(line):
            line = line.rstrip(b" ")
        tidy.append(line)
        if hunk := _HUNK.match(line):
            body = _take_hunk(lines, hunk)
            tidy += body
            contexts.append(sum(each[:1] in (b" ", b"") for each in body))
    return Diff(b"\n".join(tidy) + b"\n", min(contexts, default=None))


def _in_utf8(data: bytes) -> bytes:
    """Bytes of another 8-bit encoding stay, since the source has them too."""
    return data.decode(json.detect_encoding(data), "surrogateescape").encode(errors="surrogateescape")


def _take_hunk(lines: deque[bytes], hunk: re.Match[bytes]) -> list[bytes]:
    old, new = int(hunk[1] or 1), int(hunk[2] or 1)
    body = []
    while lines and (old > 0 or new > 0 or lines[0].startswith(b"\\")):
        line = lines.popleft()
        body.append(line)
        if not line.startswith((b"+", b"\\")):
            old -= 1
        if not line.startswith((b"-", b"\\")):
            new -= 1
    if not lines and 0 < old == new <= _USUAL_CONTEXT:  # an editor trimmed the empty lines at the end
        return body + [b" "] * old
    if old or new or _goes_on(lines):
        raise ValueError(f"the hunk {hunk[0].decode()} does not have the number of lines that it declares")
    return body


def _goes_on(lines: deque[bytes]) -> bool:
    """Whether a change follows the declared end of a hunk. git would take it for a comment."""
    for line in lines:
        if line[:1] not in (b" ", b""):
            return line.startswith((b"+", b"-")) and not _NEXT_FILE_OR_SIGNATURE.match(line)
    return False
