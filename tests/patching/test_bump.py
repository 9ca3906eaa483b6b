"""`shelf bump`, and what `shelf outdated` says of it beforehand."""

import shutil
import tomllib
from pathlib import Path

import pytest

from shelf.support.hashing import file_digest
from tests.helpers.patches import (
    LINES,
    RECIPE,
    TREE,
    as_built,
    changes,
    diff_of,
    project_files,
    put,
    recipe_with,
    release,
    text_with,
)
from tests.helpers.projects import FIXED_HOST, git, write_settings

ADDED = "--- a/b.txt\n+++ b/b.txt\n@@ -1,2 +1,3 @@\n b\n+added\n c\n"


@pytest.fixture(autouse=True)
def first():
    return release("v1", {"a.txt": LINES, "b.txt": "b\nc\n"})


def source():
    return tomllib.loads(RECIPE.read_text())["source"]


def fates(shelf):
    (pin,) = shelf("outdated", "--json").json["recipes"]
    return [patch["fate"] for patch in pin["patches"]]


def test_patches_are_kept_merged_or_dropped(shelf):
    release("v2", {"a.txt": text_with(at12="up", at20="twenty", at38="last"), "b.txt": None, "moved.txt": "b\nc\n"})
    files = {"far": diff_of(at3="three"), "near": f"Why.\n{diff_of(at10='ten')}", "taken": diff_of(at20="twenty")}
    listed = """\

# Stays.
[[source.patches]]
file = "far"

# Goes.
[[source.patches]]
file = "taken"
[source.patches.when]
python = ">=3"

[[source.patches]]
file = "near"  # stays too

[[source.patches]]
file = "renamed"

[[source.patches]]
files = "a.txt"
old = "line 38"
new = "last"

[[source.patches]]
files = "*.txt"
old = "up"
new = "down"
optional = true

# Of the build.
[build]
"""
    recipe_with(listed, files | {"renamed": ADDED}, pin='git = "../../upstream"\nrev   =   "v1"  # tried\n')
    before = RECIPE.read_text()
    assert fates(shelf) == ["applies", "taken upstream", "applies", "applies", "taken upstream", "applies"]
    assert RECIPE.read_text() == before

    result = shelf("bump", "Demo", "--json")

    assert list(changes(result).values()) == ["kept", "rewritten", "rewritten", "kept", "dropped", "dropped"]
    for gone in (listed[listed.index("# Goes") :].partition("\n\n")[0], listed.split("\n\n")[4]):
        before = before.replace(f"{gone}\n\n", "")
    assert RECIPE.read_text() == before.replace('"v1"', '"v2"')
    expected = text_with(at3="three", at10="ten", at12="down", at20="twenty", at38="last")
    assert as_built() == {"a.txt": expected.encode(), "moved.txt": b"b\nadded\nc\n"}
    assert RECIPE.with_name("far").read_text() == files["far"] and not RECIPE.with_name("taken").exists()
    assert RECIPE.with_name("near").read_text().startswith("Why.\n") and not TREE.exists()
    assert "at v2 already" in shelf("bump", "demo").out


@pytest.fixture
def stopped(shelf):
    release("v2", {"a.txt": text_with(at3="theirs", at30="theirs")})
    recipe_with(files={"1.patch": diff_of(at3="ours"), "2.patch": ADDED, "3.patch": diff_of(at30="ours")})
    before = project_files()
    result = shelf("bump", "demo", code=1)
    assert project_files() == before
    return result


@pytest.mark.parametrize("ending", [("add", "a.txt"), ("commit", "--all", "--message=Mended")])
def test_a_conflict_changes_nothing_until_each_is_mended(shelf, stopped, ending):
    before = project_files()
    assert "1.patch conflicts with the new source, in a.txt" in stopped.err and "bump demo --continue" in stopped.err
    assert "1.patch conflicts" in shelf("outdated").out
    assert "still conflicts" in shelf("bump", "demo", "--continue", code=1).err
    assert "--continue" in shelf("bump", "demo", code=1).err
    git(TREE, "add", "a.txt")
    assert "conflict markers" in shelf("bump", "demo", "--continue", code=1).err

    put(TREE, {"a.txt": text_with(at3="both", at30="theirs")})
    git(TREE, *ending)
    assert "3.patch conflicts" in shelf("bump", "demo", "--continue", code=1).err and project_files() == before
    git(TREE, "cherry-pick", "--skip")
    assert "bump demo --drop" in shelf("bump", "demo", "--continue", code=1).err and project_files() == before
    result = shelf("bump", "demo", "--drop", "--json")

    assert changes(result) == {"1.patch": "rewritten", "2.patch": "kept", "3.patch": "dropped"}
    assert as_built() == {"a.txt": text_with(at3="both", at30="theirs").encode(), "b.txt": b"b\nadded\nc\n"}
    assert source() == {"git": "../../upstream", "rev": "v2"}
    assert "No file has changed" in shelf("edit", "demo", "--save").out


def test_an_ignored_file_in_the_way_is_not_overwritten_and_the_bump_can_go_on(shelf):
    release("v2", {"a.txt": text_with(at3="theirs"), ".gitignore": "*.gen\n"})
    adding = "--- /dev/null\n+++ b/new.gen\n@@ -0,0 +1 @@\n+new\n"
    recipe_with(files={"1.patch": diff_of(at3="ours"), "2.patch": ADDED, "3.patch": adding})
    shelf("bump", "demo", code=1)
    put(TREE, {"a.txt": text_with(at3="both"), "new.gen": "mine"})
    git(TREE, "add", "--all")

    assert "new.gen" in shelf("bump", "demo", "--continue", code=1).err and (TREE / "new.gen").read_text() == "mine"
    (TREE / "new.gen").unlink()
    assert list(changes(shelf("bump", "demo", "--continue", "--json")).values()) == ["rewritten", "kept", "kept"]


