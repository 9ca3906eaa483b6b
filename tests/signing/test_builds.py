"""What a build signs, and what it takes from a store that others can write to."""

import base64
import json
import shutil
import zipfile
from pathlib import Path

import pytest

from shelf_index.stores import open_location
from tests.helpers.projects import (
    LIBRARY,
    answer_of,
    commit_all,
    compiles,
    counting,
    git,
    member,
    published,
    wheel_of,
    write_recipe,
    write_settings,
    write_source,
)
from tests.helpers.signing import edit_json, keys_ending, set_signing, swap, with_member
from tests.helpers.stores import contents, overwrite

CHANNEL = "here-gfx950"
STATE = f"{CHANNEL}/state.json"
PATCH = "--- a/note.txt\n+++ b/note.txt\n@@ -1 +1 @@\n-old\n+new\n"


@pytest.fixture(autouse=True)
def own_store(project):
    set_signing()
    return open_location(str(Path(".shelf/store").absolute()))


def statement_in(store, key):
    return json.loads(base64.b64decode(json.loads(store.read(key).data)["payload"]))


def only_wheel_in(state):
    (wheel,) = state["projects"]["demo"]["wheels"].values()
    return wheel


def test_a_build_leaves_its_provenance_its_trail_and_its_own_log(shelf, build, own_store):
    recipe = write_recipe(
        script=f"echo first-words\n{LIBRARY}", files={"note.txt": "old\n"}, smoke="def load():\n    pass\n"
    )
    (recipe / "fix.patch").write_text(PATCH)
    commit = commit_all(".")
    (cell,) = build()
    (provenance,) = keys_ending(own_store, ".provenance.dsse.json")
    statement = statement_in(own_store, provenance)
    assert statement["predicateType"] == "https://slsa.dev/provenance/v1"
    assert statement["subject"] == [{"name": cell["wheel"], "digest": {"sha256": cell["files"][cell["wheel"]]}}]
    used = {each["name"]: each for each in statement["predicate"]["buildDefinition"]["resolvedDependencies"]}
    assert {"source", "smoke.py", "patches/1/fix.patch"} < set(used)
    assert used["project"] == {
        "name": "project",
        "digest": {"gitCommit": commit},
        "annotations": {"uncommittedChanges": False},
    }
    with zipfile.ZipFile(published("*.trail.zip")[0]) as trail:
        assert trail.read("patches/1/fix.patch").decode() == PATCH

    (recipe / "src/build.sh").write_text(f"echo second-words\n{LIBRARY.replace('42', '43')}")
    (second,) = build()
    with zipfile.ZipFile(published("*.trail.zip")[1]) as trail:
        assert json.loads(trail.read("trail.json"))["project"] == {"commit": commit, "has_changes": True}
    assert "first-words" in shelf("logs", cell["wheel"]).out
    assert "second-words" in shelf("logs", second["id"]).out
    assert not any(b"first-words" in data for key, data in contents(own_store).items() if "_private" not in key)

    shelf("release", "create", f"{CHANNEL}-v1.0", cell["wheel"], "--unchecked", "quick")
    (log,) = shelf("logs", f"{CHANNEL}-v1.0", "--json").json["logs"]
    assert log["filename"] == cell["wheel"] and "first-words" in log["log"]
    shelf("sync", ".shelf/store", "mirror")
    assert "first-words" in shelf("logs", f"{CHANNEL}-v1.0", "--store", "mirror").out
    shelf("release", "verify", f"{CHANNEL}-v1.0", "--store", "mirror")


def test_whatever_was_changed_in_the_store_the_wheel_is_not_reused(build, plan, own_store):
    write_recipe(script=counting())
    build()
    assert plan()[0] == "reuse"
    (key,) = keys_ending(own_store, ".whl")
    wheel, before = own_store.read(key).data, Path(shutil.copytree(".shelf/store", "before"))
    forged = with_member(wheel, "demo.so", b"other code")
    changes = {
        "does not have the bytes": lambda: overwrite(own_store, key, forged),
        "is not signed": lambda: own_store.delete(f"{key}.provenance.dsse.json"),
        "another has_suite": lambda: edit_json(
            own_store, STATE, lambda state: only_wheel_in(state).update(has_suite=True)
        ),
        "build.json is not as it was signed": lambda: edit_json(
            own_store, f"{key}.build.json", lambda record: record.update(runtime_env={"LD_PRELOAD": "x"})
        ),
        "trail.zip is missing": lambda: own_store.delete(f"{key}.trail.zip"),
        "sha256": lambda: swap(own_store, key, forged),
    }
    for reason, change in changes.items():
        shutil.rmtree(".shelf/store")
        shutil.copytree(before, ".shelf/store")
        change()
        status, why = plan()
        assert status == "build" and reason in why, why

    (cell,) = build()
    assert (cell["status"], compiles(), answer_of(wheel_of(cell))) == ("built", 2, 42)
    assert plan() == ("reuse", cell["wheel"])


