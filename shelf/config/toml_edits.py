"""Changes values in a TOML file that a person wrote. Its comments, layout, encoding and line ends stay."""

import json
import tomllib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from shelf.config.fields import canonical_arch
from shelf.config.toml_file import masked
from shelf.config.toml_lists import Item, has_tables, inline, rewrite_array, rewrite_tables
from shelf_index.errors import Refused

_BYTE_ORDER_MARK = "\ufeff"


class EditedToml:
    """Keys are given as the models have them, so `gfx942` finds [arch.MI300X]."""

    def __init__(self, path: Path) -> None:
        self._path = path
        data = path.read_bytes() if path.exists() else b""
        self._encoding = json.detect_encoding(data)
        if self._encoding == "utf-16":  # that codec would write this machine's byte order
            self._encoding = "utf-16-be" if data.startswith(b"\xfe\xff") else "utf-16-le"
        text = data.decode(self._encoding)
        self._mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
        self._line_end = max(("\n", "\r\n", "\r"), key=lambda end: _count_line_ends(text, end))
        self._text = text.removeprefix(self._mark).replace("\r\n", "\n").replace("\r", "\n")

    @property
    def content(self) -> bytes:
        return (self._mark + self._text.replace("\n", self._line_end)).encode(self._encoding)

    def set(self, keys: Sequence[str], value: Any) -> None:
        text = inline(value)
        if isinstance(value, list):
            text = rewrite_array("[]", [Item(None, each) for each in value])
        self._set_text(self._as_written(keys), text)

    def rewrite_list(self, keys: Sequence[str], items: Sequence[Item], as_table: Callable[[Any], Any]) -> None:
        """`as_table` gives an item's form in a list that is written as [[tables]]."""
        keys = self._as_written(keys)
        old = _at(tomllib.loads(self._text), keys)
        if old is None:
            self.set(keys, [item.value for item in items])
        elif has_tables(self._text, keys):
            self._text = rewrite_tables(self._text, keys, items, as_table)
            if not items:
                self.set(keys, [])
        else:
            self._set_text(keys, rewrite_array(_at(tomlkit.parse(self._text), keys).as_string(), items))

    def _set_text(self, keys: Sequence[str], value: str) -> None:
        expected = tomllib.loads(self._text)
        has_table = _at(expected, keys[:-1]) is not None
        table = expected
        for key in keys[:-1]:
            table = table.setdefault(key, {})
        table[keys[-1]] = tomllib.loads(f"value = {value}")["value"]
        # A new table goes at the end, unless it belongs inside an inline one.
        for edit in (self._in_place,) if has_table else (self._appended, self._in_place):
            with suppress(ValueError, TOMLKitError):
                text = edit(keys, value)
                if tomllib.loads(text) == expected:
                    self._text = text
                    return
        raise Refused(
            f"{self._path} is laid out in a way that shelf cannot edit", f"Give it a table [{_dotted(keys[:-1])}]"
        )

    def _appended(self, keys: Sequence[str], value: str) -> str:
        before = self._text.rstrip("\n") + "\n\n" if self._text.strip() else ""
        return f"{before}[{_dotted(keys[:-1])}]\n{keys[-1]} = {value}\n"

    def _in_place(self, keys: Sequence[str], value: str) -> str:
        document = tomlkit.parse(self._text)
        table: Any = document
        for key in keys[:-1]:
            if key not in table:
                table[key] = tomlkit.inline_table()
            table = table[key]
        is_new = keys[-1] not in table
        table[keys[-1]] = tomlkit.value(value)
        text = tomlkit.dumps(document)
        return _above_comments(text, self._text, f"{keys[-1]} = {value}\n") if is_new else text

    def _as_written(self, keys: Sequence[str]) -> list[str]:
        written: list[str] = []
        table = tomllib.loads(self._text)
        for key in keys:
            spelling = canonical_arch if written[-1:] == ["arch"] else lambda name: name.strip().lower()
            if key not in table:
                key = next((name for name in table if spelling(name) == key), key)
            written.append(key)
            table = table.get(key, {})
        return written


def _above_comments(text: str, before: str, line: str) -> str:
    """tomlkit adds a key below the comments that introduce the next table. This moves it up to its own."""
    start = 0
    for old in before.splitlines(keepends=True):
        if not text.startswith(old, start):
            break
        start += len(old)
    found = text.find(line, start)
    if found < 0 or text[start:found].strip():
        return text
    marks = masked(before)
    end_of_keys = marks.find("\n", len(marks[:start].rstrip(" \t\n#"))) + 1
    return before[:end_of_keys] + line + before[end_of_keys:] if end_of_keys else text


def _count_line_ends(text: str, end: str) -> int:
    return text.count(end) - (0 if end == "\r\n" else text.count("\r\n"))


def _at(table: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        if key not in table:
            return None
        table = table[key]
    return table


def _dotted(keys: Sequence[str]) -> str:
    return ".".join(tomlkit.key(key).as_string() for key in keys)
