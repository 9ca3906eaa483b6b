"""Builds in real images, with real hipcc, under podman, Docker, Apptainer and cibuildwheel."""

import hashlib
import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import pytest

from shelf.config.settings import load_settings
from shelf.gpu import Gpu
from shelf.toolchains.base import Command
from shelf.toolchains.engines import OciEngine
from shelf.toolchains.environments import Environments
from tests.helpers.projects import (
    EXAMPLES,
    member,
    processes_with,
    published,
    start_shelf,
    wait_until,
    write_recipe,
    write_settings,
)
from tests.rig.images import ROCM_PYTHONS

NO_NETWORK = "test $(grep -vc 'lo:\\||' /proc/net/dev) = 0; echo 'int a;' > a.c; gcc -shared a.c -o out/demo.so"


@pytest.fixture
def in_image(rocm_image):
    write_settings({"image": rocm_image, "engine": "podman"})


def targets(shelf, wheel):
    return [target for binary in shelf("inspect", wheel, "--json").json["binaries"] for target in binary["targets"]]


def test_from_recipe_to_pip_install(shelf, build, in_image, rocm_image, monkeypatch):
    arguments = (EXAMPLES / "hip_example", "--arch", "gfx950,gfx942", "--python", ",".join(ROCM_PYTHONS))

    cells = build(*arguments)

    assert [(cell["status"], cell["load"]) for cell in cells] == [("built", "passed")] * 4
    assert [targets(shelf, wheel) for wheel in published()] == [["gfx942"]] * 2 + [["gfx950"]] * 2
    assert sorted(cell["usage"]["cache_hits"] for cell in cells) == [0, 0, 1, 1]
    shelf("release", "create", "here-gfx950-v1.0.0", "--allow-untested", "no GPU")
    script = 'pip install --index-url file:///store/here-gfx950-v1.0.0/simple/ hip-example && python -c "$0"'
    run = ["podman", "run", "--rm", "--network=none", f"--volume={Path('.shelf/store').absolute()}:/store", rocm_image]
    used = subprocess.run(
        [*run, "sh", "-c", script, "import hip_example as e; e.sum_of_squares(3)"], capture_output=True
    )
    assert b"RuntimeError: hipErrorNoDevice" in used.stderr

    monkeypatch.setattr(OciEngine, "start", lambda *_: pytest.fail("an unchanged matrix started a container"))
    assert {cell["status"] for cell in build(*arguments)} == {"reused"}


def test_a_new_image_costs_a_load_check_and_no_compile(shelf, build, in_image, rocm_image):
    write_recipe(script=NO_NETWORK)
    build()
    Path("Containerfile").write_text(f"FROM {rocm_image}\nENV UNIQUE={uuid.uuid4().hex}\n")
    newer = subprocess.check_output(["podman", "build", "--quiet", "--pull=never", "."], text=True).split()[-1]
    write_settings({"image": newer, "engine": "podman"})
    try:
        (cell,) = build()
    finally:
        subprocess.run(["podman", "rmi", newer], capture_output=True)

    assert cell["status"] == "reused"
    assert shelf("list", "here-gfx950", "--json").out.count('"kind": "load"') == 2


def test_an_image_that_cannot_be_pulled_is_a_network_failure(shelf, podman):
    write_settings({"image": "127.0.0.1:9/nonesuch", "engine": "podman"})
    write_recipe()

    assert "cannot get 127.0.0.1:9/nonesuch" in shelf("plan", "demo", "--arch", "gfx950", code=4).err


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_containers_end_with_shelf(in_image, how):
    word = uuid.uuid4().hex
    write_recipe(script=f"sh -c 'sleep 600; : {word}'")
    process = start_shelf("build", "demo", "--arch", "gfx950")
    (pid,) = wait_until(lambda: processes_with(word))
    container = Path(f"/proc/{pid}/root/etc/hostname").read_text().strip()

    process.send_signal(how)

    process.communicate()
    wait_until(lambda: subprocess.run(["podman", "container", "exists", container]).returncode)
    assert not processes_with(word)


