"""What changed between two releases, or between a release and its channel's current wheels."""

import re
from dataclasses import dataclass, field
from typing import Literal

from shelf.support.units import format_size
from shelf.wheels.kernels.names import a_few_kernels
from shelf_index import blobs
from shelf_index.channel import Channel, Entry, Named
from shelf_index.kernels import compare_kernels
from shelf_index.state.pythons import overlap

_BINARY = re.compile(r"(.+?)(?:\.(?:cpython-[^./]+|abi3))?\.(?:so(?:\.[0-9.]+)?|hsaco|co|cubin)")
_FATES = {"gone": "kernels that went", "emptied": "kernels that became empty", "spilling": "kernels that now spill"}

Value = str | int | None


@dataclass(frozen=True)
class Difference:
    name: str  # a project, or an asset's filename
    python: str
    change: Literal["added", "removed", "changed"]
    old: str | None  # filenames
    new: str | None
    fields: dict[str, tuple[Value, Value]] = field(default_factory=dict)
    ops_added: list[str] = field(default_factory=list)
    ops_removed: list[str] = field(default_factory=list)
    kernels: dict[str, dict[str, str]] = field(default_factory=dict)  # for each of _FATES, the names by symbol


def diff(old: Named, new: Named) -> list[Difference]:
    before, after = old.entries, new.entries
    if not (old.release and new.release):  # a channel has only wheels
        before, after = ([entry for entry in side if entry.kind == "wheel"] for side in (before, after))
    same = {(e.filename, e.sha256) for e in before} & {(e.filename, e.sha256) for e in after}
    gone, come = ([e for e in side if (e.filename, e.sha256) not in same] for side in (before, after))
    differences, paired = [], []
    for entry in come:
        if earlier := _counterpart(entry, gone):
            differences.append(_changed(old.channel, earlier, new.channel, entry))
            paired.append(earlier)
        else:
            differences.append(Difference(_name(entry), entry.python_tag, "added", None, entry.filename))
    differences += [Difference(_name(e), e.python_tag, "removed", e.filename, None) for e in gone if e not in paired]
    return sorted(differences, key=lambda difference: (difference.name, difference.python))


def _name(entry: Entry) -> str:
    return entry.project or entry.filename


def _counterpart(entry: Entry, others: list[Entry]) -> Entry | None:
    """The one for the same Python; failing that, one for another, as when an image moves on."""
    namesakes = [other for other in others if _name(other) == _name(entry)]
    fitting = (other for other in namesakes if entry.kind == "asset" or overlap(other, entry))
    return next(fitting, namesakes[0] if len(namesakes) == 1 else None)


def _changed(old_channel: Channel, old: Entry, new_channel: Channel, new: Entry) -> Difference:
    before, after = _facts(old_channel, old), _facts(new_channel, new)
    fields = {
        name: (before.get(name), after.get(name)) for name in before | after if before.get(name) != after.get(name)
    }
    old_ops, new_ops = _ops(old_channel, old), _ops(new_channel, new)
    added, removed = sorted(new_ops - old_ops), sorted(old_ops - new_ops)
    kernels = _kernels(old_channel, old, new_channel, new)
    return Difference(
        _name(new), new.python_tag, "changed", old.filename, new.filename, fields, added, removed, kernels
    )


def _kernels(old_channel: Channel, old: Entry, new_channel: Channel, new: Entry) -> dict[str, dict[str, str]]:
    before = blobs.read_kernels(old_channel.store, old_channel.name, old)
    after = blobs.read_kernels(new_channel.store, new_channel.name, new)
    if before is None or after is None:
        return {}
    changes, found = compare_kernels(before, after), {}
    for fate in _FATES:
        if kernels := getattr(changes, fate):
            found[fate] = {kernel.symbol: kernel.name for kernel in kernels}
    return found


def _facts(channel: Channel, entry: Entry) -> dict[str, Value]:
    record = channel.build_record(entry) or {}
    return {
        "version": entry.version,
        "python": entry.python_tag,
        "commit": entry.commit,
        "source": None if entry.commit else record.get("source", {}).get("digest"),
        "torch": entry.torch,
        "gpu_runtime": entry.gpu_runtime,
        "targets": ", ".join(entry.targets) or None,
        "size": entry.size,
        "sha256": entry.sha256,
        **{name: ", ".join(record.get(name, ())) or None for name in ("patches", "options")},
        **{f"{kind}.{name}": value for kind in ("env", "runtime_env") for name, value in record.get(kind, {}).items()},
    }


def _ops(channel: Channel, entry: Entry) -> set[str]:
    """A wheel's binaries, without the suffixes that differ by Python."""
    if entry.kind != "wheel":
        return set()
    with blobs.open_zip(channel.store, channel.name, entry) as wheel:
        return {match[1] for name in wheel.namelist() if (match := _BINARY.fullmatch(name))}


def shown_fields(difference: Difference) -> dict[str, list[str]]:
    """Each field's two values, for people."""
    return {name: _shown(name, pair) for name, pair in difference.fields.items()}


def shown_kernels(difference: Difference) -> dict[str, str]:
    return {_FATES[fate]: a_few_kernels(list(names)) for fate, names in difference.kernels.items()}


def _shown(name: str, pair: tuple[Value, Value]) -> list[str]:
    if name == "size":
        rounded = [format_size(int(size or 0)) for size in pair]
        return rounded if rounded[0] != rounded[1] else [f"{size} B" for size in pair]
    width = 12 if name in ("sha256", "source") else None
    return [str(value or "(none)")[:width] for value in pair]
