"""Each waiver excuses one thing, and no command goes round the gate."""

import json
import sys
from pathlib import Path

import pytest

from shelf_index.channel import Channel, Evidence, now
from shelf_index.state.records import Action, Release
from shelf_index.stores import open_location
from tests.helpers.binaries import gpu_library
from tests.helpers.stand_ins import host_toolchain, library
from tests.helpers.stores import CHANNEL, PYTHON, UNCHECKED, built_wheel, publish_build
from tests.helpers.wheels import make_wheel, read_zip, write_zip
from tests.rig.daemons import free_port

SERIES = f"{CHANNEL}-v1.0.x"
CODE = {"apex.py": "wrong = True"}
FAILED = {"has_gpu_test": True, "evidence": [Evidence("gpu", "failed", "image", "gfx950")]}


def tag(number):
    return f"{CHANNEL}-v1.0.{number}"


@pytest.fixture
def release(shelf, folder):
    return lambda number, *flags, code=0: shelf("release", "create", tag(number), UNCHECKED, *flags, code=code)


@pytest.fixture
def forward(shelf, monkeypatch):
    """To a port of this machine where nothing listens: exit 4 means that the gate let it go."""
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    monkeypatch.setenv("TWINE_USERNAME", "__token__")
    monkeypatch.setenv("TWINE_PASSWORD", "any-password")
    url = f"http://127.0.0.1:{free_port()}/"
    return lambda *arguments, code: shelf("publish", *arguments, "--repository-url", url, code=code).err


def manifest(store, number):
    return json.loads(store.read(f"{tag(number)}/manifest.json").data)


def series_at(store):
    return Channel(store, CHANNEL).read().tag_of(SERIES)


def test_no_alias_moves_to_a_failed_release_by_itself(shelf, folder, release):
    publish_build(folder, version="1")
    release(1)
    publish_build(folder, version="2", **FAILED)
    assert "passes it over" in release(2, "--allow-failed", "APEX=under study").err
    publish_build(folder, version="3")
    release(3, "--allow-failed", "apex=nothing failed, so this is not kept")
    assert (series_at(folder), manifest(folder, 3).get("allow_failed")) == (tag(3), None)

    for arguments in ([tag(3)], [tag(2)], [tag(2), "--undo"]):
        shelf("release", "withdraw", *arguments)
        assert series_at(folder) == tag(1)
    shelf("release", "point", SERIES, "--follow")
    shelf("sync", folder.location, "copy")
    shelf("sync", folder.location, "single", tag(2))
    folder.delete(f"{CHANNEL}/state.json")
    folder.delete(f"{SERIES}/manifest.json")
    shelf("fsck", "--fix")
    stores = [folder, open_location("copy"), open_location("single")]
    assert [series_at(store) for store in stores] == [tag(1), tag(1), None]
    assert "waived: under study" in shelf("release", "point", SERIES, tag(2)).err


@pytest.mark.parametrize("argument", ["apex", "apex=", "=why", "apex= ", "other=why"])
@pytest.mark.parametrize("flag", ["--allow-failed", "--sound"])
def test_a_waiver_names_a_project_of_the_set_and_a_reason(folder, release, flag, argument):
    publish_build(folder)
    assert flag in release(1, flag, argument, code=2).err


def test_each_waiver_shows_wherever_a_release_does(shelf, folder, release):
    publish_build(folder, "saver", has_gpu_test=True)
    release(1, "--allow-untested", "first")
    shelf("release", "withdraw", tag(1))
    publish_build(folder, **FAILED)
    release(2, "--allow-untested=reason one", "--allow-failed=apex=reason two", "--sound=saver=reason three")
    texts = [shelf("release", command, tag(2)).out for command in ("show", "notes")]
    texts += [folder.read(f"{tag(2)}/{name}").data.decode() for name in ("index.html", "manifest.json")]
    for text in texts:
        for reason in ("reason one", "reason two", "reason three", UNCHECKED.partition("=")[2]):
            assert reason in text

    before = manifest(folder, 2)
    folder.delete(f"{CHANNEL}/releases/{tag(2)}.json")
    shelf("fsck", "--fix")
    assert manifest(folder, 2) == before


@pytest.mark.usefixtures("build_host")
def test_a_wheel_with_an_undefined_symbol_is_refused_from_any_folder(shelf, folder, release):
    shelf("publish", make_wheel("dist", files={"libops.so": library(calls=["gone"])}), "-c", CHANNEL)
    said = shelf("release", "create", tag(1), code=1).err
    assert "there is no toolchain lab here" in said and "--unchecked REASON" in said
    host_toolchain()
    assert "gone" in release(1, code=1).err

    shelf("publish", *Path("dist").iterdir(), "-c", CHANNEL, "--unused", "libops.so")
    release(1)
    assert "unchecked" not in manifest(folder, 1) and manifest(folder, 1)["check"]