def test_a_full_disk_is_named_and_the_kept_tree_opens_in_the_image(build, rocm_image):
    write_settings({"image": rocm_image, "engine": "podman", "engine_args": ["--tmpfs=/small:size=64k"]})
    write_recipe(script="echo 'char a[1<<20] = {1};' > a.c; gcc -c a.c -o /small/a.o")

    (cell,) = build(code=1)

    assert cell["failure"]["kind"] == "disk full"
    inside = start_shelf("shell", cell["id"], "--", "sh", "-c", "pwd; ls a.c", stdin=subprocess.DEVNULL)
    assert inside.communicate()[0] == "/shelf/work/source\na.c\n"


def test_gpu_devices_are_passed_only_when_asked_for(in_image):
    builder = Environments(load_settings(), print).open("here", "gfx950").builder
    gpu = Gpu("gfx950", 0, ("/dev/kfd", "/dev/dri/renderD128"))

    assert "/dev/dri/renderD128" in " ".join(builder.options(Command("python3", gpus=[gpu])))
    assert "/dev/" not in " ".join(builder.options(Command("python3")))


def test_docker_leaves_its_output_to_the_calling_user(build, docker, rocm_image, monkeypatch, tmp_path):
    docker.load(rocm_image)
    for name, value in {**docker.env, "SHELF_CACHE_DIR": str(tmp_path / "a, cache: é")}.items():
        monkeypatch.setenv(name, value)
    user = os.geteuid() or 1234
    if os.geteuid() == 0:
        monkeypatch.setattr(OciEngine, "owner", (user, user))
    write_settings({"image": rocm_image, "engine": "docker"})
    write_recipe(script=NO_NETWORK)
    write_recipe("broken", script="touch made; false")

    fine, broken = build("demo", "broken", code=1)

    assert (fine["status"], fine["load"]) == ("built", "passed")
    assert Path(broken["failure"]["tree"], "source/made").stat().st_uid == user


def test_apptainer(build, plan, apptainer, rocm_image, monkeypatch):
    for name, value in apptainer.env.items():
        monkeypatch.setenv(name, value)
    sif = apptainer.sif(rocm_image)
    write_settings({"image": str(sif)})
    write_recipe(script=f'test -n "$APPTAINER_CONTAINER"; head -c 80M /dev/zero > ~/large; {NO_NETWORK}')

    assert [(cell["status"], cell["load"]) for cell in build()] == [("built", "passed")]
    with sif.open("rb") as file:
        assert hashlib.file_digest(file, "sha256").hexdigest() in member(*published(), "shelf-build.json")
    assert plan()[0] == "reuse"


def test_apptainer_finds_the_rustup_that_an_image_keeps_for_root(build, apptainer, rocm_image, monkeypatch):
    """A bound folder stands in for the image's own."""
    for name, value in apptainer.env.items():
        monkeypatch.setenv(name, value)
    Path("rustup/toolchains").mkdir(parents=True)
    bind = f"--bind={Path('rustup').absolute()}:/root/.rustup"
    write_settings({"image": str(apptainer.sif(rocm_image)), "engine_args": [bind]})
    write_recipe(script=f'test -d "$RUSTUP_HOME/toolchains"; {NO_NETWORK}')

    assert build()[0]["status"] == "built"


def test_cibuildwheel_keeps_the_projects_own_settings(shelf, build, rocm_image):
    write_settings({"image": rocm_image, "engine": "podman", "builder": "cibuildwheel"})
    recipe = Path(shutil.copytree(EXAMPLES / "hip_example", "recipes/hip_example"))
    (recipe / "src/pyproject.toml").write_text(
        '[tool.cibuildwheel]\nenvironment = { OWN = "yes" }\n'
        'before-build = "echo $OWN $GPU_ARCH $CIBUILDWHEEL > note.py"\n'
    )
    (recipe / "src/setup.cfg").write_text("[options]\npy_modules = note\n")

    (cell,) = build("hip_example", "--arch", "gfx90a")

    (wheel,) = published()
    assert (cell["load"], targets(shelf, wheel), member(wheel, "note.py")) == ("passed", ["gfx90a"], "yes gfx90a 1\n")
