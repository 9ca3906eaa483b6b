"""The shipped recipes on upstream's real build code, in the image with a stand-in torch."""

import json
import shutil
from pathlib import Path

import pytest

from shelf.channels.payloads import local_payload
from tests.helpers.dockerfiles import output_of_building
from tests.helpers.projects import start_shelf
from tests.rig.cache import CACHE, run
from tests.rig.images import ROCM_TORCH_IMAGE

pytestmark = pytest.mark.upstream

WITH_KERNELS = {"amd-aiter": "0.1.7.post2.dev18", "causal-conv1d": "1.7.0", "mamba-ssm": "2.3.1"}
MODULES = "torch, aiter.jit.module_pos_encoding, causal_conv1d_cuda, selective_scan_cuda, torch_memory_saver"
USE_THE_SET = f"RUN GPU_ARCHS=gfx950 python -c 'import {MODULES}; print(\"all four load\")'"


@pytest.fixture(autouse=True)
def project(rocm_torch_image, monkeypatch, tmp_path):
    shutil.copy(Path(__file__).with_name("shelf.toml"), tmp_path)
    monkeypatch.setenv("SHELF_COMPILER_CACHE_DIR", str(CACHE / "upstream-ccache"))


def statuses_by_kind(listed):
    statuses = {}
    for item in listed["evidence"]:
        statuses.setdefault(item["kind"], set()).add(item["status"])
    return statuses


def test_one_ship_releases_the_set_and_podman_builds_its_dockerfile(shelf, bucket):
    tag = "rig-gfx950-v1.0.0"
    shelf("ship", "v1.0.0", "--arch", "gfx950", "--allow-untested", "there is no AMD GPU")

    released = {file["project"]: file for file in shelf("release", "show", tag, "--json").json["files"]}
    for project, version in WITH_KERNELS.items():
        assert released[project]["version"].startswith(f"{version}+rig.gfx950.")
        assert released[project]["targets"] == ["gfx950"]
    assert "-cp39-abi3-" in released["torch-memory-saver"]["filename"]
    assert {"einops", "transformers"} < released.keys()
    assert not released.keys() & {"torch", "triton"}

    built = shelf("list", "rig-gfx950", "--json").json["files"]
    assert {file["project"] for file in built} == {*WITH_KERNELS, "torch-memory-saver"}
    for statuses in map(statuses_by_kind, built):
        assert statuses["load"] == {"passed"}
        assert "passed" not in statuses.get("gpu", ())

    lines = shelf("release", "dockerfile", tag).out
    assert "all four load" in output_of_building(f"FROM {ROCM_TORCH_IMAGE}\n{lines}{USE_THE_SET}\n")


def test_flash_attn_gives_gfx950_kernels_that_load(shelf, tmp_path):
    (cell,) = shelf("build", "flash_attn", "--arch", "gfx950", "--json").json["cells"]
    (wheel,) = tmp_path.glob(".shelf/store/rig-gfx950/blobs/*/*.whl")
    (listed,) = shelf("list", "rig-gfx950", "--json").json["files"]
    report = shelf("inspect", wheel, "--json").json
    (binary,) = report["binaries"]

    assert cell["status"] == "built"
    assert wheel.name.startswith("flash_attn-2.8.3-")  # a build tag, and no local version
    assert binary["path"].startswith("flash_attn_2_cuda.cpython-")
    assert binary["targets"] == ["gfx950"]
    assert any(requirement.startswith("torch==") for requirement in report["requires"])
    assert statuses_by_kind(listed)["load"] == {"passed"}
    shelf("verify", wheel, "--arch", "gfx950", "--recipe", "flash_attn")
    shelf("verify", wheel, "--arch", "gfx942", "--recipe", "flash_attn", code=1)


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