@pytest.mark.usefixtures("build_host")
def test_a_python_that_the_toolchain_lacks_is_not_checked(shelf, folder, release):
    Path("shelf.toml").write_text(f'[toolchain.lab]\nbuilder = "host"\npython = "{sys.executable}"')
    for python in (PYTHON, "cp329"):
        publish_build(folder, "demo", python=python)
    assert "has no Python 3.29" in shelf("release", "create", tag(1), code=1).err
    release(1)
    assert [(check["python"], check["status"]) for check in manifest(folder, 1)["check"]] == [(PYTHON, "passed")]
    assert manifest(folder, 1)["unchecked"]


def test_going_unchecked_does_not_excuse_a_load_that_failed(folder, release):
    publish_build(folder, evidence=[Evidence("load", "failed", "image", "gfx950", "undefined symbol: gone")])
    assert "undefined symbol: gone" in release(1, code=1).err


def test_a_credential_in_an_older_wheel_reaches_no_page(folder, release):
    publish_build(folder, runtime_env={"HF_TOKEN": "canary0123456789"})
    refusal = release(0, code=1).err
    assert "runtime.env.HF_TOKEN" in refusal and "canary" not in refusal


def test_forwarding_has_the_same_gate(shelf, channel, release, forward):
    wheel = publish_build(channel.store, files=CODE, **FAILED)
    channel.add_release(Release(tag(1), Action("", now()), channel.store.url, (wheel,)))  # as an earlier shelf could
    said = forward(tag(1), code=1)
    assert "--unchecked REASON" in said and "--allow-failed apex=REASON" in said
    forward(tag(1), UNCHECKED, "--allow-failed=apex=why", code=4)

    release(2, "--allow-failed=apex=why")
    assert "--unchecked" not in forward(tag(2), code=1)
    shelf("yank", "apex", "-c", CHANNEL, "--reason", "wrong sums")
    assert "wrong sums" in forward(tag(2), "--allow-failed=apex=why", code=1)
    assert "wrong sums" in forward(built_wheel(version="1.0+again", files=CODE), code=1)


def repacked(wheel):
    """With an entry for a folder, which RECORD does not list."""
    return write_zip(wheel, {"folder/": b"", **read_zip(wheel)})


def test_a_yank_is_about_the_code_and_outlasts_gc(shelf, folder, release):
    first, twin = (make_wheel("dist", "apex", f"1.0+{stamp}", files=CODE) for stamp in "ab")
    shelf("publish", first, twin, "-c", CHANNEL)
    shelf("yank", first.name, "-c", CHANNEL, "--reason", "wrong sums")
    assert f"{twin.name} is the same code as {first.name}, which was yanked: wrong sums" in release(1, code=1).err

    shelf("publish", make_wheel("dist", "apex", "1.0+c", files={"apex.py": "mended = True"}), "-c", CHANNEL)
    shelf("gc", "--keep", 1, "--min-age", 0, "--delete")
    again = repacked(make_wheel("dist", "apex", "1.0", files=CODE, build="7"))
    assert "yanked: wrong sums" in shelf("publish", again, "-c", CHANNEL, code=1).err
    shelf("yank", first.name, "-c", CHANNEL, "--undo")
    shelf("publish", again, "-c", CHANNEL)


@pytest.mark.parametrize("store", ["folder"], indirect=True)
def test_the_server_refuses_yanked_code(shelf, store, serve, new_token, monkeypatch):
    publish_build(store, version="1.0+a", files=CODE)
    shelf("yank", "apex", "-c", CHANNEL, "--reason", "wrong sums")
    monkeypatch.setenv("TWINE_USERNAME", "__token__")
    monkeypatch.setenv("TWINE_PASSWORD", new_token("ci", "--upload"))
    flags = ("--repository-url", f"{serve().url}/{CHANNEL}/upload/", "--store", "elsewhere")
    said = shelf("publish", built_wheel(version="1.0+b", files=CODE), *flags, code=1).err
    assert "refused" in said and "wrong sums" in said


