"""The store in format2/ must open in every later version. Never edit it: add another beside it.

The released shelf wrote it. Of its releases the second had a failed test, which --allow-untested then covered.
"""

import json
import shutil
from pathlib import Path

import pytest

from shelf_index.channel import Channel
from tests.helpers.stores import CHANNEL, contents
from tests.helpers.upgrades import assert_upgrade_survives_a_race, assert_upgrade_survives_death
from tests.helpers.wheels import make_wheel

FIXTURE = Path(__file__).with_name("format2")
GOOD, FAILED, LATEST, SERIES = (f"{CHANNEL}-v0.5.{number}" for number in "123x")


@pytest.fixture
def old(folder):
    """The fixture keeps no blobs: each holds its own filename."""
    shutil.copytree(FIXTURE, folder.root)
    for file in Channel(folder, CHANNEL).read().files():
        folder.write(file.path(CHANNEL), file.filename.encode())
        folder.write(f"{file.path(CHANNEL)}.metadata", f"Name: {file.project}\n".encode())
        if file.recipe:
            folder.write(f"{file.path(CHANNEL)}.build.json", b"{}")
    return folder


def test_reading_it_changes_nothing(shelf, old):
    before = contents(old)
    assert [file["status"] for file in shelf("list", CHANNEL, "--json").json["files"]].count("yanked") == 1
    shown = shelf("release", "show", FAILED, "--json").json
    assert (shown["allow_untested"], shown["files"][0]["gpu_test"]) == ("no GPU", "failed")
    for command in (["release", "list"], ["release", "dockerfile", SERIES], ["find", "apex"], ["gc"]):
        shelf(*command)
    assert contents(old) == before


def test_its_release_renders_to_the_same_bytes(shelf, old):
    shutil.rmtree(old.root / FAILED)
    Channel(old, CHANNEL).update(lambda state: state)
    pages = [path.relative_to(FIXTURE) for path in (FIXTURE / FAILED).rglob("*.*")]
    assert len(pages) == 6
    for path in pages:
        assert (old.root / path).read_bytes() == (FIXTURE / path).read_bytes()


def test_its_failed_release_is_passed_over_from_the_first_change(shelf, old):
    shelf("release", "withdraw", LATEST)
    state = json.loads(old.read(f"{CHANNEL}/state.json").data)
    assert (state["format"], state["aliases"][SERIES]["history"][-1]["tag"]) == (3, GOOD)
    shelf("sync", old.location, "copy")
    shelf("fsck", "--store", "copy")


def test_its_front_page_is_still_shelfs_own(shelf, old):
    old.write("index.html", b'<meta name="shelf:front" content="7">')
    shelf("publish", make_wheel("dist"), "-c", CHANNEL)
    assert LATEST.encode() in old.read("index.html").data


def test_its_upgrade_survives_death_at_each_write(shelf, old, monkeypatch):
    assert_upgrade_survives_death(shelf, old, monkeypatch, FAILED)


def test_its_upgrade_survives_racing_writers(shelf, old):
    assert_upgrade_survives_a_race(shelf, old, FAILED)
