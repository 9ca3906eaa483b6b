"""The one rule for "did it pass?". A result belongs to one digest, one image and one arch."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import field, to_builtins

from shelf_index.state.base import Record

Kind = Literal["load", "gpu", "suite", "reproduction"]
Status = Literal["passed", "failed", "not run"]

TITLES = {"load": "load", "gpu": "GPU test", "suite": "suite", "reproduction": "reproduction"}


class Evidence(Record, frozen=True):
    kind: Kind
    status: Status
    image: str = ""
    arch: str = ""
    detail: str = ""
    at: str = ""  # ISO 8601, UTC, like every time here
    gpu: str = ""  # the model that it ran on
    seconds: float | None = None
    log: str = ""  # a path in the store
    junit: str = ""  # a path in the store
    facts: dict[str, Any] = field(default_factory=dict)  # counts, failing ids and the like, as plain data

    def __hash__(self) -> int:
        """Entries are keys of dictionaries, and `facts` cannot be hashed."""
        return hash((self.kind, self.status, self.image, self.arch, self.at))

    def describe(self) -> dict[str, Any]:
        always = {name: getattr(self, name) for name in ("kind", "status", "image", "arch", "detail", "at")}
        return always | dict(to_builtins(self))


def with_evidence(known: tuple[Evidence, ...], new: Evidence) -> tuple[Evidence, ...]:
    """One result is kept for each kind, image and arch. "not run" never hides a real one."""
    rivals = [old for old in known if (old.kind, old.image, old.arch) == (new.kind, new.image, new.arch)]
    if new in known or (new.status == "not run" and any(old.status != "not run" for old in rivals)):
        return known
    return (*(old for old in known if old not in rivals), new)


def merged(one: Sequence[Evidence], other: Sequence[Evidence]) -> tuple[Evidence, ...]:
    """Of two results for the same kind, image and arch the later counts, and at the same time `other`'s."""
    results: tuple[Evidence, ...] = ()
    for result in sorted([*one, *other], key=lambda result: result.at):
        results = with_evidence(results, result)
    return results


def deciding(
    evidence: Sequence[Evidence], kind: str, image: str | None = None, arch: str | None = None
) -> Evidence | None:
    """The result that counts among a wheel's, which come oldest first.

    `image` is NAME@ID, or only a name where the image is not at hand. Where it is not known at all, any image could
    be the one that matters, so a pass in one never covers a failure in another.
    """
    results = [item for item in evidence if item.kind == kind and arch in (None, item.arch)]
    if image is not None:
        return _latest([item for item in results if same_image(item.image, image)])
    for item in reversed(results):
        last_there = deciding(results, kind, item.image, item.arch)
        if last_there and last_there.status == "failed":
            return last_there
    return _latest(results)


def same_image(recorded: str, asked: str) -> bool:
    """One image can have several names, so its id decides where there is one."""
    name, _, identity = recorded.rpartition("@")
    return asked in (recorded, name) or asked.endswith(f"@{identity}")


def _latest(results: Sequence[Evidence]) -> Evidence | None:
    """An attempt that could not run takes nothing back."""
    for item in reversed(results):
        if item.status != "not run":
            return item
    return results[-1] if results else None


def suite_lines(result: Evidence) -> list[str]:
    """What people must know of a suite's run beyond its counts."""
    facts = result.facts
    lines = [f"failed: {test}" for test in facts.get("failing", ())]
    if more := facts.get("failed", 0) - len(lines):
        lines.append(f"{more} more failed; the JUnit file names them")
    lines += [f"known failure: {test} ({reason})" for test, reason in facts.get("known_failures", {}).items()]
    lines += [f"passes now, so take it out of known_failures: {test}" for test in facts.get("now_passing", ())]
    return lines
