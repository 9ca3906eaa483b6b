"""The names of channels, releases and aliases. Each of the last two starts with its channel's."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from packaging.version import Version

from shelf_index.errors import UsageError

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")
_NUMBER = r"[0-9]+(?:\.[0-9]+)*(?:(?:a|b|rc)[0-9]+)?(?:\.post[0-9]+)?(?:\.dev[0-9]+)?"
_TAG = re.compile(rf"(?P<channel>.+)-v(?P<number>{_NUMBER})(?:-r(?P<revision>[1-9][0-9]*))?")
_SERIES = re.compile(r".+-v[0-9]+\.[0-9]+\.x")
_NUMBERED = re.compile(r"(.+-.+?)(-v[0-9][^-]*(?:-r[0-9]+)?)", re.IGNORECASE)


@dataclass(frozen=True)
class Tag:
    channel: str
    number: str
    revision: int  # 0 without -rN

    @cached_property
    def order(self) -> tuple[Version, int]:
        return Version(self.number), self.revision

    @cached_property
    def series(self) -> str:
        """The alias that follows this release and its like."""
        version = self.order[0]
        return f"{self.channel}-v{version.major}.{version.minor}.x"


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


def check_name(text: str) -> str:
    if not is_name(text):
        raise UsageError(
            f"{text!r} is not the name of a channel, release or alias",
            "Use letters, digits, dots, hyphens and underscores, as in rocm10-gfx950-v0.5.18",
        )
    return text


def is_tag(name: str) -> bool:
    return bool(_TAG.fullmatch(name))


def is_series(name: str) -> bool:
    return bool(_SERIES.fullmatch(name))


def split_number(name: str) -> tuple[str, str] | None:
    """What has the shape of a tag or a series, well formed or not, as its channel and its `-v1.2` ending."""
    match = _NUMBERED.fullmatch(name)
    return (match[1], match[2]) if match else None


@lru_cache(maxsize=1 << 15)
def parse_tag(name: str) -> Tag:
    match = _TAG.fullmatch(check_name(name))
    if not match:
        raise UsageError(
            f"{name} is not a release tag",
            "Write CHANNEL-vNUMBER, as in rocm10-gfx950-v0.5.18 or rocm10-gfx950-v0.5.18-r2",
        )
    return Tag(match["channel"], match["number"], int(match["revision"] or 0))


def statement_key(tag: str) -> str:
    """Where a release's signed statement lies."""
    return f"{tag}/release.dsse.json"


def next_revision(name: str, taken: Container[str]) -> str:
    tag = parse_tag(name)
    revision = max(2, tag.revision + 1)
    while (candidate := f"{tag.channel}-v{tag.number}-r{revision}") in taken:
        revision += 1
    return candidate


def possible_channels(name: str) -> Iterator[str]:
    """The channels that a name could be or belong to, longest first."""
    while "-" in name:
        if not is_tag(name) and not is_series(name):
            yield name
        name = name.rpartition("-")[0]
