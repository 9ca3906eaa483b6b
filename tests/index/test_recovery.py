"""A release stands on its own files, whatever becomes of the channel's state."""

import json
from pathlib import Path

import pytest

from shelf_index.channel import Channel
from tests.helpers.stores import (
    CHANNEL,
    UNCHECKED,
    Faults,
    broken_links,
    built_wheel,
    contents,
    listed,
    overwrite,
    publish_build,
)

STATE = f"{CHANNEL}/state.json"
OLD, NEW, STABLE = f"{CHANNEL}-v1.0.1", f"{CHANNEL}-v1.0.2", f"{CHANNEL}-stable"
COLLECT = ("gc", "--keep", 1, "--min-age", 0, "--delete")


def blobs(store):
    return sorted(Path(info.key).name for info in store.walk(f"{CHANNEL}/blobs/") if info.key.endswith(".whl"))


def statuses(shelf):
    return {file["filename"]: file["status"] for file in shelf("list", CHANNEL, "--json").json["files"]}


@pytest.fixture
def backup(shelf, store):
    """The state as it was before the second release, its alias, and a yank."""
    publish_build(store, version="1")
    shelf("release", "create", UNCHECKED, OLD)
    early = store.read(STATE).data
    publish_build(store, version="2")
    shelf("release", "create", UNCHECKED, NEW)
    shelf("release", "point", STABLE, NEW)
    publish_build(store, version="3")
    publish_build(store, version="4")
    shelf("yank", "apex==4", "-c", CHANNEL, "--reason", "wrong sums")
    return early


@pytest.mark.parametrize("accident", ["deleted", "rolled back"])
def test_a_lost_state_is_noticed_harms_nothing_and_is_rebuilt(shelf, store, backup, accident):
    wheels, releases = statuses(shelf), shelf("release", "list", "--json").json
    if accident == "deleted":
        store.delete(STATE)
    else:
        overwrite(store, STATE, backup)
    before = contents(store)

    assert shelf("release", "show", STABLE, "--json").json["tag"] == NEW
    assert "fsck --fix" in shelf("publish", built_wheel(version="5"), "-c", CHANNEL, code=4).err
    shelf("release", "create", UNCHECKED, NEW, "apex==1", code=3)
    assert "fsck --fix" in shelf(*COLLECT, code=4).err
    shelf("fsck", code=1)
    assert contents(store) == before

    shelf("fsck", "--fix")
    assert (statuses(shelf), shelf("release", "list", "--json").json) == (wheels, releases)
    shelf("release", "create", UNCHECKED, NEW, "apex==1", code=3)
    shelf(*COLLECT)
    assert broken_links(store) == []
    shelf("fsck")


def test_a_tag_stays_taken_when_state_and_pages_are_both_rolled_back(shelf, folder):
    publish_build(folder, version="1")
    early = contents(folder)
    released = publish_build(folder, version="2")
    shelf("release", "create", UNCHECKED, NEW)
    for key, data in early.items():
        overwrite(folder, key, data)
    shelf("release", "create", UNCHECKED, NEW, code=3)
    shelf(*COLLECT, code=4)
    assert released.filename in blobs(folder)
    shelf("fsck", "--fix")
    assert listed(folder, NEW, "apex") == [released.filename]


def test_a_sync_from_an_older_copy_restores_files_and_changes_no_decision(shelf, folder):
    first = publish_build(folder, version="1")
    shelf("release", "create", UNCHECKED, OLD)
    shelf("release", "point", STABLE, OLD)
    shelf("sync", folder.location, "older")
    publish_build(folder, version="0.9")
    shelf("release", "create", UNCHECKED, NEW)
    shelf("release", "point", STABLE, NEW)
    wheels = statuses(shelf)
    folder.delete(first.path(CHANNEL))

    shelf("sync", "older", folder.location)
    assert statuses(shelf) == wheels
    assert shelf("release", "show", STABLE, "--json").json["tag"] == NEW
    shelf("fsck")


def test_a_change_costs_the_same_with_more_releases(shelf, folder, monkeypatch):
    for project in range(5):
        publish_build(folder, f"project{project}")
    faults, writes, sizes = Faults(monkeypatch, folder), [], []
    for numbers in (range(4), range(4, 12)):
        for number in numbers:
            shelf("release", "create", UNCHECKED, f"{CHANNEL}-v{number}.0.0")
        sizes.append(len(folder.read(STATE).data))
        faults.reset()
        shelf("yank", "project0", "-c", CHANNEL)
        writes.append(faults.writes)
        shelf("yank", "project0", "-c", CHANNEL, "--undo")
    assert writes[0] == writes[1]
    assert sizes[1] - sizes[0] < 8 * 1000


def test_a_retired_release_keeps_its_tag_and_manifest_and_frees_its_files(shelf, store, backup):
    def freed():
        shelf(*COLLECT)
        return not any(name.startswith("apex-1-") for name in blobs(store))

    assert STABLE in shelf("release", "retire", NEW, "--apply", code=3).err
    assert OLD in shelf("release", "retire", CHANNEL, "--keep", 1).out
    shelf("release", "retire", CHANNEL, "--older-than", "1d", "--apply")
    assert not freed()

    shelf("release", "retire", CHANNEL, "--keep", 1, "--older-than", 0, "--apply")
    assert freed()
    assert json.loads(store.read(f"{OLD}/manifest.json").data)["tag"] == OLD
    assert "retired" in shelf("release", "show", OLD).out.lower()
    shelf("release", "create", UNCHECKED, OLD, code=3)
    assert "retired" in shelf("release", "point", STABLE, OLD, code=3).err
    assert shelf("release", "show", STABLE, "--json").json["tag"] == NEW
    shelf("fsck")


def test_a_channel_without_a_release_can_be_removed_and_its_filenames_used_again(shelf, store):
    assert "creating a new store" in shelf("publish", built_wheel(), "-c", CHANNEL).err
    before = contents(store)
    shelf("remove", CHANNEL)
    assert contents(store) == before
    shelf("remove", CHANNEL, "--delete")
    assert not list(store.walk(f"{CHANNEL}/"))

    shelf("publish", built_wheel(files={"other.py": ""}), "-c", CHANNEL)
    shelf("release", "create", UNCHECKED, OLD)
    assert "release" in shelf("remove", CHANNEL, "--delete", code=3).err
    assert Channel(store, CHANNEL).read().tags == [OLD]
