"""The probe. Classic ROCm and the wheel SDK are stand-ins, laid out as the real ones; Debian's is real."""

import os
import sys
from pathlib import Path

import pytest

from shelf.config.settings import load_settings
from shelf.toolchains.environments import Environments
from tests.helpers.projects import stand_in_torch, write_recipe, write_settings


def script(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def stand_in_rocm(root, patch=26015):
    script(root / "bin/hipcc")
    script(root / "lib/llvm/bin/clang++")
    parts = {"MAJOR": 7, "MINOR": 2, "PATCH": patch, "GITHASH": '"fc0010cf"'}
    script(root / "include/hip/hip_version.h", "\n".join(f"#define HIP_VERSION_{k} {v}" for k, v in parts.items()))
    return root


def probed(arch="gfx950"):
    return Environments(load_settings(), print).open("here", arch)


def test_no_rocm():
    site = probed()

    assert (site.runtime, site.facts.torch, site.facts.executable) == (None, None, sys.executable)


def test_classic_rocm_and_its_upgrade_in_place(monkeypatch, tmp_path):
    root = stand_in_rocm(tmp_path / "rocm")
    (root / ".info").mkdir()
    (root / ".info/version").write_text("7.2.0-43\n")
    monkeypatch.setenv("ROCM_PATH", str(root))

    runtime = probed().runtime

    assert (runtime.layout, runtime.version, runtime.build) == ("classic", "7.2.0", "7.2.26015-fc0010cf")
    assert runtime.compiler.folder == str(root / "lib/llvm/bin")
    stand_in_rocm(root, patch=3)
    assert probed().runtime.build == "7.2.3-fc0010cf"


def test_the_wheel_sdk_is_asked_for_its_root(tmp_path):
    python = stand_in_torch("venv", "2.11.0+rocm10.0.0", hip="7.2.26015")
    root = stand_in_rocm(tmp_path / "venv/_rocm_sdk_devel")
    script(Path("venv/bin/rocm-sdk"), f"[ $1 = version ] && echo 10.0.0 || echo '{root}'")
    write_settings({"python": python})

    site = probed()

    assert (site.runtime.layout, site.runtime.version) == ("wheels", "10.0.0")
    assert site.runtime.env == {"ROCM_PATH": str(root), "ROCM_HOME": str(root)}
    assert site.facts.torch.version == "2.11.0+rocm10.0.0"


def test_debians_rocm(rocm_image):
    write_settings({"image": rocm_image})

    runtime = probed().runtime

    assert (runtime.layout, runtime.root) == ("debian", "/usr")
    assert runtime.env["HIP_DEVICE_LIB_PATH"].endswith("amdgcn/bitcode")


def test_without_a_default_the_machines_rocm_is_taken_else_the_shipped_image(monkeypatch, tmp_path):
    Path("shelf.toml").unlink()
    said = []
    assert Environments(load_settings(), said.append).choose(None, "gfx950") == "rocm10"
    monkeypatch.setenv("ROCM_PATH", str(stand_in_rocm(tmp_path / "rocm")))

    assert Environments(load_settings(), said.append).choose(None, "gfx950") == "host"
    assert "has no rocm" in said[0] and str(tmp_path / "rocm") in said[1]


@pytest.mark.parametrize(
    ("torch", "expected"),
    [({"cuda": "13.0"}, "has one for cuda"), ({"code": "raise OSError('no libamdhip64')"}, "no libamdhip64")],
)
def test_a_wrong_torch_stops_the_build(shelf, monkeypatch, tmp_path, torch, expected):
    monkeypatch.setenv("ROCM_PATH", str(stand_in_rocm(tmp_path / "rocm")))
    write_settings({"python": stand_in_torch("venv", "2.11.0", **torch)})
    write_recipe(needs=["rocm", "torch"])

    assert expected in shelf("build", "demo", "--arch", "gfx950", code=2).err


def test_a_cuda_that_differs_from_torchs_is_reported(shelf, monkeypatch, nvcc):
    monkeypatch.setenv("CUDA_HOME", str(Path(nvcc).resolve().parents[1]))
    write_settings({"python": stand_in_torch("venv", "2.11.0+cu118", cuda="11.8")})
    write_recipe(needs=["cuda", "torch"])

    assert "its torch was built for 11.8" in shelf("plan", "demo", "--arch", "H100", code=2).err


def test_an_nvcc_that_is_a_wrapper_script_is_asked_for_its_root(monkeypatch, nvcc):
    script(Path("local/bin/nvcc"), f'exec {nvcc} "$@"')
    monkeypatch.setenv("PATH", f"{Path('local/bin').absolute()}:{os.environ['PATH']}")
    for name in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    write_settings()

    assert Path(probed("sm90").runtime.root, "include/cuda_runtime.h").is_file()


def test_a_failing_set_up_line_is_quoted(shelf):
    write_settings({"python": sys.executable, "setup": ["module-nonesuch load rocm", "true"]})
    write_recipe()

    assert "module-nonesuch: command not found" in shelf("plan", "demo", "--arch", "gfx950", code=2).err
