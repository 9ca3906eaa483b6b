import json
import shutil
import tarfile
from pathlib import Path

import pytest

from shelf.support.hashing import file_digest
from shelf_index.stores import open_location
from tests.helpers.projects import LIBRARY, commit_all, compiles, counting, write_recipe, write_source
from tests.helpers.signing import keys_ending, set_signing, swap, with_member
from tests.helpers.stores import UNCHECKED, overwrite
from tests.helpers.wheels import make_wheel

CHANNEL = "here-gfx950"
TAG = f"{CHANNEL}-v1.0"
FROM_A_FILE = "gcc -fPIC -c a.c; gcc -shared a.o -o out/demo.so"
PATCH = "--- a/a.c\n+++ b/a.c\n@@ -1 +1 @@\n-int answer(void) { return 1; }\n+int answer(void) { return 2; }\n"


@pytest.fixture(autouse=True)
def _project(project):
    """Every test has it."""


@pytest.fixture
def release(shelf, build):
    def make(*recipes):
        build(*recipes)
        shelf("release", "create", TAG, UNCHECKED, "--no-deps")

    return make


@pytest.fixture
def reproduce(shelf):
    def run(*arguments, code=0):
        files = shelf("reproduce", TAG, *arguments, "--json", code=code).json["files"]
        return {file["filename"].partition("-")[0]: file for file in files}

    return run


def test_the_store_and_the_pinned_source_are_enough(shelf, release, monkeypatch, tmp_path, tmp_path_factory):
    set_signing()
    script = counting(f'{FROM_A_FILE}; cp made.txt out; echo "$FLAVOUR" > out/flavour')
    write_source("upstream/demo-1.0", script, files={"a.c": "int answer(void) { return 1; }\n"})
    with tarfile.open("demo.tar.gz", "w:gz") as archive:
        archive.add("upstream/demo-1.0", "demo-1.0")
    source = {"url": Path("demo.tar.gz").absolute().as_uri(), "sha256": file_digest(Path("demo.tar.gz"))}
    recipe = write_recipe(source=source, build={"env": {"FLAVOUR": "{arch}"}, "before": ["sh", "{file:make.sh}"]})
    (recipe / "fix.patch").write_text(PATCH)
    (recipe / "make.sh").write_text("echo made > made.txt\n")
    release()
    shutil.rmtree("recipes")

    done = shelf("reproduce", TAG)
    assert "1 of 1 files" in done.out and "warning" not in done.err
    assert compiles() == 2
    (wheel,) = shelf("release", "show", TAG, "--json").json["files"]
    (match,) = (result for result in wheel["evidence"] if result["kind"] == "reproduction")
    assert match["status"] == "passed" and "@" in match["facts"]["by"]
    assert not Path("reproduce").exists()

    # A stranger has neither the project nor a key, and the archive has moved.
    monkeypatch.chdir(tmp_path_factory.mktemp("stranger"))
    shutil.move(tmp_path / "demo.tar.gz", "copy.tar.gz")
    store = ("--store", tmp_path / ".shelf/store")
    assert "cannot be reproduced: fetch" in shelf("reproduce", TAG, *store, code=1).out
    shelf("reproduce", TAG, "Demo", "--source", "copy.tar.gz", *store)


def test_a_difference_is_named_down_to_the_section_and_both_files_are_kept(shelf, release, reproduce):
    Path("number").write_text("1")
    number = f"$(cat {Path('number').absolute()})"
    write_recipe(script=f'echo "int answer(void) {{ return {number}; }}" > a.c; {FROM_A_FILE}; touch out/new-{number}')
    release()
    Path("number").write_text("2")
    file = reproduce(code=1)["demo"]
    differences = {difference["member"]: difference for difference in file["differences"]}
    assert {name: each["kind"] for name, each in differences.items()} == {
        "demo.so": "content",
        "new-1": "missing",
        "new-2": "added",
    }
    assert ".text" in differences["demo.so"]["sections"] and ".dynsym" not in differences["demo.so"]["sections"]
    released, rebuilt = map(Path, file["kept"])
    assert file_digest(released) == file["sha256"] != file_digest(rebuilt)
    assert "reproduction" not in json.dumps(shelf("release", "show", TAG, "--json").json["files"][0]["evidence"])


def test_a_folder_is_held_to_its_files_and_an_upload_is_never_a_pass(shelf, release, reproduce, tmp_path):
    recipe = write_recipe()
    commit_all(".")
    shelf("publish", make_wheel(tmp_path, "vendor"), "-c", CHANNEL)
    release()
    Path("README").write_text("a later commit")
    commit_all(".")
    files = reproduce(code=1)
    assert files["demo"]["status"] == "reproduced"
    assert (files["vendor"]["status"], files["vendor"]["reason"]) == (
        "cannot be reproduced",
        "it was uploaded, not built",
    )

    shutil.move(recipe / "src", "moved")
    assert "is gone" in reproduce("demo", code=1)["demo"]["reason"]
    Path("moved/build.sh").write_text(LIBRARY.replace("42", "43"))
    assert "no longer the source that was built" in reproduce("demo", "--source", "moved", code=1)["demo"]["reason"]
    assert "one project at a time" in shelf("reproduce", TAG, "--source", "moved", code=2).err
    assert "Did you mean demo" in shelf("reproduce", TAG, "demp", code=2).err


def test_a_swapped_member_is_seen_though_its_record_is_as_it_was(release, reproduce):
    write_recipe()
    release()
    store = open_location(str(Path(".shelf/store").absolute()))
    (key,) = keys_ending(store, ".whl")
    swap(store, key, with_member(store.read(key).data, "demo.so", b"other code"))
    assert "RECORD" in reproduce(code=1)["demo"]["reason"]


def test_a_changed_trail_is_not_run_and_no_trail_chooses_a_secret(release, reproduce, monkeypatch):
    set_signing()
    monkeypatch.setenv("MY_TOKEN", "a-secret-value")
    write_recipe(script=counting(f'test -n "$MY_TOKEN"; {LIBRARY}'), build={"secrets": ["MY_TOKEN"]})
    release()
    assert "pass --env MY_TOKEN" in reproduce(code=1)["demo"]["reason"]
    reproduce("--env", "MY_TOKEN")

    store = open_location(str(Path(".shelf/store").absolute()))
    (key,) = keys_ending(store, ".trail.zip")
    overwrite(store, key, with_member(store.read(key).data, "trail.json", b"{}"))
    assert "not as it was signed" in reproduce("--env", "MY_TOKEN", code=1)["demo"]["reason"]
    assert compiles() == 2


def test_assets_and_a_wheel_that_was_built_against_another(release, reproduce):
    write_recipe("base", "echo 'VALUE = 7' > out/base.py")
    write_recipe(script="python -c 'import base; print(base.VALUE)' > out/value", build={"requires": ["base"]})
    write_recipe(
        "tool", build={"command": ["sh", "-c", "echo 1 > tool.bin"]}, output={"assets": ["tool.bin"]}, varies=[]
    )
    release("base", "demo", "tool")
    assert list(reproduce("demo", "tool")) == ["demo", "tool.bin"]
