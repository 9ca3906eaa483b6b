"""Parts of the lines that pages offer for the shell."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from shelf_index.pages.locks import file_url, requirement
from shelf_index.state.records import Entry

_BASE = "\0"


def pins(channel: str, wheels: Sequence[Entry]) -> list[tuple[str, str]]:
    """For each of a project's wheels, a requirement for that very file: before the store's address, and after it.

    By name, an installer takes the highest version, which need not be the current one. Neither part has a single quote.
    """
    parts = []
    for wheel in wheels:
        line = requirement(wheel, wheels, f" @ {file_url(_BASE, channel, wheel)}#sha256={wheel.sha256}")
        before, _, after = line.partition(_BASE)
        parts.append((before, after))
    return parts


def netrc_line(base_url: str) -> str:
    return f"machine {urlsplit(base_url).hostname} login __token__ password TOKEN"
