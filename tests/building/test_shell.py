"""`shelf shell` after a failure in each phase."""

import subprocess
from pathlib import Path

import pytest

from shelf.building.compile.trees import kept_source
from shelf.config.settings import load_settings
from tests.helpers.projects import LIBRARY, PYTHON, published, start_shelf, write_recipe, write_settings

CELL = f"demo/here-gfx950/{PYTHON}"
UNDEFINED = "gcc -fPIC -c a.c; gcc -shared a.o -o out/demo.so"
CALLS_NOTHING = {"a.c": "int absent(void);\nint answer(void) { return absent(); }\n"}


@pytest.fixture(autouse=True)
def own_trees(project):
    write_settings(work_dir="work")


def enter(script, *flags, cell=CELL):
    """Types into the shell. Gives its exit code, and all that it printed."""
    process = start_shelf("shell", cell, *flags, stdin=subprocess.PIPE)
    out, err = process.communicate(script)
    return process.returncode, err + out


def test_a_patch_is_tried_again_on_the_source_as_it_was_left(build, monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/sh")
    patches = [{"files": "a.txt", "old": old, "new": new} for old, new in ("12", "34", "45")]
    write_recipe(files={"a.txt": "1"}, source={"path": "src", "patches": patches})
    assert build(code=1)[0]["failure"]["tree"]

    status, said = enter("cat a.txt; again || { echo 3 > a.txt; again; again; cat a.txt; }")

    assert status == 0 and said.endswith("applied\n5\n") and "finds no '3'" in said
    assert "shelf edit demo --toolchain here --arch gfx950" in said


def test_a_compile_runs_again_with_the_edits_and_the_log_shows_its_commands(build):
    before = ["sh", "-c", "echo before $ARCH"]
    write_recipe(script=UNDEFINED, files={"a.c": "oops"}, build={"before": before, "env": {"ARCH": "{arch}"}})
    (cell,) = build(code=1)

    status, said = enter("again && exit 9; echo 'int a;' > a.c; cd /; again")

    assert status == 0 and said.count("before gfx950") == 2 and "Successfully built" in said
    assert f"{CELL} failed in compile: a.c:1" in said and "run the step again:" in said
    assert f"shelf edit demo --from {CELL} --save" in said
    kept = kept_source(load_settings(), CELL)
    assert {path.name: path.read_text() for path in kept.earlier_edits.iterdir()} == {"a.c": "int a;\n"}
    commands = [line for line in Path(cell["log"]).read_text().splitlines() if line.startswith("$ ")]
    assert "$ sh -c 'echo before $ARCH'" in commands and "--no-isolation" in commands[-1]


def test_a_graft_runs_again_beside_the_builds_libraries(build):
    script = "echo 'int b;' > b.c; gcc -fPIC -shared b.c -o libb.so; gcc -shared -Wl,--no-as-needed -L. -lb -o out/a.so"
    write_recipe(script=script)
    assert build(code=1)[0]["failure"]["phase"] == "repair"

    status, said = enter('again && exit 9; LD_LIBRARY_PATH="$PWD/source" again')

    assert status == 0 and "libb.so" in said and "Fixed-up wheel" in said


def test_a_wheel_that_fails_its_checks_goes_on_from_its_compile_and_publishes_nothing(build):
    write_recipe(expect={"files": ["absent"]})
    assert build(code=1)[0]["failure"]["phase"] == "verify"
    write_recipe()

    status, said = enter("again", "--")

    assert status == 0 and "The compiled wheel is /" in said and "reused" in said
    assert list(Path("dist").glob("*.whl")) and not published()


@pytest.mark.parametrize("image", [None, pytest.param("rocm_image", marks=pytest.mark.rig)])
def test_an_undefined_symbol_leaves_the_installed_wheel_and_the_objects(build, request, image):
    if image:
        write_settings({"image": request.getfixturevalue(image), "engine": "podman"}, work_dir="work")
    write_recipe(script=UNDEFINED, files=CALLS_NOTHING)
    first, second = build(code=1)[0], build(code=1)[0]
    assert (second["failure"]["phase"], second["failure"]["tree"]) == ("load", first["failure"]["tree"])
    cell = second["id"]

    installed = "python -c \"import importlib.metadata as m; print('has', m.files('demo')[-1].suffix)\""
    status, said = enter(f"{installed}; again", cell=cell)
    assert status == 1 and "has .so" in said and said.count("undefined symbol: absent") > 1
    assert f"shelf shell {cell} --phase compile" in said
    assert "U absent" in enter("nm a.o", "--phase", "Compile", cell=cell)[1]

    write_recipe(script=LIBRARY)
    build()
    assert not list(Path("work").glob("demo*"))


def test_a_suite_runs_again_with_more_arguments_also_after_shelf_test(shelf, build):
    tests = "import os\ndef test_good(): assert os.environ['MODE'] == 'gfx950'\ndef test_bad(): assert False\n"
    suite = {"pytest": "test_it.py", "gpu": False, "env": {"MODE": "{arch}"}}
    write_recipe(files={"test_it.py": tests}, test=suite)
    assert build(code=1)[0]["failure"]["phase"] == "suite"
    assert "1 failed, 1 passed" in enter("again")[1]

    shelf("clean", "trees")
    assert f"shelf shell {CELL}" in shelf("test", "here-gfx950", code=1).err
    status, said = enter("again -k good")
    assert status == 0 and "1 passed" in said and "shelf edit demo" in said
    assert "Choose from: suite" in shelf("shell", CELL, "--phase", "compile", code=2).err
