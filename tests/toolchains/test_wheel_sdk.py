"""A toolchain whose ROCm is a set of wheels, as ROCm 10 is, with the real compiler behind its launchers."""

from pathlib import Path

from tests.helpers.dockerfiles import output_of_building
from tests.helpers.projects import EXAMPLES, write_recipe, write_settings

FILES = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.21)\nproject(demo HIP)\nadd_library(demo SHARED b.hip a.o)\n",
    "a.hip": "#include <hip/hip_runtime.h>\n__global__ void by_hipcc(float* x) { x[0] = sqrtf(x[0]); }\n",
    "b.hip": "#include <hip/hip_runtime.h>\n__global__ void by_cmake(float* x) { x[0] = sqrtf(x[0]); }\n",
}
COMPILE = """
hipcc --offload-arch=gfx950 -fPIC -c a.hip -o a.o
cmake -B b -DCMAKE_HIP_ARCHITECTURES=gfx950; make -C b; mkdir out/demo; cp b/libdemo.so out/demo
echo 'import ctypes; ctypes.CDLL(__path__[0] + "/libdemo.so")' > out/demo/__init__.py
"""


def test_a_set_is_built_and_shipped(shelf, bucket, rocm_sdk_image):
    """Each fresh container has the devel tree to unpack."""
    Path("recipes").mkdir()
    Path("recipes/hip_example").symlink_to(EXAMPLES / "hip_example")
    needs = {"programs": ["hipcc"], "headers": ["hip/hip_runtime.h"], "libraries": ["amdhip64"]}
    needs["versions"] = {"rocm": ">=10"}
    write_recipe("demo", COMPILE, FILES, needs="rocm", build=needs, expect={"kernels": ["by_hipcc", "by_cmake"]})
    toolchain = {"image": rocm_sdk_image, "engine": "podman", "archs": ["gfx950"], "recipes": ["demo", "hip_example"]}
    write_settings(toolchain, compiler_cache={"dir": "ccache"})

    checks = {check["part"]: check for check in shelf("doctor", "--json").json["checks"]}
    assert "ROCm 10.0.0" in checks["runtime"]["message"]
    assert "_rocm_sdk_devel" in checks["runtime"]["message"]

    shelf("ship", "v1.0.0", "--allow-untested", "there is no GPU")
    lines = shelf("release", "dockerfile", "here-gfx950-v1.0.0").out
    use = "RUN python -c 'import demo, hip_example; print(\"GPUs:\", hip_example.device_count())'"
    assert "GPUs: 0" in output_of_building(f"FROM {rocm_sdk_image}\n{lines}{use}\n")

    (again,) = shelf("build", "demo", "--arch", "gfx950", "--env", "AGAIN=1", "--json").json["cells"]
    assert again["usage"]["cache_misses"] == 0
    assert again["usage"]["cache_hits"] >= 2
    (binary,) = shelf("inspect", again["path"], "--json").json["binaries"]
    assert (binary["targets"], binary["rpaths"]) == (["gfx950"], [])
    assert "libamdhip64.so.7" in binary["needed"]
