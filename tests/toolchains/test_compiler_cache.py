"""The compiler cache, under real hipcc, CMake and nvcc."""

import shutil
import sys
import venv
from pathlib import Path

import pytest

from tests.helpers.projects import published, write_recipe, write_settings

KERNEL = "__attribute__((global)) void twice(float* x) { x[0] *= 2; }\n"
# hipcc takes this arch from its environment, which is what makes `ccache hipcc` unsafe.
HIPCC = "HCC_AMDGPU_TARGET=$TARGET hipcc -fPIC -c k.hip -o k.o; gcc -shared k.o -lamdhip64 -o out/demo.so"
CMAKE = """
cmake_minimum_required(VERSION 3.21)
project(demo CXX HIP)
add_library(demo SHARED k.hip host.cpp)
"""


def counts(cell):
    return cell["usage"]["cache_hits"], cell["usage"]["cache_misses"]


def test_another_archs_object_is_never_returned(shelf, build, rocm_image):
    write_settings({"image": rocm_image, "engine": "podman"}, compiler_cache={"dir": "ccache"})

    def recipe(**env):
        write_recipe(
            script=HIPCC, files={"k.hip": f"#include <hip/hip_runtime.h>\n{KERNEL}"}, needs="rocm", build={"env": env}
        )

    recipe(TARGET="{arch}")
    cells = build("demo", "--arch", "gfx950,gfx942")
    assert [counts(cell) for cell in cells] == [(0, 1), (0, 1)]
    assert [shelf("inspect", w, "--json").json["binaries"][0]["targets"] for w in published()] == [
        ["gfx942"],
        ["gfx950"],
    ]

    # Even within one arch's share of the cache, it is the compiler's real target that counts.
    recipe(TARGET="gfx942")
    (wrong,) = build(code=1)
    assert counts(wrong) == (0, 1) and "gfx942" in wrong["failure"]["message"]
    recipe(TARGET="{arch}", PIN="bumped")
    assert counts(build()[0]) == (1, 0)


def test_cmake_builds_hit(build, rocm_image):
    write_settings({"image": rocm_image, "engine": "podman"}, compiler_cache={"dir": "ccache"})
    script = "cmake -B b -DCMAKE_HIP_ARCHITECTURES=$ARCH; make -C b; cp b/*.so out"
    files = {"CMakeLists.txt": CMAKE, "k.hip": f"#include <hip/hip_runtime.h>\n{KERNEL}", "host.cpp": "int a;"}
    cells = []
    for pin in (1, 2):
        write_recipe(script=script, files=files, needs="rocm", build={"env": {"PIN": pin, "ARCH": "{arch}"}})
        cells += build()

    hits, misses = counts(cells[0])
    assert misses >= 2 and counts(cells[1]) == (hits + misses, 0)


def test_nvcc_hits_for_its_own_arch_alone(shelf, build, nvcc, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(Path(nvcc).resolve().parents[1]))
    write_settings(compiler_cache={"dir": "ccache"})
    script = '"$PYTORCH_NVCC" -arch=$ARCH -Xcompiler=-fPIC -c k.cu -o k.o; nvcc -arch=$ARCH -shared k.o -o out/demo.so'
    write_recipe(script=script, files={"k.cu": KERNEL}, needs="cuda", build={"env": {"ARCH": "{arch}"}})

    cells = build("demo", "--arch", "H100,10.0") + build("demo", "--arch", "sm_90", "--env", "PIN=bumped")

    assert [cell["usage"]["cache_hits"] for cell in cells] == [0, 0, 1]
    assert [shelf("inspect", w, "--json").json["binaries"][0]["targets"][-1] for w in published()] == ["sm100", "sm90"]


