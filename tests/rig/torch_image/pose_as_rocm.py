"""Runs in the image: makes Debian's CPU torch build extensions as a ROCm torch does."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch
from torch.utils.hipify import hipify_python

TORCH = Path(torch.__file__).parent
INCLUDE = Path("/usr/include")
# hipify decides by a header's place in torch's source tree: under torch/ it works in place, elsewhere it makes a copy.
# For each folder of headers: its place there, and the folder in which hipify leaves the result.
HEADERS = {
    "c10/cuda": (".", "c10/hip"),
    "ATen/cuda": ("aten/src", "ATen/hip"),
    "ATen/native/cuda": ("aten/src", "ATen/native/hip"),
    "torch/headeronly": (".", "torch/headeronly"),
    "torch/csrc/cuda": (".", "torch/csrc/cuda"),
    "torch/csrc/distributed/c10d": (".", "torch/csrc/distributed/c10d"),
    "THC": ("torch", "THC"),
}
# What torch's own build writes into ATen/hip/HIPConfig.h.
BACK_ENDS = {"CUDNN": 0, "CUSPARSELT": 0, "HIPSPARSELT": 0, "ROCM": 1, "MAGMA": 0}


def replace(path, old, new):
    text = path.read_text()
    if old not in text:
        raise SystemExit(f"{path} no longer holds {old!r}")
    path.write_text(text.replace(old, new))


def hipify_headers():
    shutil.copytree("cuda_torch/THC", INCLUDE / "THC")
    with tempfile.TemporaryDirectory() as tree:
        for folder, (place, _) in HEADERS.items():
            shutil.copytree(INCLUDE / folder, Path(tree, place, folder))
        hipify_python.hipify(tree, output_directory=tree, show_progress=False, hip_clang_launch=True)
        for place, result in HEADERS.values():
            shutil.copytree(Path(tree, place, result), INCLUDE / result, dirs_exist_ok=True)


def add_generated_headers():
    (INCLUDE / "c10/hip/impl/hip_cmake_macros.h").touch()
    macros = [f"#define AT_{name}_ENABLED() {enabled}\n" for name, enabled in BACK_ENDS.items()]
    (INCLUDE / "ATen/hip/HIPConfig.h").write_text("".join(["#pragma once\n", *macros]))


def rccl_version():
    header = (INCLUDE / "rccl/rccl.h").read_text()
    return tuple(int(re.search(rf"#define NCCL_{part} (\d+)", header)[1]) for part in ("MAJOR", "MINOR", "PATCH"))


def report_rocm():
    hip = subprocess.check_output(["hipconfig", "--version"], text=True).strip()
    replace(TORCH / "version.py", "hip: Optional[str] = None", f"hip: Optional[str] = {hip!r}")
    replace(TORCH / "utils/cpp_extension.py", "(torch.cuda._is_compiled() and torch.version.hip)", "torch.version.hip")
    replace(TORCH / "cuda/nccl.py", "    ver = torch._C._nccl_version()\n", f"    return {rccl_version()}\n")


def add_version_file():
    """AMD's packages have it at the ROCm root, and build scripts read it."""
    query = ["dpkg-query", "--show", "--showformat=${Version}", "libamdhip64-dev"]
    Path("/usr/.info").mkdir()
    Path("/usr/.info/version").write_text(subprocess.check_output(query, text=True) + "\n")


if __name__ == "__main__":
    hipify_headers()
    add_generated_headers()
    report_rocm()
    add_version_file()
