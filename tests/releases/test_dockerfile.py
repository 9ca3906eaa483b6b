"""The printed Dockerfile, built by real podman on the real ROCm image. A tiny wheel stands in for torch."""

import json
import re
import shlex
import subprocess
import uuid
from pathlib import Path

import pytest

from shelf_index.channel import Evidence
from tests.helpers.binaries import shared_library
from tests.helpers.stores import CHANNEL, TORCH, UNCHECKED, publish_build
from tests.helpers.wheels import make_wheel
from tests.rig.images import ROCM_PYTHONS

TAG, SERIES = f"{CHANNEL}-v1.0.0", f"{CHANNEL}-v1.0.x"
OWN, OTHER = (f"cp{version.replace('.', '')}" for version in ROCM_PYTHONS)
MODULE = f"kernels/_hip.cpython-{OWN[2:]}-x86_64-linux-gnu.so"
AWKWARD = 'a "b" $HOME \\ `c` #d'

SOURCE = """
#include <Python.h>
#include <hip/hip_runtime.h>
__global__ void fill(float* out) { out[threadIdx.x] = 1; }
static PyObject* version(PyObject*, PyObject*) {
    int found = 0;
    (void)hipRuntimeGetVersion(&found);
    return PyLong_FromLong(found);
}
static PyMethodDef methods[] = {{"version", version, METH_NOARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_hip", nullptr, -1, methods};
PyMODINIT_FUNC PyInit__hip() { return PyModule_Create(&module); }
"""
SMOKE = """
def load():
    from kernels import _hip
    print("loaded on HIP", _hip.version())
"""


@pytest.fixture
def build(podman, rocm_image):
    """Builds the lines on an image that has torch and an earlier copy of the same version, and gives the output."""

    def run(lines, *options, torch=TORCH, succeeds=True):
        context, name = Path(uuid.uuid4().hex), f"localhost/shelf-test-{uuid.uuid4().hex}"
        wheels = [make_wheel(context, "torch", torch), make_wheel(context, "kernels", files={"kernels/old.py": ""})]
        unpack = " && ".join(
            f"python3 -m zipfile -e /base/{wheel.name} /opt/venv/lib/python3.*/site-packages" for wheel in wheels
        )
        (context / "Dockerfile").write_text(f"FROM {rocm_image}\nRUN --mount=type=bind,target=/base {unpack}\n{lines}")
        command = [podman, "build", "--pull=never", "--network=host", "--layers=false", "-t", name, *options, context]
        done = subprocess.run(command, capture_output=True, text=True)
        subprocess.run([podman, "rmi", name], capture_output=True)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return (done.stdout + done.stderr).splitlines()

    return run


def store_options(lines):
    """What the Dockerfile's comment says to build with."""
    return shlex.split(lines.partition("# Build with: ")[2].splitlines()[0])


def test_the_lines_install_from_the_bucket_and_load_the_extension(shelf, bucket, podman, rocm_image, build, tmp_path):
    Path("hip.hip").write_text(SOURCE)
    compile_it = ["hipcc", "--offload-arch=gfx950", "-shared", "-fPIC", f"-I/usr/include/python{ROCM_PYTHONS[0]}"]
    container = [podman, "run", "--rm", "--network=none", f"--volume={tmp_path}:/work", "--workdir=/work", rocm_image]
    subprocess.run([*container, *compile_it, "hip.hip", "-o", "hip.so"], check=True)
    files = {"kernels/__init__.py": "", MODULE: Path("hip.so"), "kernels-1.0.dist-info/shelf-smoke.py": SMOKE}
    wheel = publish_build(bucket, "kernels", python=OWN, files=files, torch=TORCH, runtime_env={"MODE": AWKWARD})
    assert wheel.targets == ("gfx950",)
    publish_build(bucket, "only_other", python=OTHER)
    shelf("release", "create", UNCHECKED, TAG)
    Path("netrc").write_text("machine 127.0.0.2 login __token__ password unused\n")

    lines = shelf("release", "dockerfile", SERIES, "--secret").out
    assert SERIES not in lines
    after = (
        "RUN printenv MODE && ! python3 -c 'import kernels.old' && test ! -s /run/secrets/netrc && pip freeze --local"
    )
    output = build(lines + after, "--secret=id=netrc,src=netrc")
    assert any(line.startswith("loaded on HIP") for line in output)
    assert AWKWARD in output
    assert f"torch=={TORCH}" in output


def test_the_lines_install_from_a_folder_and_the_check_can_fail(shelf, folder, build):
    broken = shared_library("int gone(void); int call(void) { return gone(); }")
    publish_build(folder, "kernels", python=OWN, files={MODULE: broken}, torch=TORCH)
    shelf("release", "create", UNCHECKED, TAG)
    lines = shelf("release", "dockerfile", TAG).out
    output = build(lines, *store_options(lines), succeeds=False)
    assert any(line.endswith("undefined symbol: gone") for line in output)
    output = build(lines, *store_options(lines), torch="2.12.0", succeeds=False)
    assert f"torch is 2.12.0 here, but the release needs one of ['{TORCH}']" in output


def test_only_a_wheel_that_its_toolchain_could_not_load_may_fail_to(shelf, folder):
    publish_build(folder, "loads", evidence=[Evidence("load", "passed")])
    publish_build(folder, "cannot", evidence=[Evidence("load", "not run")])
    publish_build(folder, "driver", evidence=[Evidence("load", "not run", detail="it needs the GPU's driver")])
    shelf("publish", make_wheel(".", "uploaded"), "-c", CHANNEL)
    shelf("release", "create", UNCHECKED, TAG)
    lines = shelf("release", "dockerfile", TAG, "--json").json["dockerfile"]
    described = [json.loads(wheel) for wheel in re.findall(r'\{"name": .*?\}', lines)]
    assert {wheel["name"]: wheel["lenient"] for wheel in described} == {
        "loads": False,
        "cannot": True,
        "driver": False,
        "uploaded": False,
    }
