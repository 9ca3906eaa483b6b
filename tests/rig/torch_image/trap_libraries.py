"""Runs in the image: makes libraries that export what a ROCm torch's do, and end the process when they are called.

A symbol that the real torch does not export is missing here too, so a load check can still fail.
"""

import re
import subprocess
from importlib.util import find_spec
from pathlib import Path

TORCH = Path(find_spec("torch").origin).parent
# Extensions call these without linking them, since a ROCm torch has loaded them.
ROCM_LIBRARIES = ("MIOpen", "rccl", "hipblas", "hipblaslt", "rocblas", "hipsparse", "hipsolver", "hiprand")
HIP_TYPES = {
    "CUstream_st": "ihipStream_t",
    "CUevent_st": "ihipEvent_t",
    "CUgraph_st": "ihipGraph",
    "cudaError": "hipError_t",
    "cudaDeviceProp": "hipDeviceProp_tR0600",
    "cudaStreamCaptureMode": "hipStreamCaptureMode",
    "cudaDataType_t": "hipDataType",
    "cublasStatus_t": "hipblasStatus_t",
    "cublasOperation_t": "hipblasOperation_t",
}
# at::native::getMiopenHandle()
ONLY_IN_ROCM_TORCH = ["_ZN2at6native15getMiopenHandleEv"]
# The libraries also export their copies of the C++ library's templates, which must not turn into traps.
IN_TORCH_NAMESPACE = re.compile(r"_Z(T[VIS])?NK?(2at|3c10|4c10d|5torch|6caffe2)")
FUNCTION_KINDS = ("T", "W")
# As with a real torch, they are in the process once torch is imported, and not in its global scope.
LOAD_ON_IMPORT = """
for _name in ("libc10_hip.so", "libtorch_hip.so"):
    ctypes.CDLL(os.path.join(os.path.dirname(__file__), "lib", _name))
"""


def function(name):
    return f".text\n.globl {name}\n.type {name}, @function\n{name}: ud2\n"


def zeroed_object(name, size):
    return f".bss\n.balign 16\n.globl {name}\n.type {name}, @object\n.size {name}, {size}\n{name}: .zero {size}\n"


def assemble(path, definitions, needed=()):
    options = ["-shared", "-nostdlib", f"-Wl,-soname,{path.name},--no-as-needed,-z,noexecstack"]
    command = ["gcc", *options, *needed, "-x", "assembler", "-", "-o", path]
    subprocess.run(command, input="".join(definitions), text=True, check=True)


def with_hip_types(mangled):
    for cuda, hip in HIP_TYPES.items():
        mangled = mangled.replace(f"{len(cuda)}{cuda}", f"{len(hip)}{hip}")
    return mangled


def torch_definitions(library):
    definitions = []
    for line in Path(f"cuda_torch/{library}.txt").read_text().splitlines():
        name, kind, _, size = line.split(" ")
        if not IN_TORCH_NAMESPACE.match(name):
            continue
        if kind in FUNCTION_KINDS:
            definitions.append(function(with_hip_types(name)))
        else:
            definitions.append(zeroed_object(with_hip_types(name), int(size, 16)))
    return definitions


def add_torch_libraries():
    assemble(TORCH / "lib/libc10_hip.so", torch_definitions("c10_cuda"))
    definitions = torch_definitions("torch_cuda") + [function(name) for name in ONLY_IN_ROCM_TORCH]
    assemble(TORCH / "lib/libtorch_hip.so", definitions, [f"-l{name}" for name in ROCM_LIBRARIES])
    with (TORCH / "__init__.py").open("a") as package:
        package.write(LOAD_ON_IMPORT)


if __name__ == "__main__":
    add_torch_libraries()
