"""A build sees a source as pip would, and its key names all of that."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

from tests.helpers.projects import (
    answer_of,
    commit_all,
    git,
    member,
    wheel_of,
    write_program,
    write_recipe,
    write_source,
)
from tests.helpers.stand_ins import write_files

DESCRIBE = "git describe --tags --always --dirty > out/version"


def test_a_link_that_leads_out_stands_for_what_is_behind_it(build, plan):
    source = write_recipe(script="test -L alias; cat third_party/tile.h again/tile.h alias > out/seen") / "src"
    write_files("outside", {"tile.h": "1"})
    Path("outside/loop").symlink_to(Path("outside").absolute())
    Path("outside/back").symlink_to(source.absolute())
    (source / "third_party").symlink_to("../../../outside")
    (source / "again").symlink_to(Path("outside").absolute())
    (source / "alias").symlink_to("NAME")
    (source / "dangling").symlink_to("/nowhere/on/this/machine")
    assert member(wheel_of(*build()), "seen") == "11demo"

    write_files("outside", {"tile.h": "2"})

    assert plan()[0] == "build"
    assert member(wheel_of(*build()), "seen") == "22demo"


@pytest.mark.parametrize("times", ["kept", "scrambled"])
def test_what_make_left_does_not_pass_for_a_fresh_output(build, times):
    rules = "demo.so: tile.o\n\tgcc -shared tile.o -o demo.so\ntile.c: tile.in\n\tcp tile.in tile.c\n"
    code = "int answer(void) {{ return {}; }}\n"
    source = write_recipe(script="make; cp demo.so out", files={"Makefile": rules, "tile.in": code.format(1)}) / "src"
    subprocess.run(["make"], cwd=source, check=True, capture_output=True)
    edited = source / ("tile.in" if times == "kept" else "tile.c")
    edited.write_text(code.format(2))
    later = time.time() + 5
    for path in [edited] if times == "kept" else [source / "tile.o", source / "demo.so"]:
        os.utime(path, (later, later))

    assert answer_of(wheel_of(*build())) == 2


def test_build_folders_are_left_behind_and_tracked_ones_are_not(build, plan):
    source = write_recipe(script="test ! -e b; test ! -e target; cp build/lib/kept out") / "src"
    write_files(source, {"build/lib/kept": ""})
    commit_all(source)
    build()
    write_files(source, {"b/CMakeCache.txt": "", "target/CACHEDIR.TAG": ""})
    assert plan()[0] == "reuse"


@pytest.mark.parametrize("kind", ["clone", "worktree", "folder in a repository", "submodule", "shallow clone"])
def test_a_folder_has_its_commit_its_tags_and_its_dirt(build, plan, kind):
    below = "python/pkg" if kind == "folder in a repository" else "."
    write_source(Path("upstream", below), f"{DESCRIBE}; git rev-parse --show-prefix > out/prefix", files={"NOTE": "a"})
    write_files("upstream", {"README": "outside the source", "shelf.toml": ""})
    commit_all("upstream")
    commit_all("upstream")
    git("upstream", "tag", "v1.0")
    top = Path("upstream" if kind in ("clone", "folder in a repository") else "other").absolute()
    if kind == "worktree":
        git("upstream", "worktree", "add", top)
    elif kind == "shallow clone":
        git(".", "clone", "--depth=1", Path("upstream").absolute().as_uri(), top)
    elif kind == "submodule":
        top.mkdir()
        commit_all(top)
        git(top, "submodule", "add", Path("upstream").absolute(), "inner")
        top /= "inner"
    write_recipe(source={"path": str(top / below), "patches": [{"files": "NOTE", "old": "a", "new": "b"}]})

    (cell,) = build()
    assert member(wheel_of(cell), "version") == "v1.0\n"
    assert Path(member(wheel_of(cell), "prefix").strip()) == Path(below)
    git(top, "tag", "--annotate", "--message=two", "v2.0")
    assert plan()[0] == "build"
    (top / below / "NOTE").write_text("a, edited")
    assert member(wheel_of(*build()), "version") == "v2.0-dirty\n"


def test_only_the_tags_in_a_commits_history_count(build, plan):
    write_source("upstream", f"{DESCRIBE}; git for-each-ref --format='%(refname)' > out/refs")
    pinned = commit_all("upstream")
    write_recipe(source={"git": str(Path("upstream").absolute()), "rev": pinned})
    build()
    commit_all("upstream")
    git("upstream", "tag", "v3.0")
    assert plan()[0] == "reuse"

    git("upstream", "tag", "v2.0", pinned)

    assert plan() == ("build", "git tags added")
    wheel = wheel_of(*build())
    assert [member(wheel, "version"), member(wheel, "refs")] == ["v2.0\n", "refs/tags/v2.0\n"]


@pytest.mark.parametrize("address", ["{}", "file://{}", "ssh://host{}"])
def test_a_shallow_clone_is_a_source_like_any_other(build, monkeypatch, address):
    write_source("upstream", DESCRIBE)
    commit_all("upstream")
    commit_all("upstream")
    git("upstream", "tag", "v1.0")
    git(".", "clone", "--depth=1", Path("upstream").absolute().as_uri(), "shallow")
    for option in ("allowFilter", "allowAnySHA1InWant"):
        git("shallow", "config", f"uploadpack.{option}", "true")
    # git once fetched such a clone's missing parents without end, so it gets only so many tries.
    calls = Path("calls").absolute()
    capped = write_program("capped", f'echo >> {calls}; [ $(wc -l < {calls}) -le 25 ] && exec git-upload-pack "$@"')
    settings = {"GIT_CONFIG_COUNT": 1, "GIT_CONFIG_KEY_0": "remote.origin.uploadpack", "GIT_CONFIG_VALUE_0": capped}
    # It stands in for ssh, and runs the command here.
    settings |= {"GIT_SSH": write_program("ssh-here", 'exec sh -c "$2"'), "GIT_SSH_VARIANT": "simple"}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    write_recipe(source={"git": address.format(Path("shallow").absolute()), "rev": "main"})

    wheel = wheel_of(*build())

    assert member(wheel, "version") == "v1.0\n" and len(calls.read_text()) < 10
    assert json.loads(member(wheel, "shelf-build.json"))["source"]["tags"].keys() == {"v1.0"}
