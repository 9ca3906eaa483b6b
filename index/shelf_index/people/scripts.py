"""Data that pages load. It comes as scripts, since a page that is opened from a folder cannot fetch anything else."""

import json
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from shelf_index.accounts.changes import name_of, release_facts
from shelf_index.accounts.files import FileAccount
from shelf_index.accounts.results import CHECKED
from shelf_index.accounts.soundness import Fact, judge_of
from shelf_index.accounts.wording import in_full, shown
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.evidence import Evidence, deciding
from shelf_index.state.pythons import pythons_served
from shelf_index.state.records import Summary, Terms
from shelf_index.state.verdict import outlives_gate

T = TypeVar("T", bound=Hashable)


def facts_script(account: FileAccount) -> bytes | None:
    """What a file is compared by. None while its blobs are damaged, so that the facts from before stay."""
    entry = account.entry
    groups = {}
    for group, facts in account.groups.items():
        groups[group] = {name: shown(value) for name, value in facts.items()}
    data = {
        "name": name_of(entry),
        "filename": entry.filename,
        "kind": entry.kind,
        "pythonTag": entry.python_tag,
        "serves": [] if entry.kind == "asset" else pythons_served(entry),
        "groups": groups,
        "ops": account.ops,
        "contents": {name: in_full(value) for name, value in account.contents.items()},
    }
    return _script("files", entry.short_digest, data) if account.is_whole else None


def news_script(state: ChannelState) -> bytes:
    """How each release stands today. With this, a yank or a test rewrites one file, however many releases it hits."""
    judge, later = judge_of(state), _LaterResults(state)
    facts, accounts, settings = _Table[Fact](), _Table[Any](), _Table[Any]()
    releases, results = [], {}
    for tag in state.tags:
        summary = state.releases[tag]
        soundness = judge.soundness(summary)
        account = accounts.number(soundness)
        releases.append([tag, account, settings.number((_terms(summary).image, summary.torch))])
        if found := later.of(summary):
            results[tag] = found
    usable = [tag for tag in state.tags if not state.releases[tag].status]
    data = {
        "releases": releases,
        "accounts": [[each.verdict, each.marks, list(map(facts.number, each.facts))] for each in accounts.rows],
        "facts": [[fact.level, fact.mark, fact.text] for fact in facts.rows],
        "settings": [_shown_setting(*setting) for setting in settings.rows],
        "aliases": {name: alias.tag for name, alias in sorted(state.aliases.items())},
        "newest": usable[-1] if usable else None,
        "retired": [tag for tag in state.tags if state.releases[tag].retired],
        "holders": _holders(state),
        "yanked": sorted(d for d, entry in judge.files.items() if entry.yanked is not None and d in state.held),
        "results": results,
    }
    return _script("news", state.name, data)


def _script(kind: str, name: str, data: object) -> bytes:
    return f"(window.{kind} ??= {{}})[{json.dumps(name)}] = {json.dumps(data, separators=(',', ':'))};\n".encode()


def _terms(summary: Summary) -> Terms:
    return summary.terms or Terms()


def _shown_setting(image: str | None, torch: str | None) -> dict[str, str]:
    return {name: shown(value) for name, value in release_facts(image, torch).items()}


class _Table(Generic[T]):
    """Most releases are alike, so each distinct row is sent once."""

    def __init__(self) -> None:
        self.rows: dict[T, int] = {}

    def number(self, row: T) -> int:
        return self.rows.setdefault(row, len(self.rows))


def _holders(state: ChannelState) -> dict[str, list[int]]:
    """For each file, the places in `state.tags` at which it comes and goes, in turn."""
    turns: dict[str, list[int]] = {}
    last_text, last = "", set[str]()
    for place, tag in enumerate(state.tags):
        text = state.releases[tag].held
        if text != last_text:
            held = set(text.split())
            for digest in sorted(held ^ last):
                turns.setdefault(digest, []).append(place)
            last_text, last = text, held
    return turns


class _LaterResults:
    """The results that a release's own page lacks."""

    def __init__(self, state: ChannelState) -> None:
        self._files = state.by_short_digest
        self._last_in: dict[str | None, dict[str, str]] = {None: {}}  # when each file was last tested, by image id
        for digest in state.held & self._files.keys():
            for result in self._files[digest].evidence:
                for image in (None, _identity(result.image)):
                    times = self._last_in.setdefault(image, {})
                    times[digest] = max(times.get(digest, ""), _counts_until(result))

    def of(self, summary: Summary) -> dict[str, dict[str, str]]:
        terms = _terms(summary)
        times = self._last_in.get(_identity(terms.image or ""))
        if not times or summary.retired:
            return {}
        found = {}
        for digest in summary.held.split():
            if times.get(digest, "") >= summary.at and (statuses := self._statuses(digest, summary, terms)):
                found[digest] = statuses
        return found

    def _statuses(self, digest: str, summary: Summary, terms: Terms) -> dict[str, str]:
        evidence, statuses = self._files[digest].evidence, dict[str, str]()
        for kind in CHECKED:
            result = deciding(evidence, kind, terms.image)
            if result and outlives_gate(result, summary.at, kind == "load" and terms.pythons is not None):
                statuses[kind] = result.status
        return statuses


def _identity(image: str) -> str | None:
    return image.rpartition("@")[2] if "@" in image else None


def _counts_until(result: Evidence) -> str:
    """A failure is news however old it is: `sync` can bring one that the release never knew."""
    return "9999" if result.status == "failed" else result.at
