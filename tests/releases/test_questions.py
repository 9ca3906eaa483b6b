"""The questions that come after a release: find, identify, notes and outdated."""

import subprocess
from pathlib import Path

import pytest

from tests.helpers.projects import write_recipe, write_settings
from tests.helpers.stand_ins import write_files
from tests.helpers.stores import CHANNEL, UNCHECKED, Venv, built_wheel, publish_build
from tests.helpers.wheels import make_wheel

OLD, NEW, STABLE = f"{CHANNEL}-v1.0.0", f"{CHANNEL}-v1.0.1", f"{CHANNEL}-stable"


@pytest.fixture
def wheels(shelf, store):
    """Two releases that differ in one wheel, and the stable alias on the newer."""
    publish_build(store, "engine", files={"engine.py": ""})
    made = []
    for version, tag in (("1", OLD), ("2", NEW)):
        made.append(publish_build(store, "kernels", version, files={"kernels.py": f"VERSION = {version}"}))
        shelf("release", "create", UNCHECKED, tag, "--note", "<b>*plain*</b>")
    shelf("release", "point", STABLE, NEW)
    return made


def test_find_takes_a_project_a_version_a_filename_a_digest_or_a_commit(shelf, wheels):
    def tags(what):
        files = shelf("find", what, "--json").json["files"]
        return sorted({release["tag"] for file in files for release in file["releases"]})

    old, new = wheels
    assert tags("Kernels") == tags("engine") == tags(old.commit[:8]) == [OLD, NEW]
    assert tags("kernels==1") == tags(old.filename) == tags(old.sha256[:10].upper()) == [OLD]
    shelf("find", "absent", code=1)

    yanked = shelf("yank", new.filename, "-c", CHANNEL, "--reason", "wrong sums")
    assert STABLE in yanked.out + yanked.err
    shelf("release", "withdraw", OLD, "--reason", "too slow")
    found = shelf("find", "kernels").out
    assert all(words in found for words in ("yanked: wrong sums", "withdrawn: too slow", STABLE))


@pytest.mark.usefixtures("build_host")
def test_identify_goes_by_the_installed_files(shelf, store, wheels, tmp_path):
    image = Venv(tmp_path / "image", "pip")

    def identified(code):
        answer = shelf("identify", "--python", image.python, "--json", code=code).json
        return answer["release"], [(found["project"], found["kind"]) for found in answer["differences"]]

    assert identified(code=1) == (None, [])
    image.install("--index-url", shelf("url", OLD).out.strip(), "kernels", "engine")
    assert identified(code=0) == (OLD, [])
    next(Path("image").rglob("kernels.py")).write_text("VERSION = 'edited'")
    assert identified(code=1) == (OLD, [("kernels", "changed")])
    image.install("--index-url", shelf("url", NEW).out.strip(), "--upgrade", "kernels")
    assert identified(code=0) == (NEW, [])
    image.install(make_wheel("public", "engine", "9"))
    assert identified(code=1) == (NEW, [("engine", "replaced")])


def test_notes_say_what_changed_and_how_to_install(shelf, wheels):
    notes = shelf("release", "notes", STABLE).out
    changes = notes.partition(f"## Changes since {OLD}")[2].partition("## Evidence")[0]
    assert wheels[1].filename in changes and "engine" not in changes
    assert wheels[1].sha256 in notes and f"{NEW}/requirements.txt" in notes
    assert r"\<b\>\*plain\*\</b\>" in notes


def test_an_alias_on_a_withdrawn_release_does_not_install(shelf, store, wheels, tmp_path):
    withdrawn = shelf("release", "withdraw", NEW)
    assert f"shelf yank {wheels[1].filename}" in withdrawn.out + withdrawn.err
    Path("requirements.txt").write_bytes(store.read(f"{STABLE}/requirements.txt").data)
    for installer in ("pip", "uv"):
        Venv(tmp_path / installer, installer).install("-r", "requirements.txt", succeeds=False)


def test_outdated_shows_the_edit_changes_nothing_and_goes_on_past_a_dead_source(shelf):
    write_settings()
    git = ["git", "-C", "upstream", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    write_files("upstream", {"file": ""})
    subprocess.run([*git, "init", "-q", "-b", "main"], check=True)
    for tag in ("v1.9", "v1.10", "v2.0rc1"):
        subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", tag], check=True)
        subprocess.run([*git, "tag", tag], check=True)
    upstream = str(Path("upstream").absolute())
    write_recipe("behind", source={"git": upstream, "rev": "v1.9"})
    write_recipe("dead", source={"git": "http://127.0.0.1:1/gone.git", "rev": "v1"})
    write_recipe("fresh", source={"git": upstream, "rev": "v1.10"})
    write_recipe("indexed", source={"sdist": "idna==3.6", "sha256": "0" * 64})
    before = Path("recipes/behind/recipe.toml").read_text()

    found = {pin["recipe"]: pin for pin in shelf("outdated", "--json").json["recipes"]}
    assert {name: pin["status"] for name, pin in found.items()} == {
        "behind": "outdated",
        "dead": "unreachable",
        "fresh": "current",
        "indexed": "outdated",
    }
    assert (found["behind"]["edit"], set(found["indexed"]["edit"])) == ({"rev": "v1.10"}, {"sdist", "sha256"})
    assert 'rev = "v1.10"' in shelf("outdated", "behind").out
    assert Path("recipes/behind/recipe.toml").read_text() == before


def test_of_two_releases_with_the_same_wheels_identify_names_the_sound_one(shelf, folder):
    wheel, (first, second) = built_wheel(), (f"{CHANNEL}-v1.{minor}" for minor in (0, 1))
    shelf("publish", wheel, "-c", CHANNEL)
    for tag in (first, second):
        shelf("release", "create", tag, UNCHECKED)
    shelf("release", "withdraw", second)
    image = Venv(Path("image").absolute(), "uv")
    image.seed(wheel)
    found = shelf("identify", "--python", image.python, "--json").json
    assert (found["release"], found["alike_soundness"][second]["verdict"]) == (first, "unsound")

    Path("tool.bin").write_text("an asset, which no image shows")
    shelf("release", "create", f"{CHANNEL}-v0.9", "--asset", "tool.bin", UNCHECKED)
    shelf("release", "withdraw", f"{CHANNEL}-v0.9")
    assert shelf("identify", "--python", image.python, "--json", code=1).json["release"] == f"{CHANNEL}-v0.9"
