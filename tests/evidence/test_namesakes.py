"""A load proves the wheel, and not what stands before it in the image. Programs are judged as libraries are."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from shelf.toolchains.base import SCRIPTS
from tests.helpers.binaries import program, shared_library
from tests.helpers.stand_ins import distribution, host_toolchain, library, write_files
from tests.helpers.wheels import make_wheel, read_zip
from tests.rig.cache import run

pytestmark = pytest.mark.usefixtures("build_host")

CHANNEL = "lab-gfx950"
BROKEN = {"demo/__init__.py": "raise RuntimeError('the wheel is broken')"}
FINDER = """
import sys
from importlib.machinery import PathFinder

class Finder:
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [{folder!r}]) if name == "demo" else None

sys.meta_path.insert(0, Finder)
"""


@pytest.fixture
def findings(shelf):
    def check(files, *flags, code=1):
        shelf("publish", make_wheel("dist", files=files), "--channel", CHANNEL, *flags)
        return [
            (item["code"], item["message"]) for item in shelf("check", CHANNEL, "--json", code=code).json["findings"]
        ]

    return check


@pytest.mark.parametrize("way", ["PYTHONPATH", "pth", "finder"])
def test_a_checkout_before_the_wheel_is_named(findings, tmp_path, way):
    checkout = str(tmp_path / "checkout")
    write_files(checkout, {"demo/__init__.py": "", **distribution("demo", "0.1")})
    files = {
        "pth": {"first.pth": f"import sys; sys.path.insert(0, {checkout!r})"},
        "finder": {"editable.pth": "import editable_finder", "editable_finder.py": FINDER.format(folder=checkout)},
    }
    host_toolchain(files.get(way), env=f'PYTHONPATH = "{checkout}"' if way == "PYTHONPATH" else "")
    message = f"the module demo comes from {checkout}/demo/__init__.py, and not from the wheel"
    assert findings(BROKEN) == [("namesake", message)]


def test_a_library_before_the_wheels_own_is_named(findings, tmp_path):
    write_files("libs", {"libcore.so.1": library(defines=["work", "older"], soname="libcore.so.1")})
    host_toolchain(env=f'LD_LIBRARY_PATH = "{tmp_path}/libs"')
    core = library(defines=["work"], soname="libcore.so.1")
    files = {"demo/a.so": library(calls=["work"], needed=[core], rpath="$ORIGIN"), "demo/libcore.so.1": core}
    message = f"the library libcore.so.1 comes from {tmp_path}/libs/libcore.so.1, and not from the wheel"
    assert findings(files) == [("namesake", message)]


def test_what_only_looks_like_a_namesake_is_sound(findings, tmp_path):
    extends = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"
    write_files("other", {"shared/__init__.py": f"{extends}  # theirs"})
    opens = "import ctypes; ctypes.CDLL(__path__[0] + '/libops.so')"
    resident = {"resident/__init__.py": opens, "resident/libops.so": library(defines=["theirs"])}
    host_toolchain(resident, env=f'PYTHONPATH = "{tmp_path}/other"')
    files = {
        "demo/__init__.py": "import json, resident, shared.ours, sys; sys.modules['demo.compat'] = json",
        "demo/compat.py": "",
        "demo/libops.so": library(defines=["ours"]),
        "shared/__init__.py": extends,
        "shared/ours.py": "",
        "argparse.py": "",
    }
    assert findings(files, code=0) == []


def test_a_program_is_linked_in_the_image_and_never_started(findings):
    host_toolchain()
    core = shared_library(soname="libcore.so")
    assert findings({"demo/tool": program(needed=[core], rpath="$ORIGIN"), "demo/libcore.so": core}, code=0) == []


def test_a_program_does_not_get_the_libraries_that_python_has_loaded(findings, shelf):
    hub = shared_library(soname="libhub.so")
    opens = "import ctypes; ctypes.CDLL(__path__[0] + '/libhub.so')"
    host_toolchain({"hub/__init__.py": opens, "hub/libhub.so": hub})
    files = {"demo/__init__.py": "import hub", "demo-1.0.data/scripts/tool": program(needed=[hub])}
    message = "OSError: tool does not start: libhub.so: cannot open shared object file"
    assert findings(files, "--exclude", "libhub.so") == [("load", message)]
    shelf("check", CHANNEL, "--unused", "*/tool")


def test_a_pip_check_that_crashes_proves_nothing(shelf):
    host_toolchain({"crash.pth": "import os, sys; sys.argv[-1] == 'check' and os._exit(1)"})
    shelf("publish", make_wheel("dist"), "--channel", CHANNEL)
    said = shelf("release", "create", f"{CHANNEL}-v1.0", code=1).err
    assert "`pip check` crashed" in said and "--unchecked REASON" in said


def in_a_dockerfile(wheels, lenient=(), cwd="."):
    """Runs the script as the printed lines do, on wheels that are unpacked into a folder."""
    for name, files in wheels.items():
        members = read_zip(make_wheel("dist", name, files=files))
        write_files("site", {path: data.decode() for path, data in members.items()})
    described = [{"name": name, "version": "1.0", "unused": [], "lenient": name in lenient} for name in wheels]
    spec = {"wheels": described, "pip": None, "driver": [], "gpu_tests": [], "minutes": 1}
    write_files("work", {"set.json": json.dumps(spec)})
    command = [sys.executable, SCRIPTS.path / "check.py", Path("work/set.json").absolute()]
    env = os.environ | {"PYTHONPATH": str(Path("site").absolute())}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout


def test_a_checkout_in_the_working_folder_fails_a_dockerfile(tmp_path):
    write_files("app", {"demo/__init__.py": ""})
    status, said = in_a_dockerfile({"demo": None}, lenient=["demo"], cwd="app")
    assert status == 1 and f"comes from {tmp_path}/app/demo/__init__.py" in said


def test_a_lenient_wheel_does_not_excuse_the_others():
    claim = "import sys; assert not hasattr(sys, 'taken'); sys.taken = True"
    status, said = in_a_dockerfile({"one": {"one.py": claim}, "two": {"two.py": claim}, "demo": BROKEN}, ["demo"])
    assert status == 1 and "warning: demo" in said and "error: the wheels load alone, but not together" in said


def test_a_checkout_in_an_images_workdir_is_named(shelf, podman, image_with):
    image = image_with({"app/demo/__init__.py": ""})
    workdir = run(podman, "run", "--rm", "--network=none", image, "sh", "-c", "echo /opt/venv/lib/*/site-packages/app")
    Path("Containerfile").write_text(f"FROM {image}\nWORKDIR {workdir.strip()}\n")
    Path("empty").mkdir()
    run(podman, "build", "--pull=never", "--layers=false", "--file=Containerfile", "--tag", f"{image}-app", "empty")
    try:
        shelf("publish", make_wheel("dist"), "--channel", CHANNEL)
        assert "site-packages/app/demo/__init__.py" in shelf("check", CHANNEL, "--image", f"{image}-app", code=1).out
    finally:
        run(podman, "rmi", "--no-prune", f"{image}-app")
