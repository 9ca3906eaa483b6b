"""AMD GPUs and ROCm."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from shelf.gpu.amd_bundles import read_bundles
from shelf.gpu.region import Region
from shelf.gpu.vendor import Bundle, CodeReader, Fit, Gpu, Vendor, select_visible

logger = logging.getLogger(__name__)

_TOPOLOGY = "/sys/class/kfd/kfd/topology"

# The low byte of a code object's e_flags: EF_AMDGPU_MACH in LLVM.
# fmt: off
_MACHINES = {
    0x2A: "gfx803", 0x2C: "gfx900", 0x2D: "gfx902", 0x2E: "gfx904", 0x2F: "gfx906", 0x30: "gfx908", 0x31: "gfx909",
    0x3F: "gfx90a", 0x32: "gfx90c", 0x40: "gfx940", 0x4B: "gfx941", 0x4C: "gfx942", 0x4F: "gfx950",
    0x33: "gfx1010", 0x34: "gfx1011", 0x35: "gfx1012", 0x42: "gfx1013", 0x36: "gfx1030", 0x37: "gfx1031",
    0x38: "gfx1032", 0x39: "gfx1033", 0x3E: "gfx1034", 0x3D: "gfx1035", 0x45: "gfx1036",
    0x41: "gfx1100", 0x46: "gfx1101", 0x47: "gfx1102", 0x44: "gfx1103", 0x43: "gfx1150", 0x4A: "gfx1151",
    0x55: "gfx1152", 0x58: "gfx1153", 0x5D: "gfx1170", 0x5E: "gfx1171", 0x5C: "gfx1172",
    0x48: "gfx1200", 0x4E: "gfx1201", 0x49: "gfx1250", 0x5A: "gfx1251", 0x50: "gfx1310",
    0x51: "gfx9-generic", 0x5F: "gfx9-4-generic", 0x52: "gfx10-1-generic", 0x53: "gfx10-3-generic",
    0x54: "gfx11-generic", 0x62: "gfx11-7-generic", 0x59: "gfx12-generic", 0x5B: "gfx12-5-generic",
    0x63: "gfx13-generic",
}
_PRODUCTS = {
    "MI50": "gfx906", "MI60": "gfx906", "MI100": "gfx908", "MI210": "gfx90a", "MI250": "gfx90a", "MI250X": "gfx90a",
    "MI300": "gfx942", "MI300A": "gfx942", "MI300X": "gfx942", "MI308X": "gfx942", "MI325X": "gfx942",
    "MI325": "gfx942", "MI30X": "gfx942", "MI350": "gfx950", "MI350X": "gfx950", "MI355": "gfx950",
    "MI355X": "gfx950", "MI35X": "gfx950", "MI450": "gfx1250", "MI455X": "gfx1250",
}
# fmt: on
_FAMILIES = {
    "gfx9-generic": r"gfx90[02469c]",
    "gfx9-4-generic": r"gfx942|gfx950",
    "gfx10-1-generic": r"gfx101\d",
    "gfx10-3-generic": r"gfx103\d",
    "gfx11-generic": r"gfx11[05]\d",
    "gfx11-7-generic": r"gfx117\d",
    "gfx12-generic": r"gfx120\d",
    "gfx12-5-generic": r"gfx125\d",
    "gfx13-generic": r"gfx1310",
}
# Two bits of e_flags for each feature, from code object version 4 on. Their other values mean "either way".
_FEATURE_SHIFTS = {"sramecc": 10, "xnack": 8}
_FEATURE_SIGNS = {2: "-", 3: "+"}
_CODE_OBJECT_V4 = 2  # as the ELF header's ABI version
_TARGET_ID = re.compile(r"(gfx[0-9a-f]+)(?::(?:sramecc|xnack)[+-]?)*")


class Amd(Vendor):
    runtime = "rocm"
    title = "ROCm"
    archs = tuple(name for name in _MACHINES.values() if name not in _FAMILIES)
    products = _PRODUCTS
    arch_variables = (
        *("AMDGPU_TARGETS", "GPU_TARGETS", "GPU_ARCH", "GPU_ARCHS", "GPU_ARCH_LIST", "HCC_AMDGPU_TARGET"),
        *("HIP_ARCHITECTURES", "CMAKE_HIP_ARCHITECTURES", "PYTORCH_ROCM_ARCH", "ROCM_ARCH"),
        *("AMDGPU_TARGET", "ROCM_TARGET_LST", "HSA_OVERRIDE_GFX_VERSION"),
    )
    driver_libraries = ()
    special_mode = "with XNACK turned on (HSA_XNACK=1)"
    libraries = (
        *("libamdhip64", "libhsa-runtime64", "libhsa-amd-*", "libhsakmt", "libamd_comgr*", "libhiprtc*"),
        *("libamd_smi", "librocm*", "libroctx64", "libroctracer64", "librocprofiler*", "librccl", "libMIOpen"),
        *("libhipblas*", "libhipfft*", "libhiprand*", "libhipsparse*", "libhipsolver*"),
        *("librocblas*", "librocfft*", "librocrand*", "librocsparse*", "librocsolver*"),
        *("libhipdnn*", "libhiptensor", "liborigami", "librocroller", "libtorch_hip", "libc10_hip"),
    )
    folders = ("/opt/rocm*", "*/_rocm_sdk_*")
    distributions = ("rocm", "rocm-sdk*", "rocm-bootstrap", "amdsmi", "amd-smi", "amd-torch*")

    elf_machine = 224
    section = ".hip_fatbin"
    external_code_section = ".rocm_kpack_ref"
    bundle_magics = (b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB\1\0", b"CCOB\2\0", b"CCOB\3\0")
    packed_magic = b"CCOB"

    def parse_arch(self, text: str) -> str | None:
        match = _TARGET_ID.fullmatch(text)
        if match and match[1] in self.archs:
            return match[1]
        return None

    def spellings(self, arch: str) -> dict[str, str]:
        return {"arch": arch, "arch_number": arch.removeprefix("gfx"), "arch_dotted": arch}

    def fit(self, target: str, arch: str) -> Fit:
        processor, *features = target.split(":")
        if processor == "amdgcnspirv":
            return Fit.JIT
        if not re.fullmatch(_FAMILIES.get(processor, re.escape(processor)), arch):
            return Fit.NONE
        if "sramecc-" in features:  # a feature that is spelled out must match the GPU, and Instinct runs with ECC on
            return Fit.NONE
        if "xnack+" in features:
            return Fit.SPECIAL_MODE
        return Fit.NATIVE

    def detect(self) -> list[Gpu]:
        gpus = [_gpu(index, node) for index, node in enumerate(_gpu_nodes())]
        rocr = os.environ.get("ROCR_VISIBLE_DEVICES")
        hip = os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = select_visible(gpus, rocr)
        # HIP's variable picks among what ROCr's leaves, but Slurm writes one and the same choice into both.
        if hip and hip != rocr:
            gpus = select_visible(gpus, hip)
        return gpus

    def container_args(self, engine: str, gpus: Sequence[Gpu]) -> list[str]:
        devices = list(dict.fromkeys(chain.from_iterable(gpu.devices for gpu in gpus)))
        if engine == "apptainer":
            # Not --rocm, which would lay this machine's ROCm libraries over the image's.
            return [f"--bind={device}" for device in devices]
        if devices and engine == "podman" and os.geteuid():
            groups = ["keep-groups"]
        else:  # by number, since the image's video and render groups need not be this machine's
            groups = sorted({str(Path(device).stat().st_gid) for device in devices if Path(device).exists()})
        return [f"--device={device}" for device in devices] + [f"--group-add={group}" for group in groups]

    def visibility_env(self, gpus: Sequence[Gpu], in_container: bool) -> dict[str, str]:
        renumbered = ",".join(map(str, range(len(gpus)))) or "-1"
        for_rocr = renumbered
        if gpus and not in_container:
            for_rocr = ",".join(str(gpu.index) for gpu in gpus)
        return {"ROCR_VISIBLE_DEVICES": for_rocr, "HIP_VISIBLE_DEVICES": renumbered, "CUDA_VISIBLE_DEVICES": renumbered}

    def read_bundles(self, region: Region, reader: CodeReader) -> Iterator[Bundle]:
        return read_bundles(region, reader)

    def code_object_target(self, abi_version: int, flags: int) -> str:
        machine = flags & 0xFF
        target = _MACHINES.get(machine, f"gfx-unknown-{machine:#x}")
        if abi_version < _CODE_OBJECT_V4:
            return target
        for feature, shift in _FEATURE_SHIFTS.items():
            if sign := _FEATURE_SIGNS.get(flags >> shift & 3):
                target += f":{feature}{sign}"
        return target


def _gpu_nodes() -> Iterator[dict[str, int]]:
    nodes = Path(os.environ.get("SHELF_KFD_TOPOLOGY") or _TOPOLOGY)
    if (nodes / "nodes").is_dir():
        nodes /= "nodes"
    for folder in sorted(nodes.glob("[0-9]*"), key=lambda path: (len(path.name), path.name)):
        try:
            text = (folder / "properties").read_text(errors="replace")
        except OSError as error:  # the kernel denies this for a GPU outside our cgroup, and ROCm skips it too
            logger.debug("skip the GPU node %s: %s", folder, error)
            continue
        properties = {name: int(value) for name, value in re.findall(r"^(\w+) (\d+)\s*$", text, re.MULTILINE)}
        if properties.get("gfx_target_version"):
            yield properties


def _gpu(index: int, node: dict[str, int]) -> Gpu:
    version = node["gfx_target_version"]
    uuid = ""
    if node.get("unique_id"):
        uuid = f"GPU-{node['unique_id']:016x}"
    return Gpu(
        arch=f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}",
        index=index,
        devices=("/dev/kfd", f"/dev/dri/renderD{node.get('drm_render_minor', 128 + index)}"),
        uuid=uuid,
    )
