"""Publishing, what is current, evidence, yanks, and names as people type them."""

import hashlib
import json
from pathlib import Path

import pytest

from shelf.channels.names import parse_name
from shelf_index.channel import Channel, Evidence
from shelf_index.errors import Conflict, StoreError
from tests.helpers.binaries import gpu_library
from tests.helpers.stores import CHANNEL, TORCH, UNCHECKED, Faults, listed, overwrite, page, publish_build
from tests.helpers.wheels import make_wheel


def current(channel):
    return [(wheel.version, wheel.python_tag) for wheel in channel.read().current()]


def test_the_page_has_hashes_python_and_metadata(shelf, store):
    wheel = make_wheel(".", "Flash_Attn", "2.8.3+rocm10", metadata="Requires-Python: >=3.10,<4")
    (file,) = shelf("publish", wheel, "--channel", "lab-MI355X", "--json").json["files"]
    metadata = store.read(file["path"] + ".metadata").data
    text = page(store, CHANNEL, "flash-attn")
    assert f"flash_attn-2.8.3%2Brocm10-py3-none-any.whl#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}" in text
    assert 'data-requires-python="&gt;=3.10,&lt;4"' in text
    for attribute in ("data-core-metadata", "data-dist-info-metadata"):
        assert f'{attribute}="sha256={hashlib.sha256(metadata).hexdigest()}"' in text
    assert listed(store, CHANNEL) == ["flash-attn"]
    assert (file["new"], file["uploaded"]) == (True, True)


def test_a_filename_means_one_digest(shelf, folder):
    wheel = make_wheel("a")
    shelf("publish", wheel, "-c", CHANNEL)
    assert shelf("publish", wheel, "-c", CHANNEL, "--json").json["files"][0]["new"] is False
    before = {info.key for info in folder.walk()}
    other = make_wheel("b", files={"demo.py": "other"})
    assert "other bytes" in shelf("publish", other, "-c", CHANNEL, code=3).err
    shelf("publish", other.rename(other.with_name(other.name.replace("demo", "Demo"))), "-c", CHANNEL, code=3)
    assert {info.key for info in folder.walk()} == before


@pytest.mark.parametrize("step", [1, -1])
def test_of_several_versions_the_highest_is_current(shelf, channel, step):
    wheels = [make_wheel(".", "ujson", "5.10.0", build=build) for build in ("10", "9")]
    wheels.append(make_wheel(".", "ujson", "5.9.0"))
    assert "5.9.0" not in shelf("publish", *wheels[::step], "-c", CHANNEL).out.partition("Install with")[2]
    assert [wheel.filename for wheel in channel.read().current()] == [wheels[0].name]


def test_one_bad_file_keeps_all_out(shelf, folder):
    wrong = make_wheel(".", "kernels", files={"kernels/lib.so": gpu_library("gfx942")})
    assert "gfx950" in shelf("publish", make_wheel("."), wrong, "-c", CHANNEL, code=1).err
    shelf("publish", make_wheel("a"), make_wheel("b", files={"demo.py": ""}), "-c", CHANNEL, code=3)
    Path("notes.tar.gz").write_text("x")
    assert "--asset" in shelf("publish", "notes.tar.gz", "-c", CHANNEL, code=1).err
    shelf("publish", "absent.whl", "-c", CHANNEL, code=2)
    assert list(folder.walk()) == []
    assert shelf("publish", wrong, "-c", "lab-gfx942", "--json").json["files"][0]["targets"] == ["gfx942"]
    assert "warning" in shelf("publish", wrong, "-c", CHANNEL, "--unused", "kernels/*").err


@pytest.mark.parametrize("names", [{"name": "_r"}, {"name": "é"}, {"build": '1 "<b>'}])
def test_a_name_that_installers_cannot_ask_for_is_refused(shelf, folder, names):
    shelf("publish", make_wheel(".", **names), "-c", CHANNEL, code=1)
    assert list(folder.walk()) == []


def test_a_wheel_serves_only_the_pythons_that_it_names(shelf, channel):
    tags = {"1": "cp312-none-any", "2": "cp311-none-any", "3": "cp310.cp311-none-any", "4": "py2-none-any"}
    shelf("publish", *(make_wheel(".", version=version, tag=tag) for version, tag in tags.items()), "-c", CHANNEL)
    assert current(channel) == [("3", "cp310.cp311"), ("1", "cp312")]


