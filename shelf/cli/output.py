"""Results go to stdout and progress to stderr. Text from users is never read as markup or as terminal codes."""

import json
import re
import shutil
import sys
from collections.abc import Iterable, Sequence

from shelf.support.secrets import scrub

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: object) -> str:
    return _CONTROL.sub("?", str(text))


def result(text: object = "") -> None:
    print(plain(text), flush=True)


def note(text: object = "") -> None:
    print(plain(scrub(str(text))), file=sys.stderr, flush=True)


def result_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str), flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. Nothing is cut, so names can be copied; on a narrow terminal, a row breaks between columns."""
    lines = [[title.upper() for title in header], *([plain(cell).replace("\n", " ") for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for line in lines:
        text = ""
        for cell, width in zip(line, widths, strict=True):
            if text.strip() and len(text) + width > room:
                result(text.rstrip())
                text = "    "
            text += cell.ljust(width + 2)
        result(text.rstrip())


def some(names: Sequence[str], most: int = 12) -> str:
    """The last ones, where there are too many to read."""
    more = f" and {len(names) - most} earlier ones" if len(names) > most else ""
    return ", ".join(names[-most:]) + more
