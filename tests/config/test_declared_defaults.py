"""What a command leaves out comes from the set that shelf.toml declares."""

import shutil
import tomllib
from pathlib import Path

import pytest
import tomli_w

from tests.helpers.projects import FIXED_HOST, write_recipe


def declare(**toolchains):
    tables = {name: FIXED_HOST | keys for name, keys in toolchains.items()}
    Path("shelf.toml").write_text(tomli_w.dumps({"toolchain": tables}))


@pytest.fixture
def cells(shelf):
    def planned(*arguments):
        return [cell["id"].rpartition("/")[0] for cell in shelf("plan", *arguments, "--json").json["cells"]]

    return planned


def test_plan_and_fetch_take_the_declared_recipes_and_archs(shelf, cells):
    declare(lab={"archs": ["gfx950", "gfx942"], "recipes": ["one", "two"]})
    write_recipe("one")
    write_recipe("two", archs=["gfx942"])
    write_recipe("other", archs=["gfx90a"])

    assert cells() == ["one/lab-gfx950", "one/lab-gfx942", "two/lab-gfx942"]
    assert cells("--arch", "MI355X") == cells("one", "--arch", "gfx950") == ["one/lab-gfx950"]
    assert cells("two") == ["two/lab-gfx942"]
    assert "does not support gfx950" in shelf("plan", "other", code=2).err
    assert [source["recipe"] for source in shelf("fetch", "--sources-only", "--json").json["sources"]] == ["one", "two"]


def test_what_no_set_settles_is_asked_for(shelf, cells):
    write_recipe("one")
    assert "declares no set" in shelf("build", code=2).err
    declare(lab={"recipes": ["one"]}, farm={"recipes": ["one"], "archs": ["gfx90a"]})

    assert "Choose one with --toolchain" in shelf("build", code=2).err
    assert "under [toolchain.lab]" in shelf("build", "--toolchain", "lab", code=2).err
    assert cells("--toolchain", "Farm") == ["one/farm-gfx90a"]


def test_a_new_recipe_is_for_the_projects_toolchain(shelf):
    def written(*flags):
        shutil.rmtree("recipes", ignore_errors=True)
        shelf("recipes", "new", "ops", *flags)
        return tomllib.loads(Path("recipes/ops/recipe.toml").read_text())

    declare(lab={"archs": ["H100"], "recipes": ["ops"]})

    assert (written()["needs"], list(written()["build"]["env"])) == (["cuda", "torch"], ["TORCH_CUDA_ARCH_LIST"])
    assert written("--toolchain", "rocm720")["needs"] == ["rocm", "torch"]
    assert list(written("--toolchain", "host")["vendor"]) == ["rocm", "cuda"]
    assert shelf("recipes", "show", "ops", "--arch", "sm90", "--json").json["needs"] == ["cuda", "torch"]


def test_a_dry_run_finds_all_that_would_stop_the_builds_before_their_compiles(shelf):
    declare(lab={"archs": ["gfx950", "gfx942"], "recipes": ["patched", "gone", "misplaced", "lacking", "sound"]})
    write_recipe("patched", source={"path": "src", "patches": [{"files": "NAME", "old": "absent", "new": ""}]})
    write_recipe("gone", source={"url": Path("gone.tar.gz").absolute().as_uri(), "sha256": "1" * 64})
    write_recipe("misplaced", source={"path": "src", "subdirectory": "python"})
    write_recipe("lacking", varies=["python"], build={"headers": ["no_such.h"]})
    write_recipe("sound")

    result = shelf("ship", "v1", "--dry-run", "--json", code=4)

    found = {message.partition("/")[0]: message for message in result.json["obstacles"]}
    assert list(found) == ["patched", "gone", "misplaced", "lacking"] and len(result.json["obstacles"]) == 4
    assert "finds no 'absent'" in found["patched"] and "cannot download" in found["gone"]
    assert "no pyproject.toml" in found["misplaced"] and "no_such.h" in found["lacking"]
    assert not list(Path(".shelf/store").glob("lab-*"))
