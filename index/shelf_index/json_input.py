"""The limits on JSON that comes from a user, a store or a network."""

import json
from array import array
from itertools import accumulate
from typing import Any

MAX_BYTES = 256 << 20
MAX_DEPTH = 100

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes: one level in, one level out
_SLICE = 1 << 20


class OverLimit(ValueError):
    """A ValueError, as parsers raise for any other JSON that cannot be read."""


def parse_json(data: bytes | str) -> Any:
    return json.loads(checked_json(data))


def checked_json(data: bytes | str) -> bytes:
    """The same JSON, for a parser that takes a schema."""
    if isinstance(data, str):
        data = data.encode()
    check_json_size(len(data))
    if _is_too_deep(data):
        raise OverLimit(f"it is nested over the limit of {MAX_DEPTH} levels for JSON")
    return data


def check_json_size(size: int) -> None:
    if size > MAX_BYTES:
        raise OverLimit(f"it is over the limit of {MAX_BYTES >> 20} MiB for JSON")


def _is_too_deep(data: bytes) -> bool:
    """Every read of a state comes through here, so no step looks at single bytes in Python."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    depth = 0
    in_string = 0
    for start in range(0, len(data), _SLICE):
        marks = data[start : start + _SLICE].translate(_STEPS, _NOT_STRUCTURE)
        pieces = marks.replace(b'""', b"").split(b'"')  # every other one lies inside a string
        steps = array("b", b"".join(pieces[in_string::2]))
        if max(accumulate(steps, initial=depth)) > MAX_DEPTH:
            return True
        depth += sum(steps)
        in_string = (in_string + len(pieces) - 1) % 2
    return False