def test_the_last_built_or_reused_wheel_is_current(channel):
    first = publish_build(channel.store, version="1", python="cp312")
    publish_build(channel.store, version="2", python="cp312")
    publish_build(channel.store, version="2", python="cp310")
    assert current(channel) == [("2", "cp310"), ("2", "cp312")]
    channel.make_current(first.filename)
    assert current(channel) == [("1", "cp312"), ("2", "cp310")]


def test_abi3_and_pure_wheels_serve_several_pythons(channel):
    publish_build(channel.store, version="1", python="cp310")
    publish_build(channel.store, version="1", python="cp312")
    publish_build(channel.store, version="2", python="cp311-abi3")
    assert current(channel) == [("2", "cp311"), ("1", "cp310")]
    publish_build(channel.store, version="3", python="py3", recipe="pure")
    assert current(channel) == [("3", "py3")]
    publish_build(channel.store, version="4", python="cp312")
    assert current(channel) == [("4", "cp312"), ("3", "py3")]


def test_reusing_what_is_current_writes_nothing(store, monkeypatch):
    wheels = [publish_build(store, name, python=p, torch=TORCH) for name in ("a", "b") for p in ("cp310", "cp312")]
    faults = Faults(monkeypatch, store)
    for wheel in wheels:
        Channel(store, CHANNEL).make_current(wheel.filename)
    assert faults.writes == 0


def test_the_listing_leaves_out_an_earlier_torch(shelf, channel):
    store = channel.store
    old = publish_build(store, "apex", "9", "cp312", torch=TORCH)
    elsewhere = publish_build(store, "apex", "9", "cp310", torch=TORCH)
    free = publish_build(store, "saver", "1", "cp312")
    new = publish_build(store, "engine", "1", "cp312", torch="2.12.0+rocm10")
    assert listed(store, CHANNEL, "apex") == [elsewhere.filename]
    assert listed(store, CHANNEL, "saver") == [free.filename]
    assert {f["filename"]: f["status"] for f in shelf("list", CHANNEL, "--json").json["files"]}[
        old.filename
    ] == "old torch"
    channel.make_current(old.filename)
    assert old.filename in listed(store, CHANNEL, "apex")
    assert new.filename not in listed(store, CHANNEL, "engine")


def test_builds_are_found_by_key_and_by_recipe(shelf, channel):
    old, new = (publish_build(channel.store, version=version, python="cp312") for version in "12")
    state = channel.read()
    assert [wheel for wheel in state.wheels() if wheel.key == old.key] == [old]
    assert state.latest_build("apex", "cp312") == state.latest_build("apex", "cp310") == new
    assert channel.build_record(old)["key"] == old.key
    shelf("yank", "apex==2", "-c", CHANNEL)
    assert not channel.read().find(new.filename).usable
    with pytest.raises(Conflict):
        channel.make_current(new.filename)


def test_yank_and_undo(shelf, channel):
    for version in "12":
        wheel = publish_build(channel.store, "flash_attn", version, "cp312")
    assert "2 versions" in shelf("yank", "flash-attn", "-c", CHANNEL, code=2).err
    assert "Did you mean flash-attn?" in shelf("yank", "flash-atn", "-c", CHANNEL, code=2).err
    shelf("yank", wheel.filename, "-c", CHANNEL)
    assert page(channel.store, CHANNEL, "flash-attn").count('data-yanked=""') == 1
    assert "stays yanked" in shelf("publish", f"dist/{wheel.filename}", "-c", CHANNEL).err
    assert current(channel) == [("1", "cp312")]
    shelf("yank", "FlashAttn", "-c", CHANNEL, "--undo")
    assert "data-yanked" not in page(channel.store, CHANNEL, "flash-attn")
    assert current(channel) == [("2", "cp312")]


