"""Compilers that make real GPU binaries with no GPU and no container."""

import os
import sysconfig
from pathlib import Path

from tests.rig import conda, debian, downloads
from tests.rig.cache import RigError, which

CLANG_VERSIONS = (22, 21, 20)
NVCC_PACKAGES = ("nvidia-cuda-nvcc", "nvidia-cuda-crt", "nvidia-nvvm", "nvidia-cuda-runtime", "nvidia-cuda-cccl")
CUDA_BIN = "nvidia/cu13/bin"


def build_host():
    """This machine as a toolchain, in which shelf compiles with gcc and installs with pip."""
    if not all(map(which, ("gcc", "g++", "make", "git"))):
        debian.install("g++", "make", "git")


def clang():
    """The path of a clang++ that compiles HIP with no ROCm: `-x hip -nogpuinc -nogpulib -no-hip-rt`.

    The LLVM tools of the same version, llvm-objdump among them, lie beside it.
    """
    installed = next((version for version in CLANG_VERSIONS if which(f"clang++-{version}")), None)
    if not installed and os.geteuid() != 0:  # `make check` compiles small kernels, and asks for no root
        return conda.environment(f"clangxx={CLANG_VERSIONS[0]}", "lld", "clang-tools", "llvm-tools") / "bin/clang++"
    offered = (version for version in CLANG_VERSIONS if debian.available(f"clang-{version}"))
    version = installed or next(offered, None)
    if not version:
        raise RigError(f"apt offers no clang {min(CLANG_VERSIONS)} or newer. Enable Debian's security updates")
    debian.install("g++", *(f"{package}-{version}" for package in ("clang", "lld", "clang-tools", "llvm")))
    return which(f"clang++-{version}").resolve().with_name("clang++")


def nvcc():
    """The path of the machine's nvcc, else of NVIDIA's from PyPI."""
    debian.install("g++")
    return which("nvcc") or downloads.pypi_tree(*(f"{name}==13.0.*" for name in NVCC_PACKAGES)) / CUDA_BIN / "nvcc"


def cuobjdump():
    return which("cuobjdump") or downloads.pypi_tree("nvidia-cuda-cuobjdump==13.*") / CUDA_BIN / "cuobjdump"


def python_headers():
    """The folder of this Python's headers, which Debian packages apart from its interpreter."""
    folder = Path(sysconfig.get_path("include"))
    if not (folder / "Python.h").exists():
        debian.install(f"libpython{sysconfig.get_python_version()}-dev")
    return folder


def cargo():
    if not which("cargo"):
        debian.install("cargo")
    return which("cargo")
