"""A wheel is for every machine of the fleet, and is what pip would build."""

import json
import os
import shutil
import venv
from pathlib import Path

import pytest

from tests.helpers.binaries import shared_library
from tests.helpers.projects import (
    HOST,
    LIBRARY,
    answer_of,
    member,
    payload,
    wheel_of,
    write_program,
    write_recipe,
    write_settings,
)
from tests.helpers.stand_ins import write_files
from tests.helpers.wheels import make_wheel

CODE = {"a.c": "int answer(void) { return 42; }\n"}
LINK = "; gcc -shared a.o -o out/demo.so"


def assert_refused_as_native(build):
    assert "native = true" in build(code=1)[0]["failure"]["hint"]


@pytest.mark.parametrize(
    "script",
    [
        f"gcc -march=native -fPIC -c a.c{LINK}",
        "gcc -march=native -fPIC -shared a.c -o out/demo.so",
        f"echo -march=native > flags; gcc @flags -fPIC -c a.c{LINK}",
        f"/usr/bin/gcc -march=native -fPIC -c a.c{LINK}",
        f"tuned-cc -fPIC -c a.c{LINK}",
    ],
)
def test_code_for_the_builders_cpu_is_refused_however_gcc_is_asked(build, monkeypatch, script):
    write_program("tools/tuned-cc", 'exec /usr/bin/gcc -march=native "$@"')
    monkeypatch.setenv("PATH", str(Path("tools").absolute()), prepend=os.pathsep)
    write_recipe(script=script, files=CODE)
    assert_refused_as_native(build)


def test_and_by_a_clang_that_is_started_by_its_path(build, clang):
    write_recipe(script=f"{clang} -xc -march=native -fPIC -c a.c{LINK}", files=CODE)
    assert_refused_as_native(build)
    # CMake reads the commands that -v shows.
    shows = f"{clang} -xc -v -c a.c 2>&1 | grep -e '-cc1 -triple'"
    write_recipe(script=f"{shows}; {clang} -xc -march=native -march=x86-64-v3 -fPIC -c a.c{LINK}", files=CODE)
    build()


def test_and_by_cargo(build, cargo, monkeypatch):
    monkeypatch.setenv("PATH", str(cargo.parent), prepend=os.pathsep)
    manifest = '[package]\nname = "demo"\nversion = "1.0.0"\n[lib]\npath = "lib.rs"\n'
    source = write_recipe(script="cargo build --offline; touch out/x", files={"Cargo.toml": manifest, "lib.rs": ""})
    write_files(source / "src", {".cargo/config.toml": 'build.rustflags = ["-C", "target-cpu=native"]'})
    assert_refused_as_native(build)


def test_unless_it_is_meant_and_then_it_is_confirmed_on_each_builder(build, plan):
    write_recipe(script=f"gcc -march=native -fPIC -c a.c{LINK}", files=CODE, expect={"native": True})
    build()
    assert plan() == ("confirm", "it is compiled for the builder's own CPU")


def test_a_probe_and_a_flag_that_is_overridden_do_not_count(build):
    probe = "mkdir CMakeTmp; (cd CMakeTmp; echo > t.c; gcc -march=native -c t.c)"
    write_recipe(script=f"{probe}; gcc -march=native -march=x86-64-v2 -fPIC -c a.c{LINK}", files=CODE)
    assert build()[0]["status"] == "built"


@pytest.mark.parametrize("owner", ["the image", "a requirement"])
def test_a_library_of_another_package_is_left_to_it(build, monkeypatch, owner):
    library = shared_library("int hub(void) { return 42; }", soname="libhub.so")
    hub = make_wheel("index", "shelftest_hub", files={"hub/__init__.py": b"", "hub/lib/libhub.so": library})
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path("index").absolute()))
    venv.create("image", symlinks=True)
    write_settings({"python": str(Path("image/bin/python").absolute())})
    settings = {"requires": ["shelftest-hub"], "env": {"REQUIRES": "shelftest-hub"}}
    if owner == "the image":
        shutil.unpack_archive(hub, next(Path("image").glob("lib/*/site-packages")), "zip")
        settings = {}
    script = "hub=$(python -c 'import hub; print(hub.__path__[0])')/lib; mkdir out/plugin\n"
    script += "gcc -shared -fPIC a.c -L$hub -lhub -Wl,-rpath,$hub -o out/plugin/libplugin.so"
    write_recipe(script=script, files={"a.c": "int hub(void); int f(void) { return hub(); }"}, build=settings)

    (cell,) = build()

    assert (cell["load"], list(payload(wheel_of(cell)))) == ("passed", ["plugin/libplugin.so"])


