"""What changed between two releases, or between a release and its channel's current wheels.

A static page cannot ask for two releases of the reader's choice, so people/templates/compare.js takes the same steps
over the same facts. A test holds the two together.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

from shelf_index.accounts.files import OUTCOMES, FileAccount
from shelf_index.accounts.inputs import HIDDEN, INPUTS, Facts, Groups, without_wholes
from shelf_index.accounts.wording import Value, a_few, shown
from shelf_index.kernels import compare_figures, compare_kernels
from shelf_index.state.pythons import overlap
from shelf_index.state.records import Entry, Release

Fields = dict[str, tuple[Value, Value]]

MOST_NAMED = 20
REMARKS = {
    "same_files": "Nothing differs: they hold the same files.",
    "same_inputs": "No recorded input differs.",
    "no_records": "Neither has a build record, so their inputs are unknown.",
    "one_record": "Only one has a build record, so their inputs cannot be compared.",
    "other_pipeline": "Two versions of shelf wrote these records, so (none) can also mean that it was not recorded.",
}
_FATES = {"gone": "kernels that went", "emptied": "kernels that became empty", "spilling": "kernels that now spill"}
_MOST_KERNELS = 3
_LONGEST_KERNEL = 100


class Row(NamedTuple):
    """One line for people: `title: old → new`, or `title: new`."""

    title: str
    old: str | None
    new: str


@dataclass(frozen=True)
class Difference:
    name: str  # a project, or an asset's filename
    python: str
    change: Literal["added", "removed", "changed"]
    old: str | None  # filenames
    new: str | None
    old_sha256: str | None
    new_sha256: str | None
    fields: Fields = field(default_factory=dict)
    ops_added: list[str] = field(default_factory=list)
    ops_removed: list[str] = field(default_factory=list)
    kernels: dict[str, dict[str, str]] = field(default_factory=dict)  # for each of _FATES, the names by symbol
    kernel_figures: dict[str, dict[str, tuple[int, int]]] = field(default_factory=dict)  # by the kernel's name
    not_compared: list[str] = field(default_factory=list)  # what one side does not record, or both hide
    remarks: list[str] = field(default_factory=list)

    @property
    def rows(self) -> list[Row]:
        rows = rows_of(self.fields)
        for title, ops in (("binaries gained", self.ops_added), ("binaries lost", self.ops_removed)):
            if ops:
                rows.append(Row(title, None, a_few(ops, MOST_NAMED)))
        for fate, names in self.kernels.items():
            rows.append(Row(_FATES[fate], None, a_few(_kernel_names(list(names.values())), _MOST_KERNELS)))
        if self.kernel_figures:
            rows.append(Row("kernels with other figures", None, a_few(list(self._figures()), _MOST_KERNELS)))
        if self.not_compared:
            rows.append(Row("not recorded for both", None, a_few(self.not_compared, MOST_NAMED)))
        return rows

    def _figures(self) -> Iterator[str]:
        for name, figures in self.kernel_figures.items():
            moves = ", ".join(f"{figure} {old} → {new}" for figure, (old, new) in figures.items())
            yield f"{_cut(name)} [{moves}]"


@dataclass(frozen=True)
class Comparison:
    old: str  # names
    new: str
    fields: Fields  # of the releases themselves
    differences: list[Difference]
    is_whole: bool = True  # false if the store could not give all that it should have

    @property
    def rows(self) -> list[Row]:
        return rows_of(self.fields)

    @property
    def remark(self) -> str:
        return "" if self.fields or self.differences else REMARKS["same_files"]

    def describe(self) -> dict[str, Any]:
        return {
            "old": self.old,
            "new": self.new,
            "fields": self.fields,
            "differences": list(map(asdict, self.differences)),
        }


class Side(NamedTuple):
    name: str
    release: Release | None  # None for a channel
    files: Sequence[Entry]
    account: Callable[[Entry], FileAccount]


def rows_of(fields: Fields) -> list[Row]:
    return [Row(name, shown(old), shown(new)) for name, (old, new) in fields.items()]


def release_facts(image: str | None, torch: str | None) -> Facts:
    return {"image": image, "torch": torch}


def compare(old: Side, new: Side) -> Comparison:
    before, after, fields = old.files, new.files, {}
    if old.release and new.release:
        fields = _differing(*(release_facts(each.image, each.torch) for each in (old.release, new.release)))
    else:  # a channel has only wheels
        before, after = _wheels(before), _wheels(after)
    gone, come = _without(before, after), _without(after, before)
    differences, paired, is_whole = [], [], True
    for entry in come:
        if earlier := _counterpart(entry, gone):
            accounts = old.account(earlier), new.account(entry)
            differences.append(_changed(*accounts))
            is_whole &= all(account.is_whole for account in accounts)
            paired.append(earlier)
        else:
            differences.append(_difference(None, entry))
    differences += [_difference(entry, None) for entry in _without(gone, paired)]
    differences.sort(key=lambda difference: (difference.name, difference.python))
    return Comparison(old.name, new.name, fields, differences, is_whole)


def name_of(entry: Entry) -> str:
    return entry.project or entry.filename


def _wheels(files: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in files if entry.kind == "wheel"]


def _without(files: Sequence[Entry], others: Sequence[Entry]) -> list[Entry]:
    left_out = {(entry.filename, entry.sha256) for entry in others}
    return [entry for entry in files if (entry.filename, entry.sha256) not in left_out]


def _counterpart(entry: Entry, others: list[Entry]) -> Entry | None:
    """The one for the same Python; failing that, one for another, as when an image moves on."""
    namesakes = [other for other in others if name_of(other) == name_of(entry)]
    for other in namesakes:
        if entry.kind == "asset" or overlap(other, entry):
            return other
    return namesakes[0] if len(namesakes) == 1 else None


def _difference(old: Entry | None, new: Entry | None, **details: Any) -> Difference:
    entry = new or old
    assert entry
    change: Literal["added", "removed", "changed"] = "changed"
    if not (old and new):
        change = "added" if new else "removed"
    filenames = (old.filename if old else None, new.filename if new else None)
    digests = (old.sha256 if old else None, new.sha256 if new else None)
    return Difference(name_of(entry), entry.python_tag, change, *filenames, *digests, **details)


def _changed(old: FileAccount, new: FileAccount) -> Difference:
    before, after = old.groups, new.groups
    fields: Fields = {}
    inputs_differ = False
    for group in after:
        if group in before:
            differing = _differing(before[group], after[group])
            fields |= differing
            inputs_differ |= bool(differing) and group not in OUTCOMES
    details: dict[str, Any] = {
        "fields": {name: fields[name] for name in without_wholes(fields)},
        "not_compared": _not_compared(before, after),
        "remarks": _remarks(before, after, inputs_differ, new.entry.kind == "wheel"),
    }
    if old.ops is None or new.ops is None:
        details["not_compared"].append("binaries")
    else:
        details["ops_added"] = sorted(set(new.ops) - set(old.ops))
        details["ops_removed"] = sorted(set(old.ops) - set(new.ops))
    if old.kernels is not None and new.kernels is not None:
        changes, details["kernels"] = compare_kernels(old.kernels, new.kernels), {}
        for fate in _FATES:
            if kernels := getattr(changes, fate):
                details["kernels"][fate] = {kernel.symbol: kernel.name for kernel in kernels}
        details["kernel_figures"] = compare_figures(old.kernels, new.kernels)
    return _difference(old.entry, new.entry, **details)


def _differing(old: Mapping[str, Value], new: Mapping[str, Value]) -> Fields:
    fields = {}
    for name in {**new, **old}:
        if old.get(name) != new.get(name):
            fields[name] = old.get(name), new.get(name)
    return fields


def _not_compared(before: Groups, after: Groups) -> list[str]:
    """Where only one has a record, a remark stands for all that is in it."""
    names: list[str] = []
    for group, facts in (before | after).items():
        if group in before and group in after:
            names += [name for name, value in facts.items() if value == before[group].get(name) == HIDDEN]
        elif group in OUTCOMES or (INPUTS in before and INPUTS in after):
            names += facts
    return sorted(names)


def _remarks(before: Groups, after: Groups, inputs_differ: bool, is_wheel: bool) -> list[str]:
    if (INPUTS in before) != (INPUTS in after):
        return [REMARKS["one_record"]]
    if INPUTS not in after:
        return [REMARKS["no_records"]] if is_wheel else []
    if before[INPUTS].get("pipeline") != after[INPUTS].get("pipeline"):
        return [REMARKS["other_pipeline"]]
    return [] if inputs_differ else [REMARKS["same_inputs"]]


def _kernel_names(names: list[str]) -> list[str]:
    """Names that the same template gives come last."""
    distinct = {name.partition("<")[0]: name for name in reversed(names)}
    return [_cut(name) for name in dict.fromkeys([*sorted(distinct.values()), *names])]


def _cut(name: str) -> str:
    return name if len(name) <= _LONGEST_KERNEL else f"{name[:_LONGEST_KERNEL]}..."
