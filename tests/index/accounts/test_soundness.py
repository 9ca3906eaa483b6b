"""Whether a release is sound has one answer, and it is today's."""

import json

import pytest
from msgspec.structs import replace

from shelf_index.accounts import soundness
from shelf_index.channel import Channel, Evidence
from shelf_index.state.records import Action, Check, Release
from tests.helpers.stores import CHANNEL, UNCHECKED, Venv, contents, overwrite, publish_build
from tests.helpers.wheels import make_wheel

TAG, IMAGE = f"{CHANNEL}-v1.0.0", "example.com/train@1234"
BEFORE, AT, AFTER = (f"2026-0{month}-01T00:00:00Z" for month in "123")


def result(kind, status, at=AFTER, image=IMAGE):
    return Evidence(kind, status, image, "gfx950", at=at)


@pytest.fixture
def released(channel):
    """A release that passed the gate in IMAGE."""

    def release(*evidence, **terms):
        wheel = publish_build(channel.store, evidence=evidence)
        load = {"filename": wheel.filename, "sha256": wheel.sha256, "load": "passed", "detail": "", "skipped": []}
        check = Check(IMAGE, "gfx950", "cp312", "passed", loads=(load,))
        passed = Release(TAG, Action("me", AT), channel.store.url, (wheel,), image=IMAGE, check=(check,))
        channel.add_release(replace(passed, **terms))
        return wheel

    return release


def standing(shelf):
    found = shelf("release", "show", TAG, "--json").json["soundness"]
    assert shelf("release", "list").out.rstrip().endswith(", ".join(found["marks"]))
    return found["verdict"], *found["marks"]


def news_of(store):
    return json.loads(store.read(f"{CHANNEL}/news.js").data.decode().partition("] = ")[2].rstrip(";\n"))


@pytest.mark.parametrize(
    ("later", "expected", "badge"),
    [
        ([result("suite", "failed")], ("unsound", "failed test"), {"suite": "failed"}),
        ([result("gpu", "failed", BEFORE)], ("unsound", "failed test"), {"gpu": "failed"}),
        ([result("gpu", "failed", image="other-name@1234")], ("unsound", "failed test"), {"gpu": "failed"}),
        ([result("load", "failed")], ("unsound", "failed load"), {"load": "failed"}),
        ([result("load", "failed", BEFORE)], ("sound", "sound"), None),
        ([result("gpu", "failed", image="example.com/train@5678")], ("sound", "sound"), None),
        ([result("gpu", "failed"), result("gpu", "passed")], ("sound", "sound"), {"gpu": "passed"}),
    ],
)
def test_a_later_result_counts_in_the_releases_own_image(shelf, channel, released, later, expected, badge):
    wheel = released()
    for evidence in later:
        channel.record_evidence(wheel.sha256, evidence)
    assert standing(shelf) == expected
    assert news_of(channel.store)["results"].get(TAG, {}).get(wheel.short_digest) == badge


def test_a_waiver_covers_only_the_test_that_had_failed(shelf, channel, released):
    wheel = released(result("gpu", "failed", BEFORE), allow_failed={"apex": "flaky"})
    assert standing(shelf) == ("caveats", "failed test")
    channel.record_evidence(wheel.sha256, result("suite", "failed"))
    assert standing(shelf) == ("unsound", "failed test")


@pytest.mark.parametrize(
    ("terms", "mark"),
    [
        ({"allow_untested": "why"}, "untested"),
        ({"allow_lacking": {"apex": "why"}}, "lacking"),
        ({"sound": {"apex": "why"}}, "vouched for"),
        ({"unchecked": "why"}, "unchecked"),
        ({"check": None}, "unchecked"),
        ({"check": (Check(IMAGE, "gfx950", "cp312", "not run"),)}, "not loaded"),
    ],
)
def test_each_kind_of_caveat(shelf, released, terms, mark):
    released(**terms)
    assert standing(shelf) == ("caveats", mark)


def test_one_more_fact_shows_everywhere(shelf, folder, released, monkeypatch):
    fact = soundness.Fact("moon", "caveats", "full moon", "it was made under one")
    monkeypatch.setattr(soundness, "FACTS", (*soundness.FACTS, lambda subject: [fact]))
    released()
    assert standing(shelf) == ("caveats", "full moon")
    said = [shelf("release", "show", TAG).out, shelf("release", "notes", TAG).out, shelf("find", "apex").out]
    for key in ("index.html", f"{CHANNEL}/index.html", f"{CHANNEL}/news.js", f"{TAG}/index.html"):
        said.append(folder.read(key).data.decode())
    assert all("full moon" in text for text in said)


def test_a_state_without_terms_is_judged_alike_and_gains_its_pages(shelf, folder, released):
    released(allow_untested="why")
    unreleased = publish_build(folder, version="2")
    state = json.loads(folder.read(f"{CHANNEL}/state.json").data)
    del state["other_pages"], state["releases"][TAG]["terms"], state["file_pages"][unreleased.short_digest]
    overwrite(folder, f"{CHANNEL}/state.json", json.dumps(state).encode())
    new_pages = [f"{CHANNEL}/projects/apex.html", f"{CHANNEL}/files/{unreleased.short_digest}.html"]
    for key in new_pages:
        folder.delete(key)

    before = contents(folder)
    assert standing(shelf) == ("caveats", "untested")
    shelf("fsck")
    assert contents(folder) == before
    shelf("publish", make_wheel("dist"), "-c", CHANNEL)
    assert Channel(folder, CHANNEL).read().releases[TAG].terms and all(map(folder.stat, new_pages))
    shelf("fsck")


@pytest.mark.usefixtures("build_host")
def test_identify_fails_on_a_withdrawal_and_on_a_yank(shelf, folder, tmp_path):
    wheel = publish_build(folder)
    shelf("release", "create", UNCHECKED, TAG)
    image = Venv(tmp_path / "image", "uv")
    image.seed(f"dist/{wheel.filename}")

    def reasons(code):
        answer = shelf("identify", "--python", image.python, "--json", code=code).json
        assert answer["differences"] == []
        facts = [fact for fact in answer["soundness"]["facts"] if fact["level"] == "unsound"]
        return {fact["kind"]: fact["text"].rpartition(": ")[2] for fact in facts}

    assert reasons(code=0) == {}
    shelf("release", "withdraw", TAG, "--reason", "too slow")
    assert reasons(code=1) == {"withdrawn": "too slow"}
    shelf("release", "withdraw", TAG, "--undo")
    shelf("yank", "apex", "-c", CHANNEL, "--reason", "wrong sums")
    assert reasons(code=1) == {"yanked": "wrong sums"}
