"""Small real binaries from the rig's compilers. Each is compiled once and cached: copy one before changing it."""

from functools import cache

from tests.rig import compilers
from tests.rig.cache import cached_folder, run

HIP = ("-x", "hip", "-nogpuinc", "-nogpulib", "-no-hip-rt", "-fPIC", "-O1")
_HIP_HEAD = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
#define __global__ __attribute__((global))
"""
_HIP_SOURCE = 'extern "C" __global__ void NAME(float* x) { x[0] *= 2; }\n'
# Stand-ins for what clang's host code calls, so that a library loads without ROCm.
_HIP_STAND_INS = "".join(
    f'__attribute__((visibility("hidden"))) long {name}() {{ return 0; }}\n'
    for name in (
        *("hipLaunchKernel", "__hipPopCallConfiguration", "__hipRegisterFunction"),
        *("__hipRegisterFatBinary", "__hipUnregisterFatBinary", "__hipRegisterVar"),
    )
)
_CUDA_SOURCE = 'extern "C" __global__ void NAME(float* x) { x[threadIdx.x] *= 2; }\n'
_ANSWER = "int answer(void) { return 42; }\n"

_clang = cache(compilers.clang)
_nvcc = cache(compilers.nvcc)


def gpu_library(*archs, kernels=None, **options):
    """A shared object with one kernel for these archs: `gpu_library("gfx950", "gfx942")`, `gpu_library("sm90")`.

    `kernels` is source to compile in its place. The options are those of `shared_library`.
    """
    compile_for = cuda_object if archs[0].startswith("sm") else hip_object
    return shared_library(objects=[compile_for(*archs, source=kernels)], **options)


def shared_library(source=_ANSWER, *, needed=(), soname=None, rpath=None, objects=(), flags=()):
    """A shared object from C source. `needed` holds libraries' paths, or bare sonames that need not exist."""
    libraries = [shared_library(soname=name) if isinstance(name, str) else name for name in needed]
    options = [*([f"-Wl,-soname,{soname}"] if soname else []), *([f"-Wl,-rpath,{rpath}"] if rpath else []), *flags]
    inputs = [*objects, "-Wl,--no-as-needed", *libraries, "-lc"]
    source += _HIP_STAND_INS if objects else ""
    return _compile(["gcc", "-shared", "-fPIC", *options, "source.c", *inputs], "source.c", source)


def program(*, needed=(), rpath=None, flags=()):
    """A program that exits with what `answer()` of its libraries gives."""
    options = [*([f"-Wl,-rpath,{rpath}"] if rpath else []), *flags, "-Wl,--allow-shlib-undefined"]
    source = "int answer(void); int main(void) { return answer(); }" + ("" if needed else _ANSWER)
    return _compile(["gcc", *options, "source.c", *needed], "source.c", source)


def hip_object(*archs, name="kernel", flags=(), env=None, source=None):
    """One source file's object: one offload bundle. Objects that are linked together need different names."""
    command = [_clang(), *HIP, *(f"--offload-arch={arch}" for arch in archs), *(flags or ["-c"]), "source.hip"]
    return _compile(command, "source.hip", _HIP_HEAD + (source or _HIP_SOURCE.replace("NAME", name)), env)


def cuda_object(*archs, name="kernel", flags=("-c",), source=None):
    """For `sm90` a cubin, and for `compute90` PTX."""
    codes = []
    for arch in archs:
        kind, number = ("sm", arch[2:]) if arch.startswith("sm") else ("compute", arch[7:])
        codes.append(f"-gencode=arch=compute_{number},code={kind}_{number}")
    command = [_nvcc(), "-Xcompiler=-fPIC", *codes, *flags, "source.cu"]
    return _compile(command, "source.cu", source or _CUDA_SOURCE.replace("NAME", name))


def _compile(command, filename, source, env=None):
    def fill(folder):
        (folder / filename).write_text(source)
        run(*command, "-o", "binary", cwd=folder, env=env)

    return cached_folder("binaries/binary", ([str(word) for word in command], source, env), fill) / "binary"