def test_a_forged_history_cannot_pass_an_older_wheel_off(build, plan, own_store):
    recipe = write_recipe()
    (old,) = build()
    (recipe / "src/build.sh").write_text(LIBRARY.replace("42", "43"))
    set_signing(key=None)
    (trial,) = build()
    (history,) = keys_ending(own_store, "demo.json", "_private/builds")
    claim = {"key": trial["key"], "python": "cp311", "at": "2999", "files": [old["wheel"]]}
    overwrite(own_store, history, json.dumps([claim]).encode())
    assert plan()[1] != old["wheel"]
    set_signing(trusted=())
    assert plan() == ("reuse", old["wheel"])  # which is what the signature prevents


def test_objects_are_taken_only_from_a_signed_list(shelf, build, own_store, monkeypatch, tmp_path):
    recipe = write_recipe()

    def hits_with_cold_cache(number):
        monkeypatch.setenv("SHELF_COMPILER_CACHE_DIR", str(tmp_path / f"ccache-{number}"))
        (recipe / "src/note").write_text(str(number))
        return build()[0]["usage"]["cache_hits"]

    assert (hits_with_cold_cache(1), hits_with_cold_cache(2)) == (0, 1)
    assert shelf("gc", "--min-age", "0s", "--json").json["objects"] == 0
    (listing,) = keys_ending(own_store, ".json", "_private/objects")
    overwrite(own_store, listing, base64.b64decode(json.loads(own_store.read(listing).data)["payload"]))
    assert hits_with_cold_cache(3) == 0


@pytest.mark.usefixtures("build_host")
def test_without_the_key_a_build_is_a_trial_and_nothing_ships(shelf, own_store):
    write_recipe()
    write_settings({"python": "python3", "fingerprint": "one", "recipes": ["demo"], "archs": ["gfx950"]})
    set_signing()
    Path("ci.key").unlink()
    assert "without the signing key" in shelf("ship", "v1.0", code=2).err
    built = shelf("build", "demo", "--arch", "gfx950", "--json")
    assert "this is a trial" in built.err
    assert Path(built.json["cells"][0]["path"]).parent.name == "dist"
    assert not list(own_store.walk())


def test_no_build_plan_or_log_gets_the_key(shelf, build, own_store, monkeypatch):
    """The source is the project's own folder, where `shelf key create` puts the key."""
    set_signing(trusted=["ci", "old"])
    key = Path("ci.key").read_text()
    monkeypatch.setenv("SHELF_SIGNING_KEY", key)
    write_recipe(source={"path": "../.."})
    write_source(".", f"env > out/env.txt; ls > out/files.txt; cat {Path('ci.key').absolute()}; {LIBRARY}")
    Path("link.pem").symlink_to("ci.key")
    saved = shelf("plan", "demo", "--arch", "gfx950", "--json").out
    (cell,) = build()
    assert "ci.pub" in member(wheel_of(cell), "files.txt")
    assert not {"ci.key", "old.key", "link.pem"} & set(member(wheel_of(cell), "files.txt").split())
    seen = [saved, member(wheel_of(cell), "env.txt"), shelf("logs", cell["id"]).out, shelf("logs", cell["wheel"]).out]
    assert not any(key.splitlines()[1] in text for text in seen)

    assert (
        "no build or test may see"
        in shelf("build", "demo", "--arch", "gfx950", "--env", "SHELF_SIGNING_KEY", code=2).err
    )
    write_recipe(build={"secrets": ["SHELF_SIGNING_KEY"]})
    assert "no build or test may see" in shelf("build", "demo", "--arch", "gfx950", code=2).err
    write_recipe(source={"path": "../.."})
    git(".", "init")
    git(".", "add", "ci.key")
    git(".", "commit", "--message=oops")
    assert "git tracks the signing key" in shelf("plan", "demo", "--arch", "gfx950", code=1).err


def test_a_credential_in_a_patch_stays_out_of_the_trail(build):
    token = "ghp_" + "a1B2" * 9
    recipe = write_recipe(files={"note.txt": "old\n"})
    (recipe / "fix.patch").write_text(
        PATCH.replace("new", f"token=name {token} https://me:hunter2hunter2@example.invalid/")
    )
    build()
    with zipfile.ZipFile(published("*.trail.zip")[0]) as trail:
        assert "+token=name (hidden) https://(hidden)@example.invalid/" in trail.read("patches/1/fix.patch").decode()


def test_assets_are_signed_as_one_build(build, plan, own_store):
    make = ["sh", "-c", "echo 1 > one.bin; echo 2 > two.bin"]
    write_recipe(build={"command": make}, output={"assets": ["one.bin", "two.bin"]}, varies=[])
    build()
    assert len(keys_ending(own_store, ".provenance.dsse.json")) == 2
    assert plan()[0] == "reuse"
    edit_json(own_store, STATE, lambda state: state["assets"]["demo"]["wheels"].popitem())
    assert "is gone from the build" in plan()[1]
