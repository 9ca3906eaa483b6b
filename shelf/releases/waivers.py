"""The ways round the gate. Each excuses one thing, and needs a reason, which the release keeps."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from shelf.channels.store import storable
from shelf_index.channel import Entry
from shelf_index.errors import UsageError, did_you_mean


@dataclass(frozen=True)
class Reasons:
    """Those of a flag that takes PROJECT=REASON. A recipe's name can stand for its project's."""

    flag: str = ""
    by_name: Mapping[str, str] = field(default_factory=dict)

    def of(self, *names: str | None) -> str | None:
        for name in names:
            if name and canonicalize_name(name) in self.by_name:
                return self.by_name[canonicalize_name(name)]
        return None

    def of_wheel(self, wheel: Entry) -> str | None:
        return self.of(wheel.project, wheel.recipe)

    def require_among(self, names: Iterable[str]) -> None:
        known = set(map(canonicalize_name, names))
        for name in self.by_name:
            if name not in known:
                raise UsageError(f"{self.flag} names {name}, which is not in the set", did_you_mean(name, known))


@dataclass(frozen=True)
class Waivers:
    untested: str | None = None
    unchecked: str | None = None
    failed: Reasons = field(default_factory=Reasons)
    sound: Reasons = field(default_factory=Reasons)

    def require_among(self, names: Sequence[str]) -> None:
        self.failed.require_among(names)
        self.sound.require_among(names)


def parse_waivers(
    untested: str | None, unchecked: str | None, failed: Sequence[str] | None, sound: Sequence[str] | None
) -> Waivers:
    return Waivers(
        _reason("--allow-untested", untested),
        _reason("--unchecked", unchecked),
        parse_reasons("--allow-failed", failed),
        parse_reasons("--sound", sound),
    )


def parse_reasons(flag: str, arguments: Sequence[str] | None) -> Reasons:
    by_name = {}
    for argument in arguments or ():
        name, _, text = argument.partition("=")
        if not name.strip() or not text.strip():
            raise UsageError(f"{flag} needs a project and a reason", f'As in: {flag} "PROJECT=the reason"')
        by_name[str(canonicalize_name(name.strip()))] = _reason(flag, text) or ""
    return Reasons(flag, by_name)


def names_of(wheels: Iterable[Entry]) -> list[str]:
    """By which a flag can name them."""
    return [name for wheel in wheels for name in (wheel.project, wheel.recipe) if name]


def flags_for(flag: str, projects: Iterable[str]) -> str:
    return " ".join(shlex.join([flag, f"{project}=REASON"]) for project in sorted(set(projects)))


def _reason(flag: str, text: str | None) -> str | None:
    if text is None:
        return None
    if not text.strip():
        raise UsageError(f"{flag} needs a reason", "The manifest keeps it")
    return storable(text.strip())
