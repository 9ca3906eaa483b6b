"""The same inputs give the same payload: from any folder, by any user, at any time, with any cache."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from shelf.inside import launch
from tests.helpers.projects import HOST, member, payload, wheel_of, write_recipe, write_settings

C = {"a.c": "const char *made = __DATE__ __TIME__ __FILE__;\n", "b.cpp": "namespace { int b; } int *at = &b;\n"}
HOST_CODE = "for c in $PWD/*.c*; do gcc -g -fPIC -c $c -o $c.o; done; gcc -shared *.o -o out/demo.so; cp a.c out"
# With no external symbol, nvcc names a unit after its process.
KERNEL = "namespace { __global__ void k(float* x) { x[0] *= NUMBER; } }\nstatic void* p = (p = (void*)k);\n"
KERNELS = {f"k{number}.cu": KERNEL.replace("NUMBER", str(number + 2)) for number in range(4)}


@pytest.fixture
def payloads(build, monkeypatch, tmp_path):
    """Of a surveyed build and a serial one, in different folders with nothing in common; and then of a warm one."""

    def run(toolchain, script, files, *flags, between=lambda: None, **recipe):
        found = []
        for folder, jobs, umask, zone in (("one", 2, 0o022, "UTC"), ("a much longer/two", 1, 0o077, "Asia/Tokyo")):
            (tmp_path / folder).mkdir(parents=True)
            monkeypatch.setenv("TZ", zone)
            old = os.umask(umask)
            try:
                with chdir(tmp_path / folder):
                    write_settings(toolchain, work_dir="work", compiler_cache={"dir": "ccache"})
                    write_recipe(script=script, files=files, **{"build": {"memory_per_job": "10MB"}, **recipe})
                    found.append(payload(wheel_of(*build("demo", *flags, "--jobs", jobs))))
            finally:
                os.umask(old)
            between()
        with chdir(tmp_path / "one"):
            (warm,) = build("demo", *flags, "--env", "AGAIN=1", "--store", "empty")
            assert warm["usage"]["cache_misses"] == 0
            return [*found, payload(wheel_of(warm))]

    return run


def test_c_and_cxx(payloads):
    one, two, warm = payloads(HOST, HOST_CODE, C)
    assert one == two == warm and b"/shelf/work/source" in one["demo.so"][0]


@pytest.mark.parametrize("flags", ["", "-g -lineinfo -rdc=true"])
def test_cuda(payloads, nvcc, monkeypatch, flags):
    monkeypatch.setenv("CUDA_HOME", str(Path(nvcc).resolve().parents[1]))
    nvcc = f"nvcc -arch=sm_90 {flags} -Xcompiler=-fPIC"
    script = f"for k in *.cu; do {nvcc} -c $k -o $k.o; done; {nvcc} -shared *.o -o out/demo.so"
    one, two, warm = payloads(HOST, script, KERNELS, "--arch", "sm90", needs="cuda")
    assert one == two == warm


def test_hip(payloads, rocm_image):
    files = {name: f"#include <hip/hip_runtime.h>\n{text}" for name, text in KERNELS.items()}
    hipcc = "hipcc --offload-arch=gfx950 -Xarch_host -g -fPIC"
    script = f"for k in *.cu; do {hipcc} -c $k -o $k.o; done; {hipcc} -shared *.o -o out/demo.so"
    one, two, warm = payloads({"image": rocm_image, "engine": "podman"}, script, files, needs="rocm")
    assert one == two == warm


def test_hip_units_that_share_a_source_and_an_object_still_link(build, rocm_image):
    write_settings({"image": rocm_image, "engine": "podman"})
    kernel = "#include <hip/hip_runtime.h>\n__global__ void NAME(float* x) { x[0] *= 2; }\n"
    script = "for n in a b; do hipcc --offload-arch=gfx950 -fPIC -DNAME=$n -c k.hip -o k.out; mv k.out $n.o; done\n"
    write_recipe(script=script + "gcc -shared *.o -lamdhip64 -o out/demo.so", files={"k.hip": kernel}, needs="rocm")
    assert build()[0]["load"] == "passed"


def test_rust_with_a_crate_from_each_users_cargo_home(payloads, cargo, monkeypatch, tmp_path):
    crate = {"Cargo.toml": '[package]\nname = "part"\nversion = "1.0.0"\n[lib]\npath = "lib.rs"\n'}
    crate["lib.rs"] = "pub fn half(n: i32) -> i32 { assert!(n % 2 == 0); n / 2 }\n"
    homes = iter([tmp_path / "first", tmp_path / "another user"])

    def next_user():
        if home := next(homes, None):
            (home / "part").mkdir(parents=True)
            for name, text in crate.items():
                (home / "part" / name).write_text(text)
            monkeypatch.setenv("CARGO_HOME", str(home))

    next_user()
    monkeypatch.setenv("PATH", str(cargo.parent), prepend=os.pathsep)
    manifest = '[package]\nname = "demo"\nversion = "1.0.0"\n[lib]\npath = "lib.rs"\ncrate-type = ["cdylib"]\n'
    files = {"Cargo.toml": manifest, "lib.rs": '#[no_mangle] pub extern "C" fn half(n: i32) -> i32 { part::half(n) }'}
    script = "echo \"[dependencies]\npart.path = '$CARGO_HOME/part'\" >> Cargo.toml\n"
    script += "cargo build --offline --release; cp target/release/libdemo.so out/demo.so"
    one, two, warm = payloads(HOST, script, files, between=next_user)
    assert one == two == warm and b"/shelf/cargo/part/lib.rs" in one["demo.so"][0]


def test_a_host_without_mount_namespaces_keeps_its_wheel_and_says_so(build, monkeypatch):
    monkeypatch.setattr("shelf.toolchains.host._allows_mounts", lambda: False)
    write_settings(HOST, work_dir="work")
    write_recipe(script=f"{HOST_CODE}; pwd > out/folder", files=C)
    (first,) = build()
    assert not json.loads(member(wheel_of(first), "shelf-build.json"))["fixed_path"]
    assert build("demo", "--rebuild")[0]["wheel"] == first["wheel"]

    write_settings(HOST, work_dir="elsewhere")
    (moved,) = build()
    before, after = payload(wheel_of(first)), payload(wheel_of(moved))
    assert moved["usage"]["cache_misses"] == 0
    assert before["demo.so"] == after["demo.so"] and before["folder"] != after["folder"]


@pytest.mark.rig
def test_a_user_with_no_privilege_gets_the_fixed_path():
    """The launcher runs as nobody, from a place that every user can read."""
    folder = Path(subprocess.check_output(["mktemp", "-d", "-p", "/tmp"], text=True).strip())
    try:
        folder.chmod(0o777)
        (folder / "root").mkdir()
        shutil.copy(launch.__file__, folder)
        spec = {"argv": ["sh", "-c", "pwd > seen; id -u >> seen"], "cwd": "/shelf/work", "root": f"{folder}/root"}
        spec |= {"mounts": {"work": str(folder)}, "leave_network": True, "secret_names": "^$", "umask": 0o022}
        spec |= {"env": {}, "unset": [], "if_set": {}, "prepend": {}, "prepare": [], "owner": None}
        user = 65534 if os.geteuid() == 0 else None
        argv = ["/usr/bin/python3" if user else sys.executable, folder / "launch.py", json.dumps(spec)]
        subprocess.run(argv, user=user, group=user, cwd="/", check=True)
        assert (folder / "seen").read_text().split() == ["/shelf/work", str(user or os.geteuid())]
    finally:
        shutil.rmtree(folder)
