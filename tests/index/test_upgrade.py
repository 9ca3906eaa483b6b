"""Stores and wheels that the released shelf really wrote, in a folder and on MinIO."""

import json
from pathlib import Path

import pytest

from shelf_index.channel import Channel
from shelf_index.state.channel_state import FORMAT
from tests.helpers.projects import HOST, LIBRARY, answer_of, compiles, counting, write_recipe, write_settings
from tests.helpers.released import COMMITS, ReleasedShelf
from tests.helpers.signing import set_signing
from tests.helpers.stores import CHANNEL, contents
from tests.helpers.upgrades import assert_upgrade_survives_a_race, assert_upgrade_survives_death, frozen_files
from tests.helpers.wheels import make_wheel

pytestmark = pytest.mark.upgrade

TAG, WITHDRAWN, STABLE = f"{CHANNEL}-v0.5.1", f"{CHANNEL}-v0.5.2", f"{CHANNEL}-stable"
BUILD = ("build", "demo", "--arch", "gfx950", "--toolchain", "lab")


@pytest.fixture(scope="session", params=COMMITS, ids="format {}".format)
def released(tmp_path_factory, request):
    return ReleasedShelf(tmp_path_factory.mktemp("released"), request.param)


@pytest.fixture
def old(released, store):
    """It holds aliases, a yank, a withdrawal, an asset, a waiver, evidence and a token."""
    write_settings(HOST)
    Path("shelf.toml").write_text(Path("shelf.toml").read_text().replace("here", "lab"))
    write_recipe(script=counting(), smoke="def gpu_test():\n    pass\n")
    released(*BUILD)
    released("publish", make_wheel("dist", "tool", "1"), "-c", CHANNEL)
    Path("gateway.tar.gz").write_text("an asset")
    released("release", "create", TAG, "--asset", "gateway.tar.gz", "--allow-untested", "no GPU")
    released("publish", make_wheel("dist", "tool", "2"), "-c", CHANNEL)
    released("release", "create", WITHDRAWN, "--allow-untested", "no GPU")
    released("release", "point", STABLE, WITHDRAWN)
    released("release", "point", STABLE, TAG, "--reason", "loss spikes")
    released("release", "withdraw", WITHDRAWN, "--reason", "loss spikes")
    released("yank", "tool==2", "-c", CHANNEL, "--reason", "wrong sums")
    released("token", "create", "ci")
    return store


def is_part_of(old, new):
    """Every key and value of the old answer is in the new one."""
    if isinstance(old, dict):
        return all(key in new and is_part_of(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_part_of, old, new))
    return old == new


def test_it_reads_the_same_before_and_after_the_upgrade(shelf, released, old):
    questions = [["list", CHANNEL], ["list", TAG], ["release", "list"], ["token", "list"]]
    questions += [["release", "show", name] for name in (TAG, WITHDRAWN, STABLE)]
    answers = [json.loads(released(*question, "--json").stdout) for question in questions]
    before = contents(old)
    frozen = frozen_files(old, TAG) | frozen_files(old, WITHDRAWN)

    def assert_same_answers():
        for question, answer in zip(questions, answers, strict=True):
            new = shelf(*question, "--json").json
            assert is_part_of(answer, new), f"{question}\n{answer}\n{new}"

    assert_same_answers()
    shelf("fsck")
    assert contents(old) == before

    shelf("fsck", "--fix")
    assert json.loads(old.read(f"{CHANNEL}/state.json").data)["format"] == FORMAT
    assert_same_answers()
    assert frozen_files(old, TAG) | frozen_files(old, WITHDRAWN) == frozen
    shelf("fsck")


def test_the_released_shelf_refuses_an_upgraded_store_and_damages_nothing(shelf, released, old):
    shelf("fsck", "--fix")
    before = contents(old)
    commands = [["publish", make_wheel("dist", "late"), "-c", CHANNEL], ["gc", "--delete", "--min-age", 0]]
    commands += [["fsck", "--fix"], ["release", "create", f"{TAG}-r2"], ["yank", "demo", "-c", CHANNEL]]
    for command in commands:
        done = released(*command, code=None)
        assert done.returncode and "newer format" in done.stdout + done.stderr, command
    assert contents(old) == before


def test_the_upgrade_survives_death_at_each_write(shelf, old, monkeypatch):
    assert_upgrade_survives_death(shelf, old, monkeypatch, TAG)


def test_the_upgrade_survives_racing_writers(shelf, old):
    assert_upgrade_survives_a_race(shelf, old, TAG)
    shelf("fsck")


def test_a_build_keeps_its_wheel_or_replaces_it_and_the_set_can_be_released(shelf, old, tmp_path):
    channel = Channel(old, CHANNEL)
    (before,) = channel.read().current_of("demo")
    (cell,) = shelf(*BUILD, "--json").json["cells"]
    (now,) = channel.read().current_of("demo")
    assert (cell["status"], compiles()) == ("reused" if now.filename == before.filename else "built", 2)
    assert answer_of(channel.download(now, tmp_path)) == 42

    write_recipe(script=counting(LIBRARY.replace("42", "43")), smoke="def gpu_test():\n    pass\n")
    assert [cell["status"] for cell in shelf(*BUILD, "--json").json["cells"]] == ["built"]
    assert answer_of(channel.download(channel.read().current_of("demo")[0], tmp_path)) == 43
    assert channel.release(TAG).wheels[0].sha256 == before.sha256
    shelf("release", "create", f"{CHANNEL}-v0.5.3", "--allow-untested", "no GPU")
    shelf("fsck")


def test_an_old_release_is_signed_as_it_stands_and_its_wheels_serve_a_new_one(shelf, old):
    frozen = frozen_files(old, TAG)
    set_signing()
    for tag in (TAG, WITHDRAWN):
        shelf("release", "sign", tag, "--yes")
    shelf("fsck", "--fix")
    assert frozen_files(old, TAG).items() >= frozen.items()
    for name in (TAG, WITHDRAWN, STABLE):
        shelf("release", "verify", name)
    assert "no trail" in shelf("reproduce", TAG, "demo", code=1).out
    shelf("release", "create", f"{TAG}-r2", "--from", TAG, "--allow-untested", "no GPU")
    shelf("release", "verify", f"{TAG}-r2")
