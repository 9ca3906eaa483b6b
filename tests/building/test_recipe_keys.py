"""A command before the build, placeholders in the checks, and versions that a recipe asks for."""

import json
import sys
from pathlib import Path

from tests.helpers.projects import FIXED_HOST, LIBRARY, member, published, write_recipe, write_settings

PREPARE = "import sys\nopen('made.txt', 'w').write(f'{sys.argv[1]} {WORD}')\n"


def test_a_script_from_beside_the_recipe_runs_first_and_its_content_is_in_the_key(build, plan):
    before = ["{interpreter}", "{file:scripts/prepare.py}", "{arch}"]
    script = write_recipe(script="cp made.txt out", build={"before": before}) / "scripts/prepare.py"
    script.parent.mkdir()
    script.write_text(f"WORD = 'one'\n{PREPARE}")
    build()
    assert member(*published(), "made.txt") == "gfx950 one"

    script.write_text(f"WORD = 'one'\n{PREPARE}", newline="\r\n", encoding="utf-8-sig")
    assert plan()[0] == "reuse"
    script.write_text(f"WORD = 'two'\n{PREPARE}")
    assert plan() == ("build", "file scripts/prepare.py changed")


def test_the_compiles_of_that_command_are_surveyed_and_its_failure_ends_the_build(build):
    files = {f"unit{number}.c": f"int unit{number};" for number in range(4)}
    settings = {"before": ["{file:compile.sh}"], "memory_per_job": "10MB"}
    folder = write_recipe(script="gcc -shared *.o -o out/demo.so", files=files, build=settings)
    script = "#!/bin/sh\nfor unit in unit*.c; do gcc -fPIC -c $unit -o $unit.o; done\necho 'error: no luck'; exit 3\n"
    (folder / "compile.sh").write_text(script, newline="\r\n")

    (cell,) = build("demo", "--jobs", 2, code=1)

    log = Path(cell["log"]).read_text()
    assert (cell["failure"]["message"], log.count("shelf: unit")) == ("no luck", 4)
    assert "Building wheel" not in log


def test_the_checks_get_the_cells_values(build):
    write_recipe(
        script=f"{LIBRARY}; touch out/a-$ARCH out/b-$ARCH",
        smoke="import os\ndef load():\n    assert os.environ['TARGET'] == 'gfx950', os.environ['TARGET']\n",
        build={"env": {"ARCH": "{arch}", "PARTS": "a b"}},
        expect={"files": ["{each:PARTS}-{arch}"]},
        runtime={"env": {"TARGET": "{arch}"}},
    )
    assert build()[0]["load"] == "passed"
    record = json.loads(member(*published(), "shelf-build.json"))
    assert (record["expect"]["files"], record["runtime_env"]) == (["a-gfx950", "b-gfx950"], {"TARGET": "gfx950"})


def test_a_placeholder_in_a_toolchain_is_refused(shelf):
    write_settings({**FIXED_HOST, "env": {"TARGET": "{arch}"}})
    write_recipe()
    assert "toolchain.here.env.TARGET: {arch} is not filled" in shelf("plan", "demo", "--arch", "gfx950", code=2).err


def test_a_toolchain_that_is_too_old_is_refused_before_the_compile(shelf, plan):
    write_recipe(build={"versions": {"python": ">=3.99"}})
    refusal = shelf("build", "demo", "--arch", "gfx950", code=2).err
    assert f"needs python>=3.99, and toolchain here has 3.{sys.version_info.minor}." in refusal

    write_recipe(build={"versions": {"python": ">=3.10", "cuda": ">=99"}})  # it does not need CUDA
    assert plan()[0] == "build"


def test_a_compile_with_a_network_gets_pips_index_and_no_login(build, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "http://127.0.0.1:9/simple")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "http://user:hunter2hunter2@127.0.0.1:9/private")
    write_recipe(script='echo "$PIP_INDEX_URL|$PIP_EXTRA_INDEX_URL" > out/seen', build={"network": True})
    build()
    assert member(*published(), "seen") == "http://127.0.0.1:9/simple|\n"