def test_a_stopped_bump_can_be_given_up(shelf, stopped):
    shelf("edit", "demo", "--reset")

    assert (TREE / "a.txt").read_text() == text_with(at3="ours", at30="ours") and source()["rev"] == "v1"
    assert "no bump has stopped" in shelf("bump", "demo", "--continue", code=2).err


def test_an_optional_patch_that_conflicts_stays_and_is_named(shelf):
    release("v2", {"a.txt": text_with(at3="theirs")})
    recipe_with('patches = { file = "1.patch", optional = true }\n', {"1.patch": diff_of(at3="ours")})

    assert shelf("bump", "demo", "--json").json["patches"] == [
        {"name": "1.patch", "change": "kept", "why": "does not match"}
    ]


def test_a_version_is_taken_as_it_is_typed_and_a_commit_stays_a_commit(shelf, first):
    second = release("v2.0", {"a.txt": ""})
    release("v3.0", {"a.txt": "3"})
    for old, typed, new in [("v1", "2.0", "v2.0"), ("v1", second[:8], second), (first, "V2.0", second)]:
        recipe_with(pin=f'git = "../../upstream"\nrev = "{old}"\n')
        shelf("bump", "demo", typed)
        assert source()["rev"] == new
    assert "Did you mean v3.0?" in shelf("bump", "demo", "v3.1", code=2).err
    assert "has no commit" in shelf("bump", "demo", "1" * 40, code=2).err and source()["rev"] == second


def test_archives_get_their_new_digest(shelf, monkeypatch):
    archives = {}
    for version in ("1.9", "1.10", "2.0rc1"):
        put(f"work/demo-{version}", {"a.txt": text_with(at9=version), "unique": str(Path.cwd())})
        archives[version] = Path(shutil.make_archive(f"links/demo-{version}", "gztar", "work", f"demo-{version}"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path("links").absolute()))
    old, new = file_digest(archives["1.9"]), file_digest(archives["1.10"])

    recipe_with(files={"1.patch": diff_of(at3="three")}, pin=f'sdist = "Demo==1.9"\nsha256 = "{old}"\n')
    assert fates(shelf) == ["applies"]
    assert "not a version of Demo" in shelf("bump", "demo", "other==1.10", code=2).err
    shelf("bump", "demo")
    assert source() == {"sdist": "Demo==1.10", "sha256": new}

    recipe_with(pin=f'url = "{archives["1.9"].as_uri()}"\nsha256 = "{old}"\n')
    assert "shelf bump demo VERSION" in shelf("bump", "demo", code=2).err
    shelf("bump", "demo", "v1.10")
    assert source() == {"url": archives["1.10"].as_uri(), "sha256": new}
    recipe_with(pin='path = "../../work/demo-1.9"\n')
    assert "has no pin" in shelf("bump", "demo", code=2).err


@pytest.mark.parametrize(("moved", "other"), [("here", "old"), ("old", "here")])
def test_a_toolchain_with_another_pin_keeps_its_patches(shelf, moved, other):
    release("v1.1", {"c.txt": ""})
    release("v2", {"a.txt": text_with(at12="up", at20="twenty")})
    write_settings(FIXED_HOST | {"recipes": ["demo"]})
    Path("shelf.toml").write_text(Path("shelf.toml").read_text() + '[toolchain.old]\nrecipes = ["demo"]\n')
    files = {"1.patch": diff_of(at10="ten"), "2.patch": diff_of(at20="twenty")}
    recipe_with('\n[toolchain.OLD]\nsource.rev = "v1.1"\nbuild.survey = false\n', files)
    before = as_built(toolchain=other)
    commands = [pin["bump"] for pin in shelf("outdated", "--pins-only", "--json").json["recipes"]]
    assert commands == [["demo"], ["demo", "--toolchain", "old"]]

    shelf("bump", "demo", "--toolchain", moved)

    assert as_built(toolchain=other) == before
    assert as_built(toolchain=moved)["a.txt"].decode() == text_with(at10="ten", at12="up", at20="twenty")


def test_a_patch_file_that_another_recipe_names_is_neither_changed_nor_deleted(shelf):
    release("v2", {"a.txt": text_with(at12="up", at20="twenty")})
    shared = {"1.patch": diff_of(at10="ten"), "2.patch": diff_of(at20="twenty")}
    put("common", shared)
    recipe_with('patches = ["../../common/1.patch", "../../common/2.patch"]\n')
    put("recipes/other", {"recipe.toml": RECIPE.read_text().replace('"demo"', '"other"')})
    before = as_built("other")

    shelf("bump", "demo")

    assert as_built("other") == before and source()["patches"] == ["1.patch"]


def test_outdated_takes_the_declared_set(shelf):
    write_settings(FIXED_HOST | {"recipes": ["demo"]})
    recipe_with()
    put("recipes/other", {"recipe.toml": RECIPE.read_text().replace('"demo"', '"other"')})

    assert [pin["recipe"] for pin in shelf("outdated", "--json").json["recipes"]] == ["demo"]