def test_what_was_new_in_a_withdrawn_release_needs_a_word_under_any_stamp(shelf, folder, release):
    good = publish_build(folder, version="1.0+a", files={"apex.py": ""})
    release(1)
    publish_build(folder, version="1.0+b", files=CODE)
    publish_build(folder, "saver")
    shelf("publish", make_wheel("dist", "vendor"), "-c", CHANNEL)
    release(2)
    shelf("release", "withdraw", tag(2), "--reason", "loss spikes")
    said = release(3, code=1).err
    assert "withdrawn: loss spikes" in said and "--sound apex=REASON --sound saver=REASON" in said

    publish_build(folder, version="1.0+c", files=CODE)
    assert "is the same code as apex-1.0+b" in release(3, "--sound=saver=not at fault", code=1).err
    release(3, good.filename, "saver", "vendor", "--sound=saver=not at fault")
    release(4, "--from", tag(3))
    assert manifest(folder, 3)["sound"] == manifest(folder, 4)["sound"] == {"saver": "not at fault"}


def test_a_withdrawal_outlasts_the_collection_of_its_wheel(shelf, folder, release):
    for number in (1, 2):
        publish_build(folder, version=f"1.0+{number}", files={"apex.py": f"# {number}"}, key=f"key {number}")
        release(number)
    shelf("release", "withdraw", tag(2))
    shelf("release", "retire", tag(2), "--apply")
    publish_build(folder, version="1.0+3", files={"apex.py": "# 2"}, key="key 2")
    assert len(shelf("gc", "--keep", 1, "--min-age", 0, "--delete", "--json").json["files"]) == 1
    assert "--sound apex=REASON" in release(3, code=1).err


def test_an_alias_at_a_withdrawn_release_gives_no_dockerfile(shelf, folder, release):
    publish_build(folder)
    release(1)
    shelf("release", "withdraw", tag(1))
    assert "withdrawn" in shelf("release", "dockerfile", SERIES, code=3).err


def command(name, function):
    return {f"{name}-1.0.dist-info/entry_points.txt": f"[console_scripts]\nbench = {function}\n"}


@pytest.mark.parametrize(
    ("two", "four", "path"),
    [
        ({"flash_attn/cute.py": "2"}, {"flash_attn/cute.py": "4"}, "flash_attn/cute.py"),
        ({"cute.py": "2"}, {"four-1.0.data/purelib/cute.py": "4"}, "cute.py"),
        (command("two", "two:main"), command("four", "four:main"), "PREFIX/bin/bench"),
        (command("two", "two:main"), {"four-1.0.data/scripts/bench": "#!python"}, "PREFIX/bin/bench"),
        ({"shared/__init__.py": ""}, {"shared/__init__.py": ""}, None),
    ],
)
def test_two_wheels_that_hold_one_path_with_other_bytes(shelf, release, two, four, path):
    shelf("publish", make_wheel("dist", "two", files=two), make_wheel("dist", "four", files=four), "-c", CHANNEL)
    said = release(1, code=bool(path)).err
    assert path is None or f"both install {path}, with other bytes" in said


def test_wheels_for_different_pythons_can_share_a_path(folder, release):
    for name, python in (("two", "cp310"), ("four", "cp312")):
        publish_build(folder, name, python=python, files={"cute.py": name})
    release(1)


def test_changes_name_the_kernels_that_went_or_became_empty(shelf, folder, release):
    kernel = "__global__ void {}(float* x) {{ {} }}\n".format
    old = kernel("stays", "x[0] = 1;") + kernel("goes", "x[0] = 2;") + kernel("fades", "x[0] = 3;")
    for number, source in enumerate((old, kernel("stays", "x[0] = 1;") + kernel("fades", "")), 1):
        publish_build(folder, version=str(number), files={"ops.so": gpu_library("gfx950", kernels=source)})
        release(number)
    (difference,) = shelf("release", "diff", tag(1), tag(2), "--json").json["differences"]
    assert difference["kernels"] == {"gone": {"_Z4goesPf": "goes(float*)"}, "emptied": {"_Z5fadesPf": "fades(float*)"}}
    assert "kernels that went: goes(float*)" in shelf("release", "diff", tag(1), tag(2)).out
    assert "kernels that became empty: `fades(float*)`" in shelf("release", "notes", tag(2)).out


@pytest.mark.parametrize("key", [f"{CHANNEL}/releases/{tag(1)}.json", f"{SERIES}/manifest.json"])
def test_stored_json_that_is_nested_too_deep(shelf, folder, release, key):
    publish_build(folder)
    release(1)
    for lost in (f"{CHANNEL}/state.json", f"{SERIES}/index.html", key):
        folder.delete(lost)
    folder.write(key, b'{"origin": {"a": ' + b"[" * 100_000)
    assert "is damaged" in shelf("fsck", "--fix", code=4 if "releases" in key else 0).err
