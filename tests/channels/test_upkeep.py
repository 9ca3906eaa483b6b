"""fsck, gc and sync."""

import json
import os
import shutil
from pathlib import Path

import pytest

from shelf_index.channel import Channel, Evidence
from shelf_index.stores import open_location
from shelf_index.upkeep import gc
from tests.helpers.stores import (
    CHANNEL,
    UNCHECKED,
    Faults,
    Venv,
    broken_links,
    built_wheel,
    listed,
    overwrite,
    publish_build,
)
from tests.helpers.wheels import make_wheel

TAG, STABLE = f"{CHANNEL}-v1.0", f"{CHANNEL}-stable"
ORPHAN = f"{CHANNEL}/blobs/{'0' * 64}/orphan.whl"


def problems(result):
    return {(finding["key"], finding["problem"], finding["fixed"]) for finding in result.json["findings"]}


def test_fsck_fixes_what_can_be_derived(shelf, store):
    wheel = publish_build(store)
    shelf("release", "create", UNCHECKED, TAG)
    damage = {
        (f"{CHANNEL}/simple/apex/index.html", "stale page"),
        (f"{TAG}/requirements.txt", "missing page"),
        (wheel.path(CHANNEL) + ".metadata", "damaged blob"),
    }
    for key, problem in damage:
        store.delete(key) if "missing" in problem else overwrite(store, key, b"wrong")
    assert problems(shelf("fsck", "--json", code=1)) == {(*found, False) for found in damage}
    assert problems(shelf("fsck", "--fix", "--json")) == {(*found, True) for found in damage}
    assert "No problems" in shelf("fsck").out


def test_fsck_finds_bad_blobs_and_publishing_again_mends_them(shelf, store):
    lost, flipped = publish_build(store, "lost"), publish_build(store, "flipped")
    store.delete(lost.path(CHANNEL))
    overwrite(store, flipped.path(CHANNEL), b"x" * flipped.size)
    missing, damaged = (lost.path(CHANNEL), "missing blob", False), (flipped.path(CHANNEL), "damaged blob", False)
    assert problems(shelf("fsck", "--quick", "--json", code=1)) == {missing}
    assert problems(shelf("fsck", "--fix", "--json", code=1)) == {missing, damaged}
    shelf("publish", *Path("dist").iterdir(), "-c", CHANNEL)
    shelf("fsck")


def test_a_store_that_moved_gets_its_new_address(shelf, folder, monkeypatch):
    publish_build(folder)
    shelf("release", "create", UNCHECKED, TAG)
    moved = open_location(str(shutil.move(folder.root, "moved")))
    monkeypatch.setenv("SHELF_STORE", "moved")
    assert "old address" in shelf("fsck", code=1).out
    shelf("fsck", "--fix")
    assert moved.url in moved.read(f"{TAG}.x/requirements.txt").data.decode()
    monkeypatch.setenv("SHELF_PUBLIC_URL", "https://wheels.example.com")
    assert "fsck --fix" in shelf("release", "dockerfile", TAG).err
    shelf("fsck", "--fix")
    monkeypatch.delenv("SHELF_PUBLIC_URL")
    shelf("fsck", "--fix")
    assert b"https://wheels.example.com/" in moved.read(f"{TAG}/pylock.toml").data


def test_gc_keeps_the_last_builds_and_what_releases_hold(shelf, store):
    wheels = [publish_build(store, version=version, python="cp312") for version in "12345"]
    other_python = publish_build(store, version="1", python="cp310")
    shelf("release", "create", UNCHECKED, TAG, wheels[0].filename)
    shelf("yank", "apex==4", "apex==5", "-c", CHANNEL)
    before = list(store.walk())
    assert "Would free" in shelf("gc", "--keep", 2).out
    assert list(store.walk()) == before
    assert [f["filename"] for f in shelf("gc", "--keep", 2, "--delete", "--json").json["files"]] == [wheels[1].filename]
    assert listed(store, CHANNEL, "apex") == [wheel.filename for wheel in (wheels[0], *wheels[2:], other_python)]
    assert list(store.walk(f"{CHANNEL}/blobs/{wheels[1].sha256}/")) == []
    shelf("fsck")
    impostor = built_wheel(version="2", python="cp312", files={"other.py": ""})
    shelf("publish", impostor, "-c", CHANNEL, code=3)


def test_gc_spares_young_orphans_and_all_that_is_not_its_own(shelf, store):
    publish_build(store)
    neighbour = open_location(store.location + "-neighbour")
    neighbour.write(ORPHAN, b"x")
    foreign = [f"_private/blobs/{'0' * 64}/log", f"{CHANNEL}/blobs/README", f"{CHANNEL}/notes.txt", "photos/cat.png"]
    for key in [ORPHAN, *foreign]:
        store.write(key, b"x")
    assert "Nothing to collect" in shelf("gc", "--delete").out
    assert "orphan" in shelf("gc", "--delete", "--min-age", "0s").out
    assert store.stat(ORPHAN) is None
    assert neighbour.stat(ORPHAN) and all(store.stat(key) for key in foreign)


