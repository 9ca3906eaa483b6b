"""Rewrites the text of a TOML list so that each comment goes where its item goes.

tomlkit counts a comment above an item to the item before it, and would delete or move the wrong one.
"""

import json
import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shelf.config.toml_file import masked

_HEADER = re.compile(r"^[ \t]*\[.*\n?", re.MULTILINE)
_COMMENT_LINE = re.compile(r"[ \t]*#+\n")
_ITEM = re.compile(r"[^\s#](?:.*[^\s#])?", re.DOTALL)


@dataclass(frozen=True)
class Item:
    """An item of the new list. With no value, it is the old one as it was written."""

    old: int | None
    value: Any = None


@dataclass(frozen=True)
class _Written:
    text: str
    above: str = ""  # whole lines
    beside: str = ""


def inline(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {inline(each)}" for key, each in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def rewrite_array(text: str, items: Sequence[Item]) -> str:
    """`text` is an array, or the one item that stands for it."""
    if not text.startswith("["):
        text = f"[{text}]"
    spans = _item_spans(masked(text))
    edges = [1, *(edge for span in spans for edge in span), len(text) - 1]
    gaps = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
    old = []
    for number, (start, end) in enumerate(spans):
        old.append(_Written(text[start:end], _whole_lines(gaps[number]), _comment_on_first_line(gaps[number + 1])))
    new = _arranged(old, items, inline)
    one_line = "[" + ", ".join(each.text for each in new) + "]"
    if not any("\n" in gap for gap in gaps) and len(one_line) <= max(len(text), 100):
        return one_line
    closing = gaps[-1].rpartition("\n")[2] if "\n" in gaps[-1] else ""
    indent = gaps[0].rpartition("\n")[2] if spans and "\n" in gaps[0] else "    "
    lines = "".join(f"{each.above}{indent}{each.text},{each.beside}\n" for each in new)
    return f"[{_comment_on_first_line(gaps[0])}\n{lines}{_whole_lines(gaps[-1])}{closing}]"


def rewrite_tables(document: str, keys: Sequence[str], items: Sequence[Item], as_table: Callable[[Any], Any]) -> str:
    """For a list that the document has as [[keys]] tables. They all go where the first one is."""
    document = document if document.endswith("\n") else f"{document}\n"
    spans = _table_spans(document, keys)
    header = document[spans[0][1] :].partition("\n")[0]
    header = header[: masked(header).rindex("]") + 1]
    listing = header if header.lstrip().startswith("[[") else f"[{header.strip()}]"

    def write(value: Any) -> str:
        return f"{listing}\n" + "".join(f"{key} = {inline(each)}\n" for key, each in as_table(value).items())

    old = []
    rest = ""
    for number, (top, start, end) in enumerate(spans):
        old.append(_Written(document[start:end].replace(header, listing, 1), document[top:start]))
        following = document[end : spans[number + 1][0]] if number + 1 < len(spans) else document[end:]
        rest += following if following.strip() else ""
    tables = "\n".join(each.above + each.text for each in _arranged(old, items, write))
    return document[: spans[0][0]] + tables + (rest if tables else rest.lstrip("\n"))


def has_tables(document: str, keys: Sequence[str]) -> bool:
    return bool(_table_spans(document, keys))


def _arranged(old: Sequence[_Written], items: Sequence[Item], write: Callable[[Any], str]) -> list[_Written]:
    new = []
    for item in items:
        written = _Written("") if item.old is None else old[item.old]
        new.append(written if item.value is None else replace(written, text=write(item.value)))
    return new


def _item_spans(array: str) -> list[tuple[int, int]]:
    spans = []
    depth = 0
    start = 1
    for mark in re.finditer(r"[][{},]", array):
        if mark[0] in "[{":
            depth += 1
        elif mark[0] in "]}":
            depth -= 1
        if depth == 0 or (depth == 1 and mark[0] == ","):
            if item := _ITEM.search(array, start, mark.start()):
                spans.append(item.span())
            start = mark.end()
    return spans


def _comment_on_first_line(gap: str) -> str:
    comment = re.search(r"[ \t]*#.*", gap.partition("\n")[0])
    return comment[0] if comment else ""


def _whole_lines(gap: str) -> str:
    return "".join(f"{line}\n" for line in gap.split("\n")[1:-1] if line.strip() != ",")


def _table_spans(document: str, keys: Sequence[str]) -> list[tuple[int, int, int]]:
    """Of each table: where the comments above it start, where its header starts, and where its last key ends."""
    marks = masked(document)
    headers = list(_HEADER.finditer(marks))
    spans: list[tuple[int, int, int]] = []
    for number, header in enumerate(headers):
        path = _path_of(document[header.start() : header.end()])
        if path[: len(keys)] != list(keys):
            continue
        limit = headers[number + 1].start() if number + 1 < len(headers) else len(marks)
        last = header.start() + len(marks[header.start() : limit].rstrip(" \t\n#"))
        end = marks.find("\n", last) + 1 or len(marks)
        if len(path) == len(keys):
            spans.append((_start_of_comments(marks, header.start()), header.start(), end))
        elif spans:  # a table inside it
            spans[-1] = (*spans[-1][:2], end)
    return spans


def _start_of_comments(marks: str, start: int) -> int:
    while start:
        above = marks.rfind("\n", 0, start - 1) + 1
        if not _COMMENT_LINE.fullmatch(marks, above, start):
            break
        start = above
    return start


def _path_of(header: str) -> list[str]:
    try:
        node = tomllib.loads(header)
    except ValueError:  # a line of an array
        return []
    path = []
    while isinstance(node, dict) and node:
        ((key, node),) = node.items()
        path.append(key)
    return path
