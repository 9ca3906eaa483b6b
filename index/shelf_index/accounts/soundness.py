"""Whether a release is sound today: a list of facts, of which the worst gives the verdict.

To tell one more fact, add a function to FACTS. It then shows in every list, page, command, note and JSON answer.
Lists judge a thousand releases at once, so a fact comes from the state alone.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from msgspec.structs import replace

from shelf_index.accounts.wording import shortened, with_reason
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.evidence import TITLES, Evidence, deciding
from shelf_index.state.records import Action, Entry, Release, Summary, Terms, summary_of, terms_of
from shelf_index.state.verdict import outlives_gate, tests_that

Level = Literal["sound", "caveats", "retired", "unsound"]  # each is worse than the one before
Test = Callable[[Entry], bool]

VERDICTS = {"sound": "sound", "caveats": "usable, with caveats", "retired": "retired", "unsound": "not sound"}
_RANK = {level: rank for rank, level in enumerate(get_args(Level))}
_WAIVERS = {
    "--allow-failed": ("failed test", "released with a failed test"),
    "--allow-lacking": ("lacking", "released without all that its recipe expects"),
    "--sound": ("vouched for", "released again after a withdrawal"),
    "--unchecked": ("unchecked", "released without the whole check"),
    "--allow-untested": ("untested", "released without every test"),
    "--jit": ("JIT", "may need JIT for its arch"),
}


class Fact(NamedTuple):
    kind: str  # for programs
    level: Level
    mark: str  # a word or two for lists, or empty to show in none
    text: str


@dataclass(frozen=True)
class Soundness:
    facts: tuple[Fact, ...]  # worst first

    @property
    def verdict(self) -> Level:
        return self.facts[0].level if self.facts else "sound"

    @property
    def marks(self) -> dict[str, Level]:
        """What a list shows beside the release's name."""
        marks: dict[str, Level] = {"sound": "sound"} if self.verdict == "sound" else {}
        for fact in self.facts:
            if fact.mark:
                marks.setdefault(fact.mark, fact.level)
        return marks

    def __str__(self) -> str:
        return ", ".join(self.marks)

    def describe(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "marks": list(self.marks), "facts": [fact._asdict() for fact in self.facts]}


class Judge:
    """Judges releases by these entries of their files, and looks at each file once."""

    def __init__(self, files: Mapping[str, Entry]) -> None:
        self.files = files  # by short digest
        self._passing: dict[Test, set[str]] = {}

    def soundness(self, summary: Summary) -> Soundness:
        subject, facts = Subject(self, summary), list[Fact]()
        for find in FACTS:
            facts += find(subject)
        facts.sort(key=lambda fact: -_RANK[fact.level])
        return Soundness(tuple(facts))

    def digests_where(self, test: Test) -> set[str]:
        if test not in self._passing:
            self._passing[test] = {digest for digest, entry in self.files.items() if test(entry)}
        return self._passing[test]


class Subject:
    """One release, as a fact sees it."""

    def __init__(self, judge: Judge, summary: Summary) -> None:
        self.summary = summary
        self.terms = summary.terms or Terms()
        self._judge = judge

    def files_where(self, test: Test) -> list[Entry]:
        """`test` must be a module's own function, by which its answers are remembered."""
        passing = self._judge.digests_where(test)
        if not passing:
            return []
        return [self._judge.files[digest] for digest in sorted(passing.intersection(self._digests))]

    @cached_property
    def _digests(self) -> list[str]:
        return self.summary.held.split()


def _fate(subject: Subject) -> Iterator[Fact]:
    if withdrawal := subject.summary.withdrawn:
        yield Fact("withdrawn", "unsound", "withdrawn", _told("it was withdrawn", withdrawal))
    if retirement := subject.summary.retired:
        yield Fact("retired", "retired", "retired", _told("its files may be gone, since it was retired", retirement))


def _told(what: str, action: Action) -> str:
    return with_reason(f"{what} on {action.at[:10]} by {action.by}", action.reason)


def _is_yanked(entry: Entry) -> bool:
    return entry.yanked is not None


def _yanks(subject: Subject) -> Iterator[Fact]:
    for wheel in subject.files_where(_is_yanked):
        yield Fact("yanked", "unsound", "yanked wheel", with_reason(f"{wheel.filename} was yanked", wheel.yanked or ""))


def _has_failed_somewhere(entry: Entry) -> bool:
    return "failed" in [result.status for result in entry.evidence]


def _failures(subject: Subject) -> Iterator[Fact]:
    for wheel in subject.files_where(_has_failed_somewhere):
        for kind in TITLES:
            result = deciding(wheel.evidence, kind, subject.terms.image)
            if result and result.status == "failed":
                yield from _failure(subject, wheel, result)


