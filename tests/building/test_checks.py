"""What a build proves about its wheel before publishing it, and the GPU evidence after."""

import json
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.helpers.binaries import gpu_library, shared_library
from tests.helpers.projects import (
    compiles,
    counting,
    member,
    published,
    stand_in_gpu,
    stand_in_torch,
    write_recipe,
    write_settings,
)
from tests.helpers.stand_ins import write_files
from tests.helpers.wheels import make_wheel

PASSES = "def gpu_test():\n    import os\n    assert os.environ['ROCR_VISIBLE_DEVICES'] == '0'\n"


def stand_in_rocm(monkeypatch):
    """Enough for a probe, so that a recipe whose kernels are ready can say that it needs ROCm."""
    write_files("rocm", {"include/hip/hip_version.h": "#define HIP_VERSION_MAJOR 7", "bin/hipcc": ""})
    monkeypatch.setenv("ROCM_PATH", str(Path("rocm").absolute()))


def shipping(binary, **recipe):
    return write_recipe(script="cp demo.so out/", files={"demo.so": binary}, **recipe)


@pytest.mark.parametrize(
    ("binary", "recipe", "expected"),
    [
        (lambda: shared_library(needed=["libc10.so"]), {}, 'must say: needs = ["torch"]'),
        (lambda: shared_library(needed=["libamdhip64.so.7"]), {}, 'must say: needs = ["rocm"]'),
        (lambda: gpu_library("gfx950"), {"varies": ["python"]}, 'must say: varies = ["python", "arch"]'),
        (shared_library, {"varies": ["arch"]}, 'must say: varies = ["arch", "python"]'),
        (lambda: gpu_library("gfx942"), {}, "gfx942"),
        (shared_library, {"expect": {"device_code": ["demo.so"]}}, "demo.so"),
        (lambda: shared_library(needed=["libnowhere.so.1"]), {}, "needs libnowhere.so.1, which is nowhere"),
        (lambda: shared_library("int gone(void); int f(void) { return gone(); }"), {}, "undefined symbol: gone"),
        (shared_library, {"smoke": "def load(): assert 0, 'no ops'"}, "AssertionError: no ops"),
        (shared_library, {"smoke": "import os; os._exit(0)"}, "exited before the check had ended"),
    ],
)
def test_a_wrong_wheel_is_never_published(build, binary, recipe, expected):
    shipping(binary(), **recipe)

    (cell,) = build(code=1)

    assert expected in cell["failure"]["message"]
    assert not published()


def test_a_wheel_of_another_project_must_be_declared(build):
    write_recipe(script=counting(), files={"NAME": "other_ops"})
    assert 'must say: project = "other-ops"' in build(code=1)[0]["failure"]["message"]
    assert not published()

    write_settings(recipe={"demo": {"project": "OtherOps"}})

    assert build()[0]["wheel"].startswith("other_ops-") and compiles() == 1


def test_outside_libraries_are_grafted_and_load_without_the_originals(build):
    script = """
        echo 'int b(void) { return 1; }' > b.c; gcc -shared -fPIC b.c -o libb.so
        echo 'int b(void); int a(void) { return b(); }' > a.c; gcc -shared -fPIC a.c -L. -lb -Wl,-rpath,$PWD -o liba.so
        echo 'int a(void); int f(void) { return a(); }' > f.c; gcc -shared -fPIC f.c -L. -la -Wl,-rpath,$PWD -o f.so
        mkdir out/demo; mv f.so out/demo/
    """
    outside = Path("outside").absolute()
    outside.mkdir()
    write_recipe(script=f"ln -s \"$PWD/out\" '{outside}/out'; mkdir -p out; cd '{outside}'\n{script}")

    (cell,) = build()

    (wheel,) = published()
    outside.rename("deleted")
    zipfile.ZipFile(wheel).extractall("site")
    assert len(list(Path("site/demo.libs").iterdir())) == 2 and cell["load"] == "passed"
    assert "not found" not in subprocess.run(["ldd", "site/demo/f.so"], capture_output=True, text=True).stdout


@pytest.mark.usefixtures("build_host")
def test_a_wheel_that_links_torch_requires_exactly_it_and_loads_after_it(shelf):
    load = "import ctypes, os; ctypes.CDLL(os.path.dirname(__file__) + '/lib/libc10.so')"
    write_settings({"python": stand_in_torch("venv", "2.11.0", code=load)})
    c10 = shared_library(soname="libc10.so")
    (next(Path("venv").rglob("torch/lib")) / "libc10.so").write_bytes(c10.read_bytes())
    shipping(shared_library(needed=[c10]), needs=["torch"], stamp={"style": "build-tag"})

    done = shelf("build", "demo", "--arch", "gfx950")

    (wheel,) = published()
    assert "Requires-Dist: torch==2.11.0\n" in member(wheel, "METADATA")
    assert wheel.name.startswith("demo-1.0-20") and "no local label" in done.err


