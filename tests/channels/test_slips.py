"""Typos and mix-ups get a word that names the cause."""

import errno
import fcntl

import pytest

from shelf_index.channel import Channel, Evidence
from shelf_index.stores import open_location
from tests.helpers.stores import CHANNEL, UNCHECKED, publish_build
from tests.helpers.wheels import make_wheel

TAG, SERIES, TYPO = f"{CHANNEL}-v0.1.0", f"{CHANNEL}-v0.1.x", "lba-gfx950"


@pytest.fixture
def released(shelf, folder):
    wheel = publish_build(folder)
    shelf("release", "create", UNCHECKED, TAG)
    return wheel


def test_a_mistyped_channel_works_and_names_the_near_one(shelf, store):
    publish_build(store)
    assert shelf("url", CHANNEL).err == ""
    url = shelf("url", TYPO)
    assert url.out == f"{store.url}/{TYPO}/simple/\n"
    token = shelf("token", "create", "ci", "--channel", TYPO)
    for result in (url, token, shelf("publish", make_wheel("."), "-c", TYPO)):
        assert f"no channel {TYPO} yet; the nearest is {CHANNEL}" in result.err
    assert "no channel" not in shelf("publish", make_wheel("."), "-c", TYPO).err


def test_url_needs_no_store_that_answers(shelf, bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    result = shelf("url", CHANNEL)
    assert (result.out, result.err) == (f"{bucket.url}/{CHANNEL}/simple/\n", "")


def test_capitals_start_no_second_channel(shelf, folder):
    shelf("publish", make_wheel("."), "-c", "LAB-gfx950")
    assert [channel["name"] for channel in shelf("list", "--json").json["channels"]] == [CHANNEL]
    assert shelf("url", "Lab-MI355X").out == f"{folder.url}/{CHANNEL}/simple/\n"
    assert shelf("yank", "demo", "-c", "LAB-GFX950", "--json").json["channel"] == CHANNEL


def test_a_channel_that_is_stored_with_capitals_stays_reachable(shelf, folder):
    publish_build(folder, "upper", channel="LAB-gfx950")
    publish_build(folder, "lower")
    assert shelf("publish", make_wheel("."), "-c", "LAB-MI355X", "--json").json["channel"] == "LAB-gfx950"
    assert [file["project"] for file in shelf("list", "LAB-gfx950", "--json").json["files"]] == ["demo", "upper"]
    assert [file["project"] for file in shelf("list", "Lab-gfx950", "--json").json["files"]] == ["lower"]
    assert shelf("url", "LAB-gfx950").out == f"{folder.url}/LAB-gfx950/simple/\n"
    shelf("yank", "upper", "-c", "LAB-gfx950")


def test_a_yank_takes_the_project_that_is_named_and_no_lookalike(shelf, folder):
    for name in ("myops", "my_ops", "other_lib"):
        publish_build(folder, name)
    publish_build(folder, "engine", recipe="myops")

    def yanked(name):
        return [file["project"] for file in shelf("yank", name, "-c", CHANNEL, "--json").json["files"]]

    assert (yanked("myops"), yanked("My.Ops"), yanked("OtherLib")) == (["myops"], ["my-ops"], ["other-lib"])
    assert "could mean engine or my-ops or myops" in shelf("yank", "m-yops", "-c", CHANNEL, code=2).err


def test_names_that_are_nearly_right(shelf, released):
    assert shelf("list", CHANNEL.upper(), "--json").json["name"] == CHANNEL
    assert f"Did you mean {TAG}?" in shelf("url", f"{CHANNEL}-v0.1.1", code=2).err
    assert f"Did you mean {CHANNEL}?" in shelf("publish", make_wheel("."), "-c", TAG, code=2).err
    assert f"point {SERIES} {TAG}" in shelf("release", "point", TAG, SERIES, code=2).err


def test_a_release_tells_of_yanks_and_idle_flags(shelf, released):
    shelf("yank", "apex", "-c", CHANNEL, "--reason", "bad")
    for command in ("show", "dockerfile"):
        assert f"{released.filename} was yanked: bad" in shelf("release", command, TAG).err
    assert f"{SERIES}/simple/" in shelf("release", "show", SERIES).out
    assert "--secret has no effect" in shelf("release", "dockerfile", TAG, "--secret").err


def test_a_dry_run_says_what_it_leaves_out(shelf, folder, tmp_path):
    (tmp_path / "shelf.toml").write_text('[toolchain.lab]\nimage = "localhost/lab"\nrecipes = ["my_opps"]\n')
    publish_build(folder, "my_ops", requires=["six"])
    said = shelf("release", "create", UNCHECKED, TAG, "--dry-run", code=1).err
    assert "Dependencies are not shown" in said
    assert "did you mean my_ops?" in said


def test_a_diff_calls_only_a_commit_a_commit(shelf, folder):
    for number in "12":
        publish_build(folder, version=number, source={"kind": "path", "location": ".", "digest": number * 64})
        shelf("release", "create", UNCHECKED, f"{CHANNEL}-v{number}")
    shown = shelf("release", "diff", f"{CHANNEL}-v1", f"{CHANNEL}-v2").out
    assert f"source: {'1' * 12} → {'2' * 12}\n" in shown
    assert "commit" not in shown


def test_publishing_again_says_what_it_mended(shelf, folder):
    wheel = make_wheel(".")
    assert "Mended" not in shelf("publish", wheel, "-c", CHANNEL).err
    next(folder.root.rglob("*.whl")).write_bytes(b"rot")
    assert f"damaged copy of {wheel.name}" in shelf("publish", wheel, "-c", CHANNEL).err


def test_fsck_needs_a_store(shelf, folder):
    assert "There is no store" in shelf("fsck", code=2).err
    folder.root.mkdir()
    assert "No problems" in shelf("fsck").out


def test_a_result_is_kept_for_a_wheel_that_only_a_release_holds(shelf, channel, released):
    shelf("sync", channel.store.location, "copy", TAG)
    Channel(open_location("copy"), CHANNEL).record_evidence(released.sha256, Evidence("gpu", "failed"))
    shelf("sync", "copy", "third")
    for store in ("copy", "third"):
        assert "failed" in shelf("release", "show", TAG, "--store", store, "--json").json["objections"][0]
        shelf("fsck", "--store", store)


@pytest.mark.parametrize("number", [524, errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks(shelf, channel, released, monkeypatch, number):
    def flock(*_):
        raise OSError(number, "no locks")

    monkeypatch.setattr(fcntl, "flock", flock)
    assert "cannot lock files" in shelf("yank", "apex", "-c", CHANNEL, code=4).err
    assert channel.read().find(released.filename).yanked is None
