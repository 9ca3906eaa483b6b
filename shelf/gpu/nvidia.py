"""NVIDIA GPUs and CUDA. A cubin's target is written `sm90`, and PTX's `compute90`."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace

from shelf.gpu.nvidia_fatbin import read_fatbins
from shelf.gpu.region import Region
from shelf.gpu.vendor import Bundle, CodeReader, Fit, Gpu, Vendor, select_visible
from shelf.support.programs import run_program
from shelf_index.errors import Refused

_CAPABILITIES = (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 107, 110, 120, 121)
# The GPUs of Tegra boards such as Jetson, whose cubins serve no discrete GPU. 101 was renamed to 110.
_TEGRA = (53, 62, 72, 87, 88, 101, 110)
_THOR = (101, 110)
_ORIN = 87
# fmt: off
_PRODUCTS = {
    "P100": "sm60", "V100": "sm70", "T4": "sm75", "A100": "sm80", "A800": "sm80", "A30": "sm80", "A10": "sm86",
    "A10G": "sm86", "A40": "sm86", "L4": "sm89", "L20": "sm89", "L40": "sm89", "L40S": "sm89", "H20": "sm90",
    "H100": "sm90", "H200": "sm90", "H800": "sm90", "GH200": "sm90", "B100": "sm100", "B200": "sm100",
    "GB200": "sm100", "B300": "sm103", "GB300": "sm103", "GB10": "sm121",
}
# fmt: on
_TYPED = re.compile(r"(?:(?:sm|compute)[_-]?)?(\d{1,2})\.?(\d)([af]?)")
_TARGET = re.compile(r"(sm|compute)(\d+)([af]?)")
_LISTED_GPU = re.compile(r"^(\d+), (\S+), (\d+)\.(\d)\s*$", re.MULTILINE)
_NO_DEVICES_FOUND = 6  # nvidia-smi's exit status where the driver works and has no GPU for us


class Nvidia(Vendor):
    runtime = "cuda"
    title = "CUDA"
    archs = (
        *(f"sm{number}" for number in _CAPABILITIES),
        *(f"sm{number}a" for number in _CAPABILITIES if number >= 90),
        *(f"sm{number}f" for number in _CAPABILITIES if number >= 100),
    )
    products = _PRODUCTS
    arch_variables = ("TORCH_CUDA_ARCH_LIST", "CUDAARCHS", "CMAKE_CUDA_ARCHITECTURES", "CUDA_ARCH_LIST")
    driver_libraries = ("libcuda.so.1", "libnvidia-ml.so.1")
    special_mode = "from CUDA 13.2 on, which lets Jetson run the code of discrete GPUs"
    libraries = (
        *("libcuda", "libnvidia-*", "libcudart", "libcublas*", "libcudnn*", "libcufft*", "libcufile*", "libcupti"),
        *("libcurand", "libcusolver*", "libcusparse*", "libcutensor*", "libnccl", "libnvrtc*", "libnvJitLink"),
        *("libnvfatbin", "libnvvm", "libnvToolsExt", "libnvshmem_host", "libnvjpeg", "libtorch_cuda*", "libc10_cuda"),
    )
    folders = ("/usr/local/cuda*", "*-packages/nvidia/*")
    distributions = (
        *("nvidia-cuda-*", "nvidia-cublas*", "nvidia-cudnn", "nvidia-cudnn-cu*", "nvidia-cufft*", "nvidia-cufile*"),
        *("nvidia-curand*", "nvidia-cusolver*", "nvidia-cusparse*", "nvidia-nccl*", "nvidia-nvjitlink*"),
        *("nvidia-nvshmem*", "nvidia-nvtx*", "nvidia-nvvm*", "cuda-toolkit"),
    )

    elf_machine = 190
    section = ".nv_fatbin"
    bundle_magics = (b"\x50\xed\x55\xba",)
    packed_magic = b"\x50\xed\x55\xba\1\0\x10\0"

    def parse_arch(self, text: str) -> str | None:
        match = _TYPED.fullmatch(text)
        if match is None:
            return None
        arch = "sm" + "".join(match.groups())
        return arch if arch in self.archs else None

    def spellings(self, arch: str) -> dict[str, str]:
        number = arch.removeprefix("sm")
        return {"arch": f"sm_{number}", "arch_number": number, "arch_dotted": re.sub(r"(\d[af]?)$", r".\1", number)}

    def fit(self, target: str, arch: str) -> Fit:
        code, gpu = _TARGET.fullmatch(target), _TARGET.fullmatch(arch)
        if not code or not gpu:
            return Fit.NONE
        kind, built_for, suffix = code[1], int(code[2]), code[3]
        capability = int(gpu[2])
        if kind == "sm":
            return _cubin_fit(built_for, suffix, capability)
        if suffix:  # such PTX compiles only for the GPUs that its cubin would serve
            return Fit.JIT if _cubin_fit(built_for, suffix, capability) == Fit.NATIVE else Fit.NONE
        return Fit.JIT if capability >= built_for else Fit.NONE

    def own_targets(self, arch: str) -> tuple[str, ...]:
        if arch.endswith("a"):
            names = [arch]
        elif arch.endswith("f"):  # code for one GPU has its family's instructions too
            names = [name for name in self.archs if name.endswith(("a", "f")) and self.fit(name, arch)]
        else:
            return ()
        return (*names, *(name.replace("sm", "compute") for name in names))

    def detect(self) -> list[Gpu]:
        gpus = _listed_gpus()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        if gpus and visible and visible.startswith("MIG-"):  # a slice of a GPU, which the query does not list
            return [replace(gpus[0], uuid=visible.split(",")[0])]
        return select_visible(gpus, visible)

    def container_args(self, engine: str, gpus: Sequence[Gpu]) -> list[str]:
        if not gpus:
            return []
        if engine == "apptainer":
            return ["--nv"]
        if engine == "docker":  # it reads the value as CSV, hence the quotes
            return ["--gpus", f'"device={_names(gpus)}"']
        return [f"--device=nvidia.com/gpu={name}" for name in _names(gpus).split(",")]

    def visibility_env(self, gpus: Sequence[Gpu], in_container: bool) -> dict[str, str]:
        # CUDA numbers GPUs otherwise than nvidia-smi, and a container again otherwise; a UUID holds everywhere.
        return {"CUDA_VISIBLE_DEVICES": _names(gpus) or "-1"}

    def read_bundles(self, region: Region, reader: CodeReader) -> Iterator[Bundle]:
        return read_fatbins(region, reader)

    def code_object_target(self, abi_version: int, flags: int) -> str:
        if abi_version >= 8:
            capability, is_specific = flags >> 8 & 0xFF, flags & 0x8
        else:
            capability, is_specific = flags & 0xFF, flags & 0x800
        return f"sm{capability}a" if is_specific else f"sm{capability}"


def _cubin_fit(built_for: int, suffix: str, capability: int) -> Fit:
    if built_for == capability or (built_for in _THOR and capability in _THOR):
        return Fit.NATIVE
    is_later_minor = capability > built_for and capability // 10 == built_for // 10
    if suffix == "a" or not is_later_minor or built_for in _TEGRA:
        return Fit.NONE
    if capability == _ORIN:
        return Fit.SPECIAL_MODE
    if capability in _TEGRA:
        return Fit.NONE
    return Fit.NATIVE


def _listed_gpus() -> list[Gpu]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=index,uuid,compute_cap", "--format=csv,noheader"]
    try:
        done = run_program(query, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _cannot_tell(str(error)) from None
    if done.returncode == _NO_DEVICES_FOUND:
        return []
    said = " ".join(f"{done.stdout} {done.stderr}".split())  # it prints most errors on stdout
    if done.returncode:
        raise _cannot_tell(f"exit status {done.returncode}: {said}")
    gpus = []
    for index, uuid, major, minor in _LISTED_GPU.findall(done.stdout):
        gpus.append(Gpu(f"sm{major}{minor}", int(index), ("/dev/nvidiactl", f"/dev/nvidia{index}"), uuid))
    if said and not gpus:
        raise _cannot_tell(f"it answered: {said}")
    return gpus


def _cannot_tell(cause: str) -> Refused:
    return Refused(
        f"nvidia-smi failed, so this machine's NVIDIA GPUs are unknown ({cause})",
        "If it has any, repair its driver until `nvidia-smi` lists them",
    )


def _names(gpus: Sequence[Gpu]) -> str:
    return ",".join(gpu.uuid or str(gpu.index) for gpu in gpus)