def test_a_library_that_lies_only_in_the_build_tree_is_grafted(build):
    script = "gcc -shared -fPIC a.c -o libhelper.so; gcc -shared -fPIC b.c -L. -lhelper -Wl,-rpath,$PWD -o out/demo.so"
    files = {"a.c": "int helper(void) { return 7; }", "b.c": "int helper(void); int answer(void) { return helper(); }"}
    write_recipe(script=script, files=files)
    assert answer_of(wheel_of(*build())) == 7


def test_dropped_files_take_their_needs_with_them(build):
    script = f"{LIBRARY}; mkdir -p out/code/gfx950 out/code/gfx942; touch out/code/gfx950/k; cp gone.so out/code/gfx942"
    files = {"gone.so": shared_library(needed=["libnowhere.so"])}
    write_recipe(script=script, files=files, repair={"drop": ["code/*", "!code/{arch}"]})
    assert sorted(payload(wheel_of(*build()))) == ["code/gfx950/k", "demo.so"]


def test_meson_python_gets_the_patchelf_that_it_asks_for(build, python_headers, monkeypatch):
    venv.create("image", symlinks=True)
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    write_settings({"python": str(Path("image/bin/python").absolute())})
    project = '[build-system]\nrequires = ["meson-python"]\nbuild-backend = "mesonpy"\n'
    project += '[project]\nname = "demo"\nversion = "1.0"\n'
    meson = """project('demo', 'c')
        core = shared_library('core', 'a.c', install: true)
        import('python').find_installation(pure: false).extension_module('demo', 'm.c', link_with: core, install: true)
    """
    module = """#include <Python.h>
        int answer(void);
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "demo"};
        PyMODINIT_FUNC PyInit_demo(void) { return answer() ? PyModuleDef_Init(&definition) : NULL; }
    """
    write_recipe(files={**CODE, "pyproject.toml": project, "meson.build": meson, "m.c": module})

    (cell,) = build()

    requirements = json.loads(member(wheel_of(cell), "shelf-build.json"))["build_requirements"]
    assert cell["load"] == "passed" and ("patchelf" in requirements or shutil.which("patchelf"))


def test_what_a_back_end_asks_for_is_installed_and_fetched(shelf, build, monkeypatch):
    make_wheel("index", "shelftest_late", files={"shelftest_late.py": b""})
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path("index").absolute()))
    source = write_recipe(script="test ! -e asked; python -c 'import shelftest_late'; touch out/x") / "src"
    with (source / "backend.py").open("a") as backend:
        backend.write("def get_requires_for_build_wheel(_): Path('asked').touch(); return ['shelftest-late']\n")
    shelf("fetch", "demo", "--arch", "gfx950")
    shutil.rmtree("index")
    assert build("demo", "--offline")[0]["status"] == "built"


def test_a_lock_that_no_longer_resolves_is_not_dropped_by_itself(build, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path("index").absolute()))
    for version in ("1.0", "2.0"):
        make_wheel("index", "shelftest_base", version, files={"shelftest_base.py": b""})
        if version == "1.0":
            write_recipe(build={"requires": ["shelftest-base"]})
            build()
    make_wheel("index", "shelftest_top", requires=["shelftest-base>=2"], files={"shelftest_top.py": b""})
    write_recipe(build={"requires": ["shelftest-base", "shelftest-top"]})

    assert "--upgrade-requirements" in build(code=1)[0]["failure"]["hint"]
    build("demo", "--upgrade-requirements")


def test_the_record_says_what_became_of_each_patch(build):
    patches = [
        {"files": "NOTE", "old": "a", "new": "b"},
        {"files": "NOTE", "old": "gone", "new": "x", "optional": True},
        {"files": "NOTE", "old": "b", "new": "c", "when": {"python": "<3"}},
    ]
    write_recipe(files={"NOTE": "a"}, source={"path": "src", "patches": patches})
    record = json.loads(member(wheel_of(*build()), "shelf-build.json"))
    assert list(record["patch_outcomes"].values()) == ["applied", "does not match", "excluded by its `when`"]
    assert record["patches"] == ["'a' in NOTE"]


def test_an_unreadable_recipe_of_the_set_does_not_let_a_name_go_to_an_index(shelf):
    write_settings({**HOST, "recipes": ["demo", "other"]})
    write_recipe(build={"requires": ["shelftest-core"]})
    (write_recipe("other") / "recipe.toml").write_text("name = ")
    assert "shelftest-core may be its wheel" in shelf("plan", "demo", "--arch", "gfx950", code=2).err


def test_a_mistyped_layer_of_the_projects_own_recipe_is_refused(shelf):
    write_recipe(toolchain={"heer": {}})
    assert "Did you mean here?" in shelf("plan", "demo", "--arch", "gfx950", code=2).err
    shutil.move("recipes/demo", "borrowed")
    assert "unknown toolchain 'heer'" in shelf("plan", "./borrowed", "--arch", "gfx950").err