@pytest.mark.parametrize("flags", ["--threads 4", "-Xptxas -v", "--pre-include empty.h", "-G"])
def test_nvcc_hits_with_flags_that_real_builds_pass_and_sees_a_change_in_device_code(build, nvcc, monkeypatch, flags):
    monkeypatch.setenv("CUDA_HOME", str(Path(nvcc).resolve().parents[1]))
    write_settings(compiler_cache={"dir": "ccache"})
    script = f"nvcc -arch=sm_90 {flags} -Xcompiler=-fPIC -c k.cu -o k.o; nvcc -arch=sm_90 -shared k.o -o out/demo.so"
    cells = []
    for pin, factor in enumerate((2, 2, 3)):
        kernel = f"__global__ void scale(float* x) {{\n#ifdef __CUDA_ARCH__\nx[0] *= {factor};\n#endif\n}}\n"
        write_recipe(script=script, files={"k.cu": kernel, "empty.h": ""}, needs="cuda", build={"env": {"PIN": pin}})
        cells += build("demo", "--arch", "sm90")

    assert [cell["usage"]["cache_hits"] for cell in cells] == [0, 1, 0]


def test_builders_share_a_remote_and_host_code_hits_across_pythons_flags(build, tmp_path):
    for builder, flag in (("one", "-fwrapv"), ("two", "-fno-strict-overflow")):
        write_settings(compiler_cache={"dir": builder, "remote": f"file:{tmp_path}/remote", "in_store": False})
        write_recipe(script=f"echo 'int a;' > a.c; gcc {flag} -c a.c; gcc -shared a.o -o out/a.so")
        (cell,) = build()

    assert counts(cell) == (1, 0)


def test_the_cache_can_be_turned_off(build):
    write_settings({"python": sys.executable}, compiler_cache={"enabled": False})
    write_recipe()

    assert counts(build()[0]) == (0, 0)


def test_a_compiler_named_by_its_path_is_cached_too(build, monkeypatch):
    monkeypatch.setenv("CC", f"{shutil.which('gcc')} -DFROM_CC")
    write_settings(compiler_cache={"dir": "ccache"})
    write_recipe(script="echo 'int a = FROM_CC;' > a.c; $CC -c a.c; $CC -shared a.o -o out/a.so")

    assert counts(build()[0]) == (0, 1)


BUILT_IN_BY_PATH = "import sysconfig; sysconfig.get_config_vars().update(CC='/usr/bin/gcc -DOWN', CXX='/usr/bin/g++')\n"


def test_pythons_own_compiler_is_cached_and_no_other_build_system_hears_of_it(build):
    venv.create("venv", symlinks=True)
    next(Path("venv").glob("lib/*/site-packages")).joinpath("compilers.pth").write_text(BUILT_IN_BY_PATH)
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("import os; os.environ['CUSTOMIZED'] = 'yes'")
    toolchain = {"python": str(Path("venv/bin/python").absolute()), "env": {"PYTHONPATH": str(Path("own").absolute())}}
    write_settings(toolchain, compiler_cache={"dir": "ccache"})
    script = """
        test -z "$CC$CXX"; test $CUSTOMIZED = yes; echo 'int a = OWN;' > a.c
        $(python -c "import sysconfig; print(sysconfig.get_config_var('CC'))") -c a.c; gcc -shared a.o -o out/a.so
    """
    write_recipe(script=script)

    assert counts(build()[0]) == (0, 1)


def test_cmake_takes_hips_clang_for_cxx_whatever_is_built_into_python(build, image_with):
    write_settings({"image": image_with({"compilers.pth": BUILT_IN_BY_PATH}), "engine": "podman"})
    lists = CMAKE.replace("CXX HIP", "HIP CXX") + "target_compile_options(demo PRIVATE --offload-arch=gfx950)\n"
    files = {"CMakeLists.txt": lists, "k.hip": f"#include <hip/hip_runtime.h>\n{KERNEL}", "host.cpp": "int a;"}
    script = "cmake -B b -DCMAKE_HIP_ARCHITECTURES=gfx950; make -C b; cp b/*.so out"
    write_recipe(script=script, files=files, needs="rocm")

    assert "The CXX compiler identification is Clang" in Path(build()[0]["log"]).read_text()


def test_a_ccache_that_poses_as_the_compiler_is_passed_over(build, monkeypatch):
    Path("poses").mkdir()
    Path("poses/gcc").symlink_to(Path(sys.executable).with_name("ccache"))
    monkeypatch.setenv("PATH", str(Path("poses").absolute()), prepend=":")
    write_settings(compiler_cache={"dir": "ccache"})
    write_recipe(build={"timeout": "60s"})

    assert counts(build()[0]) == (0, 1)