def _failure(subject: Subject, wheel: Entry, result: Evidence) -> Iterator[Fact]:
    """A waiver covers only the test that had failed when it was given."""
    terms, text = subject.terms, f"the {TITLES[result.kind]} of {wheel.filename} failed"
    if result.kind == "load":
        if outlives_gate(result, subject.summary.at, terms.pythons is not None):
            yield Fact("failed", "unsound", "failed load", with_reason(text, result.detail))
    elif f"{wheel.short_digest} {result.kind}" in terms.failed:
        yield Fact("failed", "caveats", "failed test", f"{text} (waived: {_excuse(terms, wheel.project)})")
    else:
        yield Fact("failed", "unsound", "failed test", with_reason(f"{text} on {result.at[:10]}", result.detail))


def _excuse(terms: Terms, project: str) -> str:
    for flag, reason in terms.waivers:
        if flag == "--allow-failed" and reason.startswith(f"{project}="):
            return reason.partition("=")[2]
    return dict(terms.waivers).get("--allow-untested", "")  # which covered failures in format 2


def _gate(subject: Subject) -> Iterator[Fact]:
    terms = subject.terms
    if subject.summary.terms is None:
        yield Fact("gate", "caveats", "not judged", "its check and its waivers are only in its own file")
        return
    is_waived = "--unchecked" in dict(terms.waivers)
    if terms.pythons is None:
        if not is_waived:  # the waiver says as much
            yield Fact("gate", "caveats", "unchecked", "the gate did not check it in its image")
        return
    place = f"{shortened(terms.image or 'its image')}, for {terms.pythons or 'no Python'}"
    if is_waived:
        yield Fact("gate", "caveats", "unchecked", f"the gate checked it only in {place}")
    elif terms.unloaded:
        yield Fact("gate", "caveats", "not loaded", f"the gate installed it, but could not load all of it, in {place}")
    else:
        yield Fact("gate", "sound", "", f"the gate installed and loaded it in {place}")


def _waivers(subject: Subject) -> Iterator[Fact]:
    for flag, reason in subject.terms.waivers:
        mark, title = _WAIVERS[flag]
        yield Fact("waiver", "caveats", mark, f"{title} ({flag}): {reason}")


def _signature(subject: Subject) -> Iterator[Fact]:
    if subject.summary.doubt:
        yield Fact("signature", "unsound", "not signed", subject.summary.doubt)
    elif keys := subject.summary.signed_by:
        yield Fact("signature", "sound", "signed", f"it is signed by the key {', '.join(keys)}")
    else:
        yield Fact("signature", "sound", "", "it is not signed")


def _is_own(entry: Entry) -> bool:
    return entry.kind != "dependency"


def _was_reproduced(entry: Entry) -> bool:
    return "reproduction" in [result.kind for result in entry.evidence]


def _reproduction(subject: Subject) -> Iterator[Fact]:
    matched = subject.files_where(_was_reproduced)
    if not matched:
        yield Fact("reproduction", "sound", "", "it has not been reproduced")
        return
    people = {
        str(result.facts.get("by")) for entry in matched for result in entry.evidence if result.kind == "reproduction"
    }
    by, total = ", ".join(sorted(people)), len(subject.files_where(_is_own))
    if len(matched) >= total:
        yield Fact("reproduction", "sound", "reproduced", f"it has been reproduced by {by}")
    else:
        yield Fact("reproduction", "sound", "", f"{len(matched)} of its {total} files have been reproduced, by {by}")


FACTS: tuple[Callable[[Subject], Iterable[Fact]], ...] = (
    _fate,
    _yanks,
    _failures,
    _waivers,
    _gate,
    _signature,
    _reproduction,
)


def judge_of(state: ChannelState) -> Judge:
    """For many of a channel's releases. The state should have been through `Channel.with_terms`."""
    return Judge(state.by_short_digest)


def soundness_of(state: ChannelState, release: Release) -> Soundness:
    """Today's. The state need not have the release yet."""
    files = {entry.short_digest: state.by_short_digest.get(entry.short_digest, entry) for entry in release.files}
    return Judge(files).soundness(_summary(state, release))


def soundness_as_released(state: ChannelState, release: Release) -> Soundness:
    """Without what has become known of its files since, for a page that no yank rewrites."""
    return Judge({entry.short_digest: entry for entry in release.files}).soundness(_summary(state, release))


def _summary(state: ChannelState, release: Release) -> Summary:
    return replace(state.releases.get(release.tag) or summary_of(release), terms=terms_of(release))


def objections(state: ChannelState, release: Release) -> list[str]:
    """What someone accepts by using a release, its fate aside. Here each test that is yet to run has a line."""
    found = []
    for fact in soundness_of(state, release).facts:
        if fact.kind == "failed" or (fact.level == "unsound" and fact.kind != "withdrawn"):
            found.append(fact.text)
    waived = f" (waived: {release.allow_untested})" if release.allow_untested else ""
    for wheel in map(state.up_to_date, release.wheels):
        found += [line + waived for line in tests_that("not run", wheel, release.image)]
    if release.unchecked:
        found.append(f"{release.tag} was not wholly checked in its image (waived: {release.unchecked})")
    return found
