"""The printed Dockerfile, built by real podman and Docker on the real ROCm image. A tiny wheel stands in for torch."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from shelf_index.channel import Evidence
from tests.helpers.binaries import shared_library
from tests.helpers.servers import serving
from tests.helpers.stores import BIN, CHANNEL, TORCH, UNCHECKED, overwrite, publish_build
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


def fetched(lines):
    """The sha256 and the key of each file that the lines fetch."""
    return {file: (digest, key) for digest, key, file in re.findall(r"^ +get (\w+) (\S+) (\S+)", lines, re.MULTILINE)}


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
    described = json.loads(folder.read(fetched(lines)["set.json"][1]).data)["wheels"]
    assert {wheel["name"]: wheel["lenient"] for wheel in described} == {
        "loads": False,
        "cannot": True,
        "driver": False,
        "uploaded": False,
    }


@pytest.fixture
def released(shelf, folder):
    publish_build(folder, "kernels", python="py3")
    shelf("release", "create", UNCHECKED, TAG)
    return shelf("release", "dockerfile", TAG).out


def test_the_lines_are_few_and_hold_each_file_to_its_digest(shelf, folder, monkeypatch):
    for number in range(6):
        publish_build(folder, f"wheel{number}", runtime_env={f"MODE{number}": "on"})
    shelf("release", "create", UNCHECKED, TAG)
    for address in ("", "https://wheels.example.com"):
        monkeypatch.setenv("SHELF_PUBLIC_URL", address)
        shelf("fsck", "--fix")
        for options in ([], ["--secret"]):
            lines = shelf("release", "dockerfile", TAG, *options).out
            assert len(lines.splitlines()) <= 15 and lines.count('="on"') == 6
            assert list(fetched(lines)) == ["requirements.txt", "check.py", "set.json"]
            for digest, key in fetched(lines).values():
                assert hashlib.sha256(folder.read(key).data).hexdigest() == digest


def test_no_digest_is_taken_from_the_stores_copies(shelf, folder, released):
    files = fetched(released)
    for name in ("check.py", "set.json"):
        overwrite(folder, files[name][1], b"pass")
        again = shelf("release", "dockerfile", TAG)
        assert again.out == released and "fsck --fix" in again.err
        assert "damaged check" in shelf("fsck", code=1).out
        shelf("fsck", "--fix")
        assert "fsck --fix" not in shelf("release", "dockerfile", TAG).err
    lock = files["requirements.txt"][1]
    overwrite(folder, lock, folder.read(lock).data + b"--extra-index-url https://other.example.com\n")
    assert "not what the release's record gives" in shelf("release", "dockerfile", TAG, code=4).err


def test_upkeep_knows_the_check(shelf, folder, released):
    keys = [fetched(released)[name][1] for name in ("check.py", "set.json")]
    for key in keys:
        folder.delete(key)
    assert "lacks the check" in shelf("release", "dockerfile", TAG).err
    assert "fsck --fix" in shelf("fsck").err
    shelf("fsck", "--fix")
    older = f"{CHANNEL}/checks/{hashlib.sha256(b'older').hexdigest()}.py"
    folder.write(older, b"older")
    shelf("gc", "--delete", "--min-age", "0s")
    shelf("sync", folder.location, "mirror", TAG)
    for key in (*keys, older):
        assert Path("mirror", key).read_bytes() == folder.read(key).data
    overwrite(folder, older, b"changed")
    assert "sync --verify" in shelf("fsck", "--fix", code=1).err
    shelf("sync", "mirror", folder.location, "--verify")
    shelf("fsck")


def test_write_replaces_only_the_marked_lines(shelf, folder, released):
    before, after = b"\xef\xbb\xbfFROM base\r\n# caf\xe9\r\n  #Shelf: BEGIN \r\n", b"# shelf: end\r\nCMD train"
    Path("real").write_bytes(before + b"RUN old\r\n" + after)
    Path("real").chmod(0o640)
    Path("Dockerfile").symlink_to("real")
    assert "now installs" in shelf("release", "dockerfile", SERIES, "--write", "Dockerfile").out
    between = "".join(f"{line}\r\n" for line in released.splitlines()[1:-1])
    assert Path("real").read_bytes() == before + between.encode() + after
    assert Path("real").stat().st_mode & 0o777 == 0o640
    assert not shelf("release", "dockerfile", TAG, "--write", "Dockerfile", "--json").json["changed"]

    Path("appended").write_text(f"FROM base\n{released}")
    publish_build(folder, "kernels", "2", python="py3")
    shelf("release", "create", UNCHECKED, f"{TAG}-r2")
    shelf("release", "dockerfile", SERIES, "--write", "appended")
    assert len(set(released.splitlines()) - set(Path("appended").read_text().splitlines())) == 3


def test_write_guesses_no_place(shelf, released):
    faults = {
        "no marker comments": b"FROM base\n",
        "has begin in line 1": b"# shelf: begin\nRUN mine\n",
        "has end in line 1, begin in line 2": b"# shelf: end\n# shelf: begin\n",
        "one pair": released.encode() * 2,
        "UTF-16": released.encode("utf-16"),
        "escape": b"# escape=`\n" + released.encode(),
    }
    for message, content in faults.items():
        Path("Dockerfile").write_bytes(content)
        assert message in shelf("release", "dockerfile", TAG, "--write", "Dockerfile", code=2).err
        assert Path("Dockerfile").read_bytes() == content
    assert "not a file" in shelf("release", "dockerfile", TAG, "--write", "absent", code=2).err


def test_a_changed_file_fails_the_build(folder, released, build):
    for name, (_, key) in fetched(released).items():
        sound = folder.read(key).data
        overwrite(folder, key, sound + b"\n")
        assert f"{name}: FAILED" in build(released, *store_options(released), succeeds=False)
        overwrite(folder, key, sound)


def test_an_image_with_uv_and_no_pip(shelf, folder, build):
    Path("tools").mkdir()
    shutil.copy(BIN / "uv", "tools")
    publish_build(folder, "kernels", python="py3", requires=["absent>=1"])
    shelf("release", "create", UNCHECKED, "--no-deps", TAG)
    lines = shelf("release", "dockerfile", TAG).out
    only_uv = (
        f"ENV PATH=/bare/bin:/tools:/usr/bin\nRUN uv venv --python python{ROCM_PYTHONS[0]} /bare && ! python3 -m pip\n"
    )
    output = build(only_uv + lines, *store_options(lines), f"--volume={Path.cwd()}/tools:/tools")
    assert "Loading kernels" in output
    assert "warning: The package `kernels` requires `absent>=1`, but it's not installed" in output


def test_docker_builds_from_a_private_index(shelf, folder, docker, rocm_image, monkeypatch):
    publish_build(folder, "kernels", "1+lab", python="py3", runtime_env={"MODE": AWKWARD})
    Path("a tool's $1.txt").write_text("the asset\n")
    shelf("release", "create", UNCHECKED, TAG, "--asset", "a tool's $1.txt")
    Path("netrc").write_text(f"machine 127.0.0.1 login __token__ password {shelf('token', 'create', 'images').out}")
    monkeypatch.setenv("NETRC", "netrc")
    Path("context").mkdir()
    Path("context/Dockerfile").write_bytes(
        f"FROM {docker.load(rocm_image)}\r\n# shelf: begin\r\n# shelf: end\r\n".encode()
    )
    env = os.environ | docker.env | {"DOCKER_BUILDKIT": "1"}
    with serving() as server:
        shelf("release", "dockerfile", TAG, "--secret", "--write", "context/Dockerfile", "--store", server.url)
        options = ["--network=host", "--secret=id=netrc,src=netrc", "--tag=shelf-test"]
        done = subprocess.run(["docker", "build", *options, "context"], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    look = "printenv MODE && cat /opt/shelf/assets/* && python3 -c 'import kernels' && ls /tmp"
    run = ["docker", "run", "--rm", "--network=none", "shelf-test", "sh", "-c", look]
    assert subprocess.check_output(run, env=env, text=True) == f"{AWKWARD}\nthe asset\n"