def test_not_run_never_hides_a_result(channel):
    wheel = publish_build(channel.store, has_gpu_test=True)
    assert wheel.gpu_test == "not run"
    steps = [
        ("failed", "a", "failed"),
        ("not run", "a", "failed"),
        ("passed", "b", "failed"),  # a pass in one image covers no failure in another
        ("not run", "c", "failed"),
    ]
    for status, image, verdict in steps:
        channel.record_evidence(wheel.sha256, Evidence("gpu", status, image, "gfx950"))
        assert channel.read().find(wheel.filename).gpu_test == verdict
    assert [item.status for item in channel.read().find(wheel.filename).evidence] == ["failed", "passed", "not run"]


def test_a_download_is_checked(channel):
    wheel = publish_build(channel.store)
    assert channel.download(wheel, Path("good")).read_bytes() == Path("dist", wheel.filename).read_bytes()
    overwrite(channel.store, wheel.path(CHANNEL), b"x" * wheel.size)
    with pytest.raises(StoreError, match="damaged"):
        channel.download(wheel, Path("bad"))
    assert list(Path("bad").iterdir()) == []


@pytest.mark.parametrize(
    ("changes", "said"),
    [({"format": 4, "projects": []}, "newer format"), ({"format": 4}, "newer format"), ({"extra": 1}, "damaged")],
)
def test_a_state_that_is_not_understood_is_never_rewritten(shelf, folder, changes, said):
    publish_build(folder)
    key = f"{CHANNEL}/state.json"
    data = json.dumps(json.loads(folder.read(key).data) | changes).encode()
    overwrite(folder, key, data)
    for command in (["publish", make_wheel("."), "-c", CHANNEL], ["list"], ["gc", "--delete"], ["fsck", "--fix"]):
        assert said in shelf(*command, code=4).err
    assert folder.read(key).data == data
    shelf("publish", make_wheel("."), "-c", "other-gfx950")


def test_a_site_keeps_its_own_front_page(folder):
    folder.write("index.html", b"ours")
    publish_build(folder)
    assert folder.read("index.html").data == b"ours"


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("rocm10-GFX950", "rocm10-gfx950"),
        ("rocm10-gfx950:sramecc+:xnack-", "rocm10-gfx950"),
        ("my-mi300x-lab-MI355X-v0.5.18-r2", "my-mi300x-lab-gfx950-v0.5.18-r2"),
        ("rocm10-MI355X-v0.5.x", "rocm10-gfx950-v0.5.x"),
        ("rocm10-gfx950-v100", "rocm10-gfx950-v100"),
        (" cuda13-H100-stable/", "cuda13-sm90-stable"),
    ],
)
def test_names_as_people_type_them(typed, name):
    assert parse_name(typed) == name


def test_wrong_names_get_the_nearest(shelf, folder):
    publish_build(folder)
    assert "Did you mean" in shelf("publish", make_wheel("."), "-c", "lab-gfx905", code=2).err
    assert f"Did you mean {CHANNEL}?" in shelf("list", "lob-gfx950", code=2).err
    for name in ("../x-gfx950", "_private-gfx950", "gfx950", "a b-gfx950"):
        shelf("publish", make_wheel("."), "-c", name, code=2)
    shelf("url", f"{CHANNEL}-v1.0", code=2)


def test_url_prints_the_address_alone(shelf, folder, monkeypatch):
    assert shelf("url", "lab-mi355x").out == f"{folder.root.as_uri()}/{CHANNEL}/simple/\n"
    monkeypatch.setenv("SHELF_PUBLIC_URL", "https://wheels.example.com/a b/")
    assert shelf("url", CHANNEL).out == f"https://wheels.example.com/a%20b/{CHANNEL}/simple/\n"
    for wrong in ("wheels.example.com", "https://user:secret@wheels.example.com"):
        monkeypatch.setenv("SHELF_PUBLIC_URL", wrong)
        assert "secret" not in shelf("url", CHANNEL, code=2).err


def test_list_shows_the_channels(shelf, folder):
    assert "Nothing is published" in shelf("list").err
    publish_build(folder)
    folder.write("_private/logs/state.json", b"")
    shelf("release", "create", UNCHECKED, f"{CHANNEL}-v1.0")
    (channel,) = shelf("list", "--json").json["channels"]
    assert (channel["name"], channel["projects"], channel["releases"]) == (CHANNEL, ["apex"], [f"{CHANNEL}-v1.0"])
    assert CHANNEL in shelf("list").out
