"""What must hold of any store of an older format while it is upgraded."""

import json

from msgspec.structs import replace

from shelf_index.channel import Channel
from shelf_index.state.channel_state import FORMAT
from tests.helpers.stores import CHANNEL, Faults, broken_links, contents, copy_of, race
from tests.helpers.wheels import make_wheel


def frozen_files(store, tag):
    """What installers may have pinned: the blobs, and the release's lock files, manifest and simple pages."""
    starts = (f"{CHANNEL}/blobs/", f"{tag}/simple/", f"{tag}/requirements.txt", f"{tag}/pylock", f"{tag}/manifest")
    return {key: data for key, data in contents(store).items() if key.startswith(starts)}


def releases_of(store):
    channel = Channel(store, CHANNEL)
    state = channel.read()
    # A release's generation only says when its pages were last written.
    return {name: replace(channel.release(name), generation=0) for name in [*state.tags, *state.aliases]}


def assert_upgraded(store, tag, frozen, releases):
    assert json.loads(store.read(f"{CHANNEL}/state.json").data)["format"] == FORMAT
    assert frozen_files(store, tag).items() >= frozen.items()
    assert releases_of(store) == releases
    assert broken_links(store) == []


def assert_upgrade_survives_death(shelf, store, monkeypatch, tag):
    start, frozen, releases = contents(store), frozen_files(store, tag), releases_of(store)
    command = ("publish", make_wheel("new", "newcomer"), "-c", CHANNEL)
    faults = Faults(monkeypatch, store)
    shelf(*command)
    assert_upgraded(store, tag, frozen, releases)
    for number in range(1, faults.writes + 1):
        faults.reset()
        copy = copy_of(store, start, number)
        faults.reset(die_after=number)
        shelf(*command, "--store", copy.location, code=4)
        faults.reset()
        assert releases_of(copy) == releases, number
        shelf(*command, "--store", copy.location)
        assert_upgraded(copy, tag, frozen, releases)


def assert_upgrade_survives_a_race(shelf, store, tag):
    frozen, releases = frozen_files(store, tag), releases_of(store)
    names = [f"racer{number}" for number in range(8)]
    assert race([["publish", make_wheel("new", name), "-c", CHANNEL] for name in names]) == [0] * 8
    assert_upgraded(store, tag, frozen, releases)
    assert set(names) <= set(Channel(store, CHANNEL).read().projects)
