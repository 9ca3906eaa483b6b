"""The whole path on this machine's GPU, with the torch of the `python3` on PATH. Run by `make test-gpu`.

Without a network, name a cache that `shelf fetch` filled in SHELF_RIG_SOURCES.
"""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import tomli_w

from shelf.config.settings import shipped_recipes
from shelf.gpu import detect_gpus
from tests.helpers.projects import EXAMPLES

pytestmark = pytest.mark.gpu
HERE = Path(__file__).parent
EXAMPLE = EXAMPLES / "torch_example"
FILLED_CACHE = os.environ.get("SHELF_RIG_SOURCES")
OFFLINE = ["--offline"] if FILLED_CACHE else []
MACHINE = ("gpu", "memory", "toolchain", "runtime", "torch", "duplicates", "gpu access")
USE = """
import torch, torch_example, torch_memory_saver
ones = torch.ones(3, device="cuda")
print(torch.__version__, torch_example.scale_add(2, ones, ones).tolist())
"""


@pytest.fixture
def arch():
    gpus = detect_gpus()
    assert gpus, "no GPU is visible; `shelf doctor` may say why"
    return gpus[0].arch


@pytest.fixture(autouse=True)
def project(isolated, shared_cache):
    shutil.copy(HERE / "shelf.toml", ".")
    if FILLED_CACHE:
        shutil.copytree(FILLED_CACHE, shared_cache, dirs_exist_ok=True)


@pytest.fixture
def build(shelf):
    return lambda *arguments: shelf("build", *arguments, "--json", *OFFLINE).json["cells"]


@pytest.fixture
def ship(shelf, arch, report):
    """Ships with no waiver. The report gets each wheel's results, or what went wrong."""

    def run(*recipes):
        with Path("shelf.toml").open("a") as settings:
            settings.write(
                tomli_w.dumps({"toolchain": {"host": {"archs": [arch], "recipes": list(map(str, recipes))}}})
            )
        try:
            shelf("ship", "v1.0.0", *OFFLINE)
        except AssertionError as failure:
            report("", *str(failure).splitlines()[-40:])
            raise
        files = shelf("release", "show", f"host-{arch}-v1.0.0", "--json").json["files"]
        built = [file for file in files if file["kind"] == "wheel"]
        for file in built:
            report("", file["filename"])
            report(*(f"  {item['kind']} {item['status']}  {item['detail']}".rstrip() for item in file["evidence"]))
        return built

    return run


def python(*arguments, executable="python3"):
    return subprocess.run([executable, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def test_the_machine_is_fit(shelf, arch, report):
    report(shelf("--version").out.strip())
    checks = shelf("doctor", "--arch", arch, "--toolchain", "host", "--json").json["checks"]
    report(*(f"{check['part']}: {check['message']}" for check in checks if check["part"] in MACHINE))
    assert {check["part"] for check in checks if check["status"] == "ok"} >= {"gpu", "torch"}


def test_a_set_ships_with_no_waiver_and_installs_beside_torch(shelf, ship, arch, report):
    for_rocm = [EXAMPLES / "hip_example"] if arch.startswith("gfx") else []
    wheels = ship("torch_memory_saver", EXAMPLE, *for_rocm)
    assert [wheel["gpu_test"] for wheel in wheels] == ["passed"] * (2 + len(for_rocm))
    tag = f"host-{arch}-v1.0.0"
    tested = shelf("test", tag)
    logs = [log.read_text() for log in Path(".shelf/store").glob("*/blobs/*/torch_memory_saver*.log")]
    freed = sorted({line for line in "\n".join([tested.err, *logs]).splitlines() if "pause() freed" in line})
    assert freed
    shelf("check", tag, "--toolchain", "host")

    torch, folder = python("-c", "import torch; print(torch.__version__, torch.__path__[0])").split(maxsplit=1)
    python("-m", "venv", "--without-pip", "venv")
    (next(Path("venv/lib").glob("*/site-packages")) / "torch.pth").write_text(str(Path(folder).parent))
    url = shelf("url", tag).out.strip()
    pip = "-m", "pip", "--isolated", "--python", "venv/bin/python"
    python(*pip, "install", "--index-url", url, "torch-example", "torch-memory-saver")

    assert python("-c", USE, executable="venv/bin/python") == f"{torch} [3.0, 3.0, 3.0]"
    report("", *freed, f"installed {tag} beside torch {torch}")


def test_a_wheel_for_another_gpu_is_not_tested_and_needs_a_waiver(shelf, build, arch):
    other = {"sm100": "sm90", "gfx950": "gfx942"}.get(arch) or ("sm100" if arch.startswith("sm") else "gfx950")
    (cell,) = build(EXAMPLE, "--arch", other)

    assert (cell["load"], cell["gpu_test"]) == ("passed", "not run")
    (result,) = shelf("test", f"host-{other}", "--json", code=1).json["results"]
    assert result["status"] == "not run" and arch in result["detail"]
    assert "--allow-untested" in shelf("release", "create", f"host-{other}-v1.0.0", code=1).err
    shelf("release", "create", f"host-{other}-v1.0.0", "--allow-untested", "no such GPU here")


def test_causal_conv1d_passes_upstreams_kernel_tests_and_repeats(ship, build, arch, report, monkeypatch):
    recipe = shutil.copytree(shipped_recipes() / "causal_conv1d", "recipes/causal_conv1d")
    shutil.copy(HERE / "causal_conv1d_forward.py", Path(recipe, "smoke.py"))

    (wheel,) = ship("causal_conv1d")
    assert (wheel["gpu_test"], wheel["suite"]) == ("passed", "passed")

    monkeypatch.setenv("SHELF_WORK_DIR", str(Path("another folder").absolute()))
    (again,) = build("causal_conv1d", "--arch", arch, "--rebuild")
    assert (again["status"], again["wheel"], again["usage"]["cache_hits"]) == ("reused", wheel["filename"], 0)
    report(f"  built again in another folder, with {again['usage']['cache_misses']} compiles: the same payload")
