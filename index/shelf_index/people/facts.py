"""What the pages work out from the records."""

from itertools import takewhile
from typing import Any, Literal, NamedTuple

from shelf_index.names import parse_tag
from shelf_index.state.channel_state import ChannelState, in_order
from shelf_index.state.pythons import dotted, exact_python
from shelf_index.state.records import Entry, Release


class Change(NamedTuple):
    kind: Literal["added", "changed", "removed"]
    name: str
    old: Entry | None
    new: Entry | None


def pythons(wheel: Entry) -> str:
    if exact := exact_python(wheel):
        return dotted(exact) + ("t" if exact.endswith("t") else "")
    oldest = dotted(wheel.python_tag)
    return "any" if oldest == "3.0" else f"{oldest}+"


def tag_before(state: ChannelState, tag: str) -> str | None:
    """The next lower release among those that existed then, so that a later one never changes this page."""
    order = parse_tag(tag).order
    earlier = takewhile(lambda other: other != tag, state.releases)
    lower = [other for other in earlier if parse_tag(other).order < order]
    return max(lower, key=lambda other: parse_tag(other).order, default=None)


def shown_tags(state: ChannelState, most: int) -> list[str]:
    """The highest ones, and those that were named by hand. Highest first."""
    named = {alias.tag for alias in state.aliases.values() if not alias.follows}
    return in_order({*state.tags[-most:], *sorted(named)[-most:]})[::-1]


def provenance(entry: Entry, record: dict[str, Any]) -> list[tuple[str, list[str]]]:
    """How a file was made, as titles with their lines. The record has had its secrets hidden."""
    source = record.get("source", {})
    inputs = record.get("inputs", {})
    facts = {
        "Built by" if record else "Uploaded by": entry.by or "not recorded",
        "Published": entry.published_at,
        "SHA-256": entry.sha256,
        "Recipe": record.get("recipe"),
        "Source": " at ".join(filter(None, [source.get("location"), source.get("rev")])),
        "Commit" if source.get("kind") == "git" else "Source SHA-256": source.get("digest"),
        "Patches": record.get("patches"),
        "Options": record.get("options"),
        "Command": inputs.get("command"),
        "Build flags": [
            f"{name}={value}" for kind in ("env", "config_settings") for name, value in record.get(kind, {}).items()
        ],
        "Build requirements": list(record.get("build_requirements", {}).values()),
        "Built against": list(record.get("siblings", ())),
        "Image": record.get("image") or (record and "none: a host toolchain"),
        "Image digest": record.get("image_id"),
        "torch": entry.torch,
        "GPU runtime": entry.gpu_runtime,
        "Compiler": record.get("compiler") or inputs.get("compiler"),
        "Archs in its binaries": " ".join(entry.targets) or (entry.kind != "asset" and "none"),
        "Unused binaries": entry.unused,
        "JIT": entry.jit and "meant: the driver may have to compile its kernels",
        "Built": record
        and f"{record.get('built_at')} on {record.get('host')}, with shelf {record.get('shelf_version')}",
    }
    return [(title, [value] if isinstance(value, str) else list(value)) for title, value in facts.items() if value]


def changes(before: Release, after: Release) -> list[Change]:
    old, new = _by_role(before), _by_role(after)
    found = []
    for role in sorted(old.keys() | new.keys()):
        was, now = old.get(role), new.get(role)
        if not (was and now and was.sha256 == now.sha256):
            found.append(Change("changed" if was and now else "added" if now else "removed", role[0], was, now))
    return found


def _by_role(release: Release) -> dict[tuple[str, ...], Entry]:
    return {
        (entry.filename,) if entry.kind == "asset" else (entry.project, pythons(entry), *entry.only_for): entry
        for entry in release.files
    }
