"""Values as people read them."""

import re
from collections.abc import Sequence

from jinja2.filters import do_filesizeformat

Value = str | int | None

NONE = "(none)"
_SHA256 = re.compile(r"\b([0-9a-f]{12})[0-9a-f]{52}\b")


def shortened(text: str) -> str:
    """With 12 digits of each SHA-256."""
    return _SHA256.sub(r"\1", text)


def in_full(value: Value) -> str:
    """A number is a size in bytes."""
    if not isinstance(value, int):
        return value or NONE
    return f"{value} B" if value < 1000 else f"{do_filesizeformat(value)} ({value:,} B)"


def shown(value: Value) -> str:
    return shortened(in_full(value))


def a_few(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def with_reason(text: str, reason: str) -> str:
    return f"{text}: {reason}" if reason else text
