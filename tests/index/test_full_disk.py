"""A store and a cache on a real file system of a few megabytes, which is then filled."""

import fcntl
import os
from contextlib import suppress

import pytest

from shelf_index.channel import Channel
from shelf_index.stores import open_location
from shelf_index.stores.folder import FolderStore
from tests.helpers.projects import write_recipe
from tests.helpers.stores import CHANNEL, UNCHECKED, broken_links, built_wheel, contents, publish_build
from tests.rig.cache import run
from tests.rig.debian import as_root

pytestmark = pytest.mark.rig


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    run(*as_root("mount", "-t", "tmpfs", "-o", "size=4m,mode=1777", "tmpfs", folder))
    yield folder
    run(*as_root("umount", "--lazy", folder))


@pytest.fixture
def store(disk, monkeypatch):
    monkeypatch.setenv("SHELF_STORE", str(disk / "store"))
    return open_location(str(disk / "store"))


def fill(disk):
    with suppress(OSError), (disk / "filler").open("wb", buffering=0) as file:
        for _ in range(2000):
            file.write(bytes(4096))
    assert os.statvfs(disk).f_bavail == 0


def publish_builds(store, count, size=100_000):
    return [publish_build(store, version=f"1.{n}", files={"apex/data": os.urandom(size)}) for n in range(count)]


@pytest.mark.parametrize("size", [10, 100_000])
def test_gc_frees_a_store_whose_disk_is_full(shelf, store, disk, size):
    publish_build(store, channel="clean-gfx942")
    (released,) = publish_builds(store, 1, size)
    shelf("release", "create", UNCHECKED, f"{CHANNEL}-v1.0")
    *old, current = [publish_build(store, version=f"2.{n}", files={"apex/data": os.urandom(size)}) for n in range(6)]
    fill(disk)
    assert "shelf gc --delete" in shelf("publish", built_wheel("other"), "-c", CHANNEL, code=4).err

    freed = shelf("gc", "--delete", "--keep", 1, "--json").json

    assert {file["filename"] for file in freed["files"]} == {wheel.filename for wheel in old}
    assert not any(store.stat(wheel.path(CHANNEL)) for wheel in old)
    state = Channel(store, CHANNEL).read()
    assert {wheel.filename for wheel in state.wheels()} == {released.filename, current.filename}
    assert not state.claims and not broken_links(store)
    shelf("fsck")


def test_no_publisher_can_come_between_the_deletion_and_its_claim(shelf, store, disk, monkeypatch):
    publish_builds(store, 3)
    fill(disk)
    delete, guards = FolderStore.delete, []

    def watched(self, key):
        with (store.root / ".lock").open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                guards.append("claim" if Channel(store, CHANNEL).read().claims else "none")
            except BlockingIOError:
                guards.append("lock")
        delete(self, key)

    monkeypatch.setattr(FolderStore, "delete", watched)
    shelf("gc", "--delete", "--keep", 1)

    assert set(guards) == {"lock", "claim"}


def test_garbage_too_small_to_make_room_stays(shelf, store, disk):
    wheels = publish_builds(store, 3, size=10)
    shelf("yank", wheels[-1].filename, "-c", CHANNEL, "--reason", "long " * 10_000)
    before = contents(store)
    fill(disk)

    assert "too little to collect" in shelf("gc", "--delete", "--keep", 1, code=4).err
    assert contents(store) == before


@pytest.mark.parametrize("command", ["plan", "build"])
def test_a_cache_that_is_full_on_first_use_is_named(shelf, project, disk, monkeypatch, command):
    monkeypatch.setenv("SHELF_CACHE_DIR", str(disk / "cache"))
    write_recipe()
    fill(disk)

    message = shelf(command, "demo", "--arch", "gfx950", code=4).err

    assert f"0 B free in {disk}/cache (the cache, SHELF_CACHE_DIR)" in message
