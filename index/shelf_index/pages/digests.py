"""What a stored page says of files' digests. A page that cannot be understood says nothing."""

import html
import re
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import unquote

from shelf_index.json_input import parse_json
from shelf_index.state.records import Entry

Digests = set[tuple[str, str]]  # each with the filename that it is given for, which is empty for a bare hash

_ADDRESS = re.compile(r'/blobs/([0-9a-f]{64})/([^\s"#/]+)(?=[\s"#])')
_HASH = re.compile(r'(?:#sha256=|--hash=sha256:|sha256 = ")([0-9a-f]{64})')
_LINK = re.compile(r'href="[^"\s]{0,1000}?/blobs/([0-9a-f]{64})/([^"#/]+)(?:#sha256=([0-9a-f]{64}))?"')
_METADATA = re.compile(r'-metadata="sha256=([0-9a-f]{64})"')
_HELD = re.compile(r'"held":"([0-9a-f ]*)"')

KEPT = re.compile(rb'<meta name="shelf:kept" content="([^"]*)">')


@dataclass(frozen=True)
class Page:
    data: bytes

    @property
    def _text(self) -> str:
        return self.data.decode(errors="replace")

    def pins_other_than(self, files: Iterable[Entry]) -> bool:
        """For a lock file or a release's simple page, which has just these files, unless it is cut short."""
        expected: Digests = set()
        for entry in files:
            expected |= {(entry.sha256, entry.filename), (entry.sha256, "")}
        found = {(digest, unquote(filename)) for digest, filename in _ADDRESS.findall(self._text)}
        found |= {(digest, "") for digest in _HASH.findall(self._text)}
        is_whole = bool(found) and self.data.endswith((b"\n", b"</html>"))
        lacking = {digest for digest, _ in expected} - {digest for digest, _ in found}
        return bool(found - expected) or (is_whole and bool(lacking))

    def has_other_metadata(self, wheels: Iterable[Entry]) -> bool:
        expected = {wheel.metadata_sha256 for wheel in wheels}
        return None not in expected and not expected.issuperset(_METADATA.findall(self._text))

    def lists_other_than(self, tag: str, files: Iterable[Entry]) -> bool:
        """For a manifest. An alias's can be of another tag."""
        expected: Digests = set()
        for entry in files:
            expected.add((entry.sha256, entry.filename))
            expected |= {(file.sha256, file.build_id) for file in entry.debug}
        found: Digests = set()
        try:
            manifest = parse_json(self.data)
            if "alias" in manifest and manifest["tag"] != tag:
                return False
            for file in manifest["files"]:
                found |= {(file["sha256"], file["filename"]), (file["path"].split("/")[2], file["filename"])}
                found |= {(debug["sha256"], debug["build_id"]) for debug in file.get("debug", ())}
        except (ValueError, LookupError, TypeError, AttributeError):
            return bool(found - expected)
        return found != expected

    def is_of(self, tag: str) -> bool:
        """For an alias's lock file, whose first line ends in the tag."""
        return self.data.partition(b"\n")[0].rstrip().endswith(f": {tag}".encode())

    def links(self) -> dict[str, set[str]]:
        """The digests in each filename's links."""
        found: dict[str, set[str]] = {}
        for in_path, filename, in_fragment in _LINK.findall(self._text):
            found.setdefault(unquote(filename), set()).update((in_path, in_fragment or in_path))
        return found

    def held(self) -> set[str] | None:
        """For a release's page for people: the short digests in the summary that it carries."""
        kept = KEPT.search(self.data)
        held = _HELD.search(html.unescape(kept[1].decode(errors="replace"))) if kept else None
        return set(held[1].split()) if held else None


def rebinds(links: dict[str, set[str]], wheels: Iterable[Entry]) -> bool:
    """A wheel's filename is bound to one digest for ever, so no page is so old that it rightly has another."""
    return any(links.get(wheel.filename, {wheel.sha256}) != {wheel.sha256} for wheel in wheels)
