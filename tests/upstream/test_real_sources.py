"""The shipped recipes through `shelf build`, on upstream's real build code, in the image with a stand-in torch."""

import json
import shutil
from pathlib import Path

import pytest

from shelf.channels.payloads import local_payload
from tests.helpers.projects import start_shelf
from tests.rig.cache import CACHE, run
from tests.rig.images import ROCM_TORCH_IMAGE

pytestmark = pytest.mark.upstream


@pytest.fixture(autouse=True)
def project(rocm_torch_image, monkeypatch, tmp_path):
    shutil.copy(Path(__file__).with_name("shelf.toml"), tmp_path)
    monkeypatch.setenv("SHELF_COMPILER_CACHE_DIR", str(CACHE / "upstream-ccache"))


@pytest.fixture
def built(shelf, tmp_path):
    """Builds a recipe for gfx950. Gives its wheel, and the statuses of its evidence by kind."""

    def build(recipe):
        (cell,) = shelf("build", recipe, "--arch", "gfx950", "--json").json["cells"]
        assert cell["status"] == "built"
        (wheel,) = tmp_path.glob(".shelf/store/rig-gfx950/blobs/*/*.whl")
        (listed,) = shelf("list", "rig-gfx950", "--json").json["files"]
        statuses = {}
        for item in listed["evidence"]:
            statuses.setdefault(item["kind"], set()).add(item["status"])
        return wheel, statuses

    return build


@pytest.mark.parametrize(
    ("recipe", "module", "version"),
    [
        ("causal_conv1d", "causal_conv1d_cuda", "1.7.0+rig.gfx950."),
        ("mamba_ssm", "selective_scan_cuda", "2.3.1+rig.gfx950."),
        # A build tag, and no local version.
        ("flash_attn", "flash_attn_2_cuda", "2.8.3-"),
    ],
    ids=["causal_conv1d", "mamba_ssm", "flash_attn"],
)
def test_the_recipe_gives_gfx950_kernels_that_load(shelf, built, recipe, module, version):
    wheel, statuses = built(recipe)
    report = shelf("inspect", wheel, "--json").json
    (binary,) = report["binaries"]

    assert wheel.name.startswith(f"{recipe}-{version}")
    assert binary["path"].startswith(f"{module}.cpython-")
    assert binary["targets"] == ["gfx950"]
    assert any(requirement.startswith("torch==") for requirement in report["requires"])
    assert statuses.pop("load") == {"passed"}
    assert "passed" not in statuses.get("gpu", ())
    shelf("verify", wheel, "--arch", "gfx950", "--recipe", recipe)
    shelf("verify", wheel, "--arch", "gfx942", "--recipe", recipe, code=1)


def test_torch_memory_saver_loads(built):
    wheel, statuses = built("torch_memory_saver")
    assert "-cp39-abi3-" in wheel.name
    assert statuses["load"] == {"passed"}


def test_causal_conv1d_repeats_from_cold_caches_and_stays_in_a_changed_image(podman, monkeypatch, tmp_path):
    def start(folder):
        for variable in ("SHELF_CACHE_DIR", "SHELF_COMPILER_CACHE_DIR"):
            monkeypatch.setenv(variable, str(folder / variable.lower()))
        return start_shelf("build", "causal_conv1d", "--arch", "gfx950", "--json", cwd=folder)

    def cell_of(process):
        out, err = process.communicate()
        assert process.returncode == 0, err
        return json.loads(out)["cells"][0]

    elsewhere = tmp_path / "another" / "folder"
    elsewhere.mkdir(parents=True)
    shutil.copy("shelf.toml", elsewhere)
    # Side by side, since one file takes most of a build's time.
    first, second = map(cell_of, [start(tmp_path), start(elsewhere)])
    one, other = (local_payload(*folder.glob(".shelf/store/*/blobs/*/*.whl")) for folder in (tmp_path, elsewhere))
    assert first["usage"]["cache_hits"] == second["usage"]["cache_hits"] == 0
    assert one == other

    changed = "localhost/shelf-test-changed"
    Path("Containerfile").write_text(f"FROM {ROCM_TORCH_IMAGE}\nRUN touch /etc/changed\n")
    run(podman, "build", "--pull=never", "--layers=false", "--network=none", "--tag", changed, "-f", "Containerfile")
    try:
        (elsewhere / "shelf.toml").write_text(Path("shelf.toml").read_text().replace(ROCM_TORCH_IMAGE, changed))
        third = cell_of(start(elsewhere))
    finally:
        run(podman, "rmi", "--no-prune", changed)
    assert (third["status"], third["wheel"], third["usage"]["cache_misses"]) == ("reused", second["wheel"], 0)
