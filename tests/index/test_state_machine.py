"""Random histories of a channel, compared with a model that is too simple to be wrong."""

import hashlib

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from shelf_index.errors import Conflict
from shelf_index.pages.simple import project_page
from shelf_index.state import changes, releases
from shelf_index.state.channel_state import empty_state
from shelf_index.state.formats import decode, encode
from shelf_index.state.generations import next_generation
from shelf_index.state.merge import merge
from shelf_index.state.pythons import fits
from shelf_index.state.records import Action, Entry, Release
from shelf_index.upkeep.gc import old_builds

CHANNEL, SERIES = "lab-gfx950", "lab-gfx950-v1.0.x"
ACTION = Action("test", "2026-01-01T00:00:00Z")
SERVES = {
    "cp310-cp310": {"cp310"},
    "cp312-cp312": {"cp312"},
    "cp311-abi3": {"cp311", "cp312"},
    "py3-none": {"cp310", "cp311", "cp312"},
}


def tag_of(number):
    return f"{CHANNEL}-v1.0.{number}"


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.state = empty_state(CHANNEL)
        self.digests, self.order, self.yanked, self.frozen = {}, [], set(), {}
        self.withdrawn, self.pointed = set(), None

    def release_of(self, name):
        return self.frozen.get(self.state.tag_of(name))

    def apply(self, change):
        old, new = self.state, change(self.state)
        if new is not old:
            self.state = decode(encode(next_generation(old, new)), "state")
        assert change(self.state) is self.state, "a change whose reply was lost must not apply twice"
        for name in [CHANNEL, *old.aliases, *old.releases]:
            for project in old.projects:
                if name in old.aliases and old.tag_of(name) != self.state.tag_of(name):
                    assert self.state.aliases[name].generation > old.aliases[name].generation
                    continue
                release = self.release_of(name)
                before, after = (project_page(state, name, release, project) for state in (old, self.state))
                shown = [[(link.url, link.yanked) for link in page.links] for page in (before, after)]
                assert shown[0] == shown[1] or after.generation > before.generation

    def bring_forward(self, filename):
        if filename in self.order:
            self.order.remove(filename)
        self.order.insert(0, filename)

    @rule(
        project=st.sampled_from("ab"),
        version=st.integers(1, 3),
        tags=st.sampled_from(sorted(SERVES)),
        content=st.sampled_from("xxxy"),
    )
    def publish(self, project, version, tags, content):
        filename = f"{project}-{version}-{tags}-any.whl"
        digest = hashlib.sha256((filename + content).encode()).hexdigest()
        torch = {1: None, 2: "2.11.0", 3: "2.12.0"}[version]
        wheel = Entry(filename, digest, 1, ACTION.at, project=project, version=str(version), torch=torch)
        if self.digests.setdefault(filename, digest) != digest:
            with pytest.raises(Conflict):
                changes.add_wheel(self.state, wheel)
            return
        self.apply(lambda state: changes.add_wheel(state, wheel))
        if filename not in self.yanked:
            self.bring_forward(filename)

    @precondition(lambda self: self.order)
    @rule(data=st.data(), undo=st.booleans())
    def yank(self, data, undo):
        filename = data.draw(st.sampled_from(self.order))
        self.apply(lambda state: changes.yank(state, [filename], None if undo else ""))
        (self.yanked.discard if undo else self.yanked.add)(filename)

    @rule(keep=st.integers(1, 2))
    def collect(self, keep):
        doomed = {wheel.filename: wheel.sha256 for wheel in old_builds(self.state, keep)}
        current = self.state.current()
        self.apply(lambda state: changes.mark(state, doomed))
        self.apply(lambda state: changes.claim(state, "claim", doomed.values(), 1))
        self.apply(lambda state: changes.end_claim(state, "claim", 0))
        self.order = [filename for filename in self.order if filename not in doomed]
        assert self.yanked.isdisjoint(doomed)
        assert self.state.current() == current

    @precondition(lambda self: self.state.current())
    @rule(number=st.sampled_from([1, 2, 9, 10]))
    def release(self, number):
        release = Release(tag_of(number), ACTION, "https://example.com", tuple(self.state.current()))
        known = self.frozen.setdefault(release.tag, release)
        if known.content != release.content:
            with pytest.raises(Conflict):
                releases.require_same(known, release, self.state.releases)
        else:
            self.apply(lambda state: releases.add_release(state, release))

    @precondition(lambda self: self.frozen)
    @rule(data=st.data(), verb=st.sampled_from(["withdraw", "restore", "point", "follow"]))
    def manage(self, data, verb):
        numbers = {int(tag.rpartition(".")[2]) for tag in self.frozen}
        number = data.draw(st.sampled_from(sorted(numbers)))
        if verb in ("withdraw", "restore"):
            self.apply(lambda state: releases.withdraw(state, tag_of(number), ACTION, undo=verb == "restore"))
            (self.withdrawn.add if verb == "withdraw" else self.withdrawn.discard)(number)
        elif number not in self.withdrawn and verb == "point":
            self.apply(lambda state: releases.point(state, SERIES, tag_of(number), ACTION))
            self.pointed = number
        elif number not in self.withdrawn:
            self.apply(lambda state: releases.follow(state, SERIES, ACTION))
            self.pointed = None
            assert self.state.aliases[SERIES].tag == tag_of(max(numbers - self.withdrawn))

    @rule()
    def copy(self):
        copied = merge(empty_state(CHANNEL), self.state, [self.frozen[tag] for tag in self.state.tags])
        assert merge(copied, self.state, []) is copied
        assert [wheel.filename for wheel in copied.current()] == [wheel.filename for wheel in self.state.current()]
        assert [alias.tag for alias in copied.aliases.values()] == [alias.tag for alias in self.state.aliases.values()]

    @invariant()
    def the_last_one_published_is_current(self):
        for project in self.state.projects:
            usable = [name for name in self.order if name.startswith(project) and name not in self.yanked]
            for python in SERVES["py3-none"]:
                expected = [name for name in usable if python in SERVES["-".join(name.split("-")[2:4])]]
                found = [wheel.filename for wheel in self.state.current_of(project) if fits(wheel, python)]
                assert found[:1] == expected[:1]

    @invariant()
    def releases_keep_their_content_and_their_wheels(self):
        for tag, release in self.frozen.items():
            assert {(entry.filename, entry.sha256) for entry in self.state.files_of(tag)} == release.content
            assert all(self.state.find(filename).sha256 == digest for filename, digest in release.content)

    @invariant()
    def an_alias_stays_where_it_was_pointed(self):
        assert self.pointed is None or self.state.aliases[SERIES].tag == tag_of(self.pointed)


TestHistory = History.TestCase
TestHistory.settings = settings(max_examples=50, stateful_step_count=40)