def test_a_search_path_that_climbs_into_another_package_works_in_the_load_check(build):
    write_settings({"python": stand_in_torch("venv", "2.11.0")})
    runtime = shared_library(soname="libsdk.so")
    (next(Path("venv").rglob("torch/lib")) / "libsdk.so").write_bytes(runtime.read_bytes())
    shipping(shared_library(needed=[runtime], rpath="$ORIGIN/torch/lib"))

    assert build()[0]["load"] == "passed"
    assert json.loads(member(published()[0], "shelf-build.json"))["image_libraries"] == ["libsdk.so"]


def test_a_library_loads_after_the_sibling_that_has_its_symbols(build):
    needy = shared_library("int answer(void); int f(void) { return answer(); }")
    write_recipe(script="cp *.so out/", files={"a.so": needy, "core.so": shared_library()})

    assert build()[0]["load"] == "passed"


def test_a_load_check_gets_the_requirements_that_it_lacks(build, monkeypatch, tmp_path):
    make_wheel(tmp_path / "links", "needed", tag="py3-none-any", files={"needed.py": b""})
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    write_recipe(smoke="import needed", build={"env": {"REQUIRES": "needed"}})

    assert build()[0]["load"] == "passed"


def test_a_matching_gpu_tests_at_once_and_the_release_needs_no_waiver(shelf, build, monkeypatch):
    stand_in_gpu(monkeypatch, 90500)
    stand_in_rocm(monkeypatch)
    shipping(gpu_library("gfx950"), smoke=PASSES, needs="rocm")

    assert build()[0]["gpu_test"] == "passed"
    shelf("release", "create", "here-gfx950-v1.0.0")


def test_a_pass_in_one_place_says_nothing_of_another(build, monkeypatch):
    stand_in_gpu(monkeypatch, 90500)
    write_settings({"python": stand_in_torch("venv", "2.11.0")})
    write_recipe(smoke=PASSES)
    build()
    stand_in_gpu(monkeypatch, 90402)
    assert build()[0]["gpu_test"] == "passed"

    stand_in_torch("venv", "2.12.0")

    assert [(cell["status"], cell["gpu_test"]) for cell in build()] == [("reused", "not run")]


def test_a_gpu_of_another_arch_records_no_pass(shelf, build, monkeypatch):
    stand_in_gpu(monkeypatch, 90402)
    stand_in_rocm(monkeypatch)
    shipping(gpu_library("gfx950"), smoke=PASSES, needs="rocm")

    assert build()[0]["gpu_test"] == "not run"
    (result,) = shelf("test", "here-gfx950", "--json", code=1).json["results"]
    assert (result["status"], "gfx942" in result["detail"]) == ("not run", True)
    shelf("release", "create", "here-gfx950-v1.0.0", code=1)

    stand_in_gpu(monkeypatch, 90500)
    assert "passed" in shelf("test", "here-gfx950", "demo").out
    shelf("release", "create", "here-gfx950-v1.0.0")


def test_a_failed_gpu_test_blocks_the_release_until_it_is_mended(shelf, build, monkeypatch):
    stand_in_gpu(monkeypatch, 90500)
    folder = write_recipe(smoke="def gpu_test(): assert 0, 'wrong sum'")
    (cell,) = build(code=1)
    assert (cell["gpu_test"], cell["failure"]["phase"]) == ("failed", "gpu test")
    shelf("release", "create", "here-gfx950-v1.0.0", code=1)

    (folder / "smoke.py").write_text(PASSES)

    assert [(cell["status"], cell["gpu_test"]) for cell in build()] == [("reused", "passed")]


def test_wheels_that_clash_fail_together_on_a_machine_without_their_recipes(shelf, build, monkeypatch):
    for name in ("one", "two"):
        write_recipe(
            name, smoke="import sys\nassert not hasattr(sys, 'taken'), 'twice'\nsys.taken = 1\ndef gpu_test(): pass"
        )
    build("one", "two")
    Path("recipes").rename("elsewhere")
    stand_in_gpu(monkeypatch, 90500)

    results = shelf("test", "here-gfx950", "--json", code=1).json["results"]

    assert [result["detail"] for result in results] == [
        "passed alone, and failed with the others: AssertionError: twice"
    ] * 2
    assert "failed" in json.dumps(shelf("list", "here-gfx950", "--json").json)


def test_a_recipe_can_declare_binaries_for_other_archs(build, monkeypatch):
    stand_in_rocm(monkeypatch)
    files = {"own.so": gpu_library("gfx950"), "other.so": gpu_library("gfx942")}
    write_recipe(script="cp *.so out", files=files, needs="rocm")
    assert "unused" in str(build(code=1)[0]["failure"])
    write_recipe(script="cp *.so out", files=files, needs="rocm", expect={"unused": ["other.so"]})
    build()


def test_kernels_that_link_no_runtime_must_still_declare_it(build):
    shipping(gpu_library("gfx950"))
    assert 'needs = ["rocm"]' in build(code=1)[0]["failure"]["message"]