def test_gc_stops_at_a_state_that_it_cannot_read(shelf, folder):
    old, _ = (publish_build(folder, version=version) for version in "12")
    folder.write("zoo-gfx950/state.json", b"{")
    assert "zoo-gfx950/state.json is damaged" in shelf("gc", "--keep", 1, "--delete", code=4).err
    assert folder.stat(old.path(CHANNEL))


def test_gc_goes_on_under_a_new_claim_when_time_runs_out(shelf, channel, monkeypatch):
    for version in "1234":
        publish_build(channel.store, version=version)
    faults = Faults(monkeypatch, channel.store)
    monkeypatch.setattr(gc, "time", type("Clock", (), {"time": staticmethod(lambda: deletions * gc.WORK)}))
    deletions = 0

    def count(key):
        nonlocal deletions
        deletions += key.endswith(".whl")

    faults.reset(before=count)
    assert len(shelf("gc", "--keep", 1, "--delete", "--json").json["files"]) == 3
    assert (channel.read().sweeps, channel.read().claims) == (3, {})


def test_gc_clears_abandoned_uploads(shelf, store):
    publish_build(store)
    if store.slash_keys:
        for key in (store.prefix + ORPHAN, store.prefix + "_private/logs/big", "elsewhere/" + ORPHAN):
            store.client.create_multipart_upload(Bucket=store.bucket, Key=key)
    else:
        (store.root / ".uploads/half").write_bytes(b"x")
    assert shelf("gc", "--delete", "--json").json["uploads"] == []
    assert len(shelf("gc", "--delete", "--min-age", 0, "--json").json["uploads"]) == 1
    assert [upload.key for upload in store.unfinished()] == ["_private/logs/big"] * store.slash_keys


@pytest.mark.parametrize("arguments", [["--keep", "0"], ["--min-age", "soon"], ["absent-gfx950"]])
def test_gc_refuses_wrong_arguments(shelf, folder, arguments):
    shelf("gc", *arguments, code=2)


def test_sync_from_a_folder_through_s3_to_an_air_gapped_folder(shelf, bucket, monkeypatch):
    origin = open_location("origin")
    first = publish_build(origin, version="1", evidence=[Evidence("gpu", "passed")])
    publish_build(origin, version="2")
    Channel(origin, CHANNEL).make_current(first.filename)
    origin.write("_private/tokens.json", b"secret")
    Path("gateway.tar.gz").write_text("x")
    shelf("release", "create", UNCHECKED, TAG, "--asset", "gateway.tar.gz", "--store", "origin")
    shelf("release", "point", STABLE, TAG, "--store", "origin")

    assert len(shelf("sync", "origin", bucket.location, "--json").json["synced"][0]["copied"]) == 3
    assert Channel(bucket, CHANNEL).read().current()[0].evidence == first.evidence
    assert bucket.url in bucket.read(f"{STABLE}/requirements.txt").data.decode()
    assert list(bucket.walk("_private/")) == []
    shelf("fsck")
    faults = Faults(monkeypatch, bucket)
    shelf("sync", "origin", bucket.location)
    assert faults.writes == 0

    monkeypatch.setenv("SHELF_PUBLIC_URL", "https://wheels.example.com")
    shelf("sync", bucket.location, "island", STABLE)
    island = open_location("island")
    assert len(list(island.walk(f"{CHANNEL}/blobs/"))) == 4
    assert json.loads(island.read(f"{TAG}/manifest.json").data) == json.loads(origin.read(f"{TAG}/manifest.json").data)
    venv = Venv(Path("venv"), "uv")
    venv.install("--no-index", "-r", island.root / STABLE / "requirements.txt")
    assert venv.versions() == {"apex": "1"}


def test_sync_resumes(shelf, folder, monkeypatch):
    wheels = [publish_build(folder, version=version) for version in "123"]
    faults = Faults(monkeypatch, folder)

    def die_at_the_last(key):
        faults.die_after = faults.writes + 1 if key.endswith(wheels[1].filename) else None

    faults.reset(before=die_at_the_last)
    shelf("sync", folder.location, "copy", code=4)
    faults.reset()
    assert shelf("list", "--store", "copy", "--json").json["channels"] == []
    assert shelf("sync", folder.location, "copy", "--json").json["synced"][0]["copied"] == [wheels[2].filename]
    assert broken_links(open_location("copy")) == []

    overwrite(open_location("copy"), wheels[0].path(CHANNEL), os.urandom(wheels[0].size))
    shelf("sync", folder.location, "copy", "--verify")
    shelf("fsck", "--store", "copy")


def test_sync_overwrites_nothing_and_spreads_no_damage(shelf, folder):
    shelf("publish", make_wheel("a"), "-c", CHANNEL)
    shelf("release", "create", UNCHECKED, TAG)
    shelf("publish", make_wheel("b", files={"demo.py": ""}), "-c", CHANNEL, "--store", "other")
    shelf("release", "create", UNCHECKED, TAG, "--store", "other")
    for name in (CHANNEL, TAG):
        shelf("sync", folder.location, "other", name, code=3)
    shelf("sync", folder.location, folder.location, code=2)
    shelf("sync", "empty", folder.location, code=2)
    overwrite(folder, next(Channel(folder, CHANNEL).read().wheels()).path(CHANNEL), b"wrong")
    assert "damaged" in shelf("sync", folder.location, "third", code=4).err
    assert list(open_location("third").walk()) == []
