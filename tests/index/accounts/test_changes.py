"""What changed is every input that differs, and what a record does not say is not guessed."""

import json
import tarfile
from pathlib import Path

import pytest

from shelf.support.hashing import file_digest
from shelf_index.accounts.changes import REMARKS
from tests.helpers.projects import FIXED_HOST, write_recipe, write_settings
from tests.helpers.stores import CHANNEL, UNCHECKED, contents, overwrite, publish_build
from tests.helpers.wheels import make_wheel

OLD, NEW, LATER = (f"{CHANNEL}-v1.0.{number}" for number in "012")
PATCH = "--- a/value\n+++ b/value\n@@ -1 +1 @@\n-0\n+{}\n"
SECRET = "not-for-any-page-4711"


@pytest.fixture
def between(shelf, folder):
    """The one difference between two builds that have these records."""

    def compared(old, new):
        for version, tag, record in (("1", OLD, old), ("2", NEW, new)):
            publish_build(folder, version=version, **record)
            shelf("release", "create", UNCHECKED, tag)
        return shelf("release", "diff", OLD, NEW, "--json").json["differences"][0]

    return compared


def inputs_in(difference):
    return {name: pair for name, pair in difference["fields"].items() if name not in ("version", "size", "sha256")}


def test_each_kind_of_input_of_a_real_build(shelf, build, folder, monkeypatch):
    monkeypatch.setenv("API_TOKEN", SECRET)
    for number, flags in enumerate(("-O2", "-O3 --use_fast_math")):
        Path("header.h").write_text(flags)
        with tarfile.open(archive := Path(f"headers{number}.tar").absolute(), "w") as tar:
            tar.add("header.h")
        extra = {"url": archive.as_uri(), "sha256": file_digest(archive), "into": "third_party"}
        settings = {
            "prepend": {"CPATH": f"/opt/v{number}"},
            "unset": ["LDFLAGS"][:number],
            "secrets": ["API_TOKEN"],
        }
        source = {"path": "src", "extra": [extra]}
        recipe = write_recipe(script="cp value out/demo.py", files={"value": "0\n"}, source=source, build=settings)
        (recipe / "fix.patch").write_text(PATCH.format(number + 1))
        write_settings({**FIXED_HOST, "env": {"CFLAGS": flags}})
        build()
        shelf("release", "create", UNCHECKED, f"here-gfx950-v{number}")

    (difference,) = shelf("release", "diff", "here-gfx950-v0", "here-gfx950-v1", "--json").json["differences"]
    fields = inputs_in(difference)
    assert fields.pop("env.CFLAGS") == ["-O2", "-O3 --use_fast_math"]
    assert fields.pop("prepend.CPATH") == ["/opt/v0", "/opt/v1"]
    assert fields.pop("unset variables") == [None, "LDFLAGS"]
    assert fields.pop("source in third_party (from)")[1] == extra["url"]
    assert fields.pop("source in third_party (sha256)")[1] == extra["sha256"]
    assert list(fields) == ["patch (fix.patch)"]

    file_page = folder.read(f"here-gfx950/files/{difference['new_sha256'][:10]}.html").data.decode()
    for page in (file_page, folder.read("here-gfx950-v1/index.html").data.decode()):
        assert all(name in page for name in inputs_in(difference))
    assert not any(SECRET.encode() in data for data in contents(folder).values())


def test_inputs_and_fields_that_this_shelf_does_not_know(shelf, folder):
    for number, tag in enumerate((OLD, NEW)):
        wheel = publish_build(folder, version=str(number), inputs={"a later input": str(number)})
        key = f"{wheel.path(CHANNEL)}.build.json"
        later = {"crates": {"serde": f"1.{number}"}, "script": f"two\nlines {number}"} | ({"only": 1} if number else {})
        overwrite(folder, key, json.dumps(json.loads(folder.read(key).data) | later).encode())
        shelf("release", "create", UNCHECKED, tag)
    (difference,) = shelf("release", "diff", OLD, NEW, "--json").json["differences"]
    assert set(inputs_in(difference)) == {"a later input", "crates.serde", "script"}
    assert difference["not_compared"] == ["only"]


def test_an_older_record_tells_that_the_patches_changed_but_not_which(between):
    parts = {"patch": {"fix.patch": "f" * 64}}
    difference = between({"inputs": {"patch": "a" * 64}}, {"inputs": {"patch": "b" * 64}, "input_parts": parts})
    assert (list(inputs_in(difference)), difference["not_compared"]) == (["patch"], ["patch (fix.patch)"])


def test_patches_in_another_order(between):
    parts = {"input_parts": {"patch": {"a.patch": "a" * 64, "b.patch": "b" * 64}}}
    old = {"inputs": {"patch": "1" * 64}, "patches": ("a.patch", "b.patch")}
    new = {"inputs": {"patch": "2" * 64}, "patches": ("b.patch", "a.patch")}
    assert set(inputs_in(between(old | parts, new | parts))) == {"patch", "patches"}


def test_an_empty_variable_is_not_an_unset_one(between):
    assert inputs_in(between({}, {"inputs": {"env CFLAGS": '""'}})) == {"env.CFLAGS": [None, '""']}


def test_it_says_so_if_nothing_differs(shelf, between):
    assert between({"host": "one"}, {"host": "two"})["remarks"] == [REMARKS["same_inputs"]]
    shelf("release", "create", UNCHECKED, LATER)
    for command in (["diff", NEW, LATER], ["diff", LATER], ["notes", LATER]):
        assert REMARKS["same_files"] in shelf("release", *command).out


def test_a_record_of_an_older_pipeline_or_none_at_all(shelf, between):
    assert between({"inputs": {"pipeline": "1"}}, {"inputs": {"pipeline": "2"}})["remarks"] == [
        REMARKS["other_pipeline"]
    ]
    shelf("publish", make_wheel("dist", "apex", "3"), "-c", CHANNEL)
    (difference,) = shelf("release", "diff", NEW, "--json").json["differences"]
    assert (difference["remarks"], difference["not_compared"]) == ([REMARKS["one_record"]], [])


def test_a_retired_release_is_passed_over_and_can_still_be_asked_about(shelf, folder, between):
    between({}, {})
    publish_build(folder, version="3")
    shelf("release", "create", UNCHECKED, LATER)
    shelf("release", "retire", NEW, "--apply")
    shelf("gc", "--keep", 1, "--min-age", 0, "--delete")
    assert f"Changes since {OLD}" in shelf("release", "notes", LATER).out
    assert f'since <a href="../{OLD}/' in folder.read(f"{LATER}/index.html").data.decode()
    gone = shelf("release", "diff", NEW, LATER)
    assert "cannot be read" in gone.err and REMARKS["one_record"] in gone.out
    shelf("fsck")


@pytest.mark.parametrize("damage", [b"[]", b'{"inputs": 1}', b'{"source": "x"}', b"{"])
def test_a_damaged_record_stops_no_change(shelf, folder, damage):
    wheel = publish_build(folder)
    overwrite(folder, f"{wheel.path(CHANNEL)}.build.json", damage)
    assert "build record" in shelf("yank", "apex", "-c", CHANNEL).err
    assert b"cannot be read" in folder.read(f"{CHANNEL}/files/{wheel.short_digest}.html").data
