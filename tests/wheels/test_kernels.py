"""Each kernel is judged, on what clang and nvcc really emit."""

import io
import re
import shutil
import tracemalloc
from pathlib import Path

import pytest

from shelf.gpu.region import Region
from shelf.wheels.binary import read_binary
from shelf.wheels.kernels.names import bare_name, demangled
from shelf.wheels.kernels.table import kernel_table
from shelf.wheels.record import Expectations
from shelf.wheels.scan import scan_wheel
from shelf.wheels.verify import verify
from shelf_index import blobs
from shelf_index.channel import Channel
from shelf_index.kernels import KernelTable, compare_kernels
from shelf_index.stores import open_location
from tests.helpers.binaries import cuda_object, gpu_library, hip_object, shared_library
from tests.helpers.bundles import compressed_bundle, plain_bundle
from tests.helpers.stores import CHANNEL, overwrite
from tests.helpers.wheels import make_wheel
from tests.rig.cache import run

BARE = ("-c", "--offload-device-only", "--no-gpu-bundle-output")
LIBRARY = "demo/libops.so"
BODIES = """
#ifdef __CUDA_ARCH__
#define __builtin_trap __trap
#endif
__global__ void nothing(float* x) {}
__global__ void stop(float* x) { __builtin_trap(); }
__global__ void complain(float* x) { *(volatile float*)x = 1; __builtin_trap(); }
__global__ void guard(float* x) { if (x[0] < 0) __builtin_trap(); x[1] = 0; }
__global__ void tiny(float* x) { x[0] = 0; }
"""
FOR_GFX942 = """
namespace ops {
template <class T> __global__ void scale(T* x) {
#ifdef __gfx942__
  x[0] *= 2;
#endif
}
template __global__ void scale(float*);
}
"""
WORKING = 'extern "C" __global__ void add(float* x) { x[0] += 1; }\n'
# The host takes a wavefront to be 64 wide, and so does gfx942.
BY_WAVEFRONT = """
#if defined(__gfx1100__) || __CUDA_ARCH__ == 800
constexpr int width = 32;
#else
constexpr int width = 64;
#endif
template <int N> __global__ void reduce(float* x) { x[0] *= N; }
template __global__ void reduce<width>(float*);
namespace state { __attribute__((device)) int counter; }
const char* elsewhere = "_ZN5other6kernelEPf";
"""
SPILLING = """
extern "C" __global__ __attribute__((amdgpu_num_vgpr(24))) void add(volatile float* x) {
  static __attribute__((shared)) volatile float tile[100];
  float held[64];
  _Pragma("unroll") for (int i = 0; i < 64; i++) held[i] = x[i];
  tile[3] = held[0];
  _Pragma("unroll") for (int i = 0; i < 64; i++) x[i] = held[63 - i];
}
"""


def report_of(files, folder="."):
    return scan_wheel(make_wheel(folder, files=files if isinstance(files, dict) else {LIBRARY: files}))


def read(data):
    return read_binary("file", Region(io.BytesIO(data), 0, len(data)))


def table_of(files):
    return kernel_table(report_of(files))


def errors(files, arch, **expect):
    found = verify(report_of(files), arch, Expectations(**expect))
    return [f"{finding.code}: {finding.message}" for finding in found if finding.severity == "error"]


@pytest.mark.parametrize(
    "library",
    [
        lambda: gpu_library("gfx90a", "gfx950", "gfx1030", "gfx1201", "gfx1250", kernels=BODIES),
        lambda: gpu_library("sm80", "sm100", kernels=BODIES),
        lambda: hip_object("gfx950", source=BODIES, flags=[*BARE, "-mllvm", "-amdgpu-kernarg-preload-count=16"]),
        lambda: hip_object("gfx942", "gfx950", source=BODIES, flags=["-c", "--offload-compress"]),
    ],
    ids=["amd", "nvidia", "preloaded arguments", "compressed"],
)
def test_what_each_kernel_does(library):
    report = report_of(library())
    wanted = {"nothing": "empty", "stop": "trap", "complain": "trap", "guard": "code", "tiny": "code"}
    assert report.targets
    for arch in report.targets:
        assert {bare_name(kernel.symbol): kernel.body for kernel in kernel_table(report, [arch]).kernels} == wanted


def test_llvm_agrees_on_amds_figures(clang):
    code = hip_object("gfx950", source=SPILLING, flags=BARE)
    said = run(clang.with_name("llvm-readelf"), "--notes", "--dyn-syms", code)
    notes = {key: int(value) for key, value in re.findall(r"\.(\w+): +(\d+)$", said, re.MULTILINE)}
    (kernel,) = table_of(code).kernels
    assert (kernel.registers, kernel.spills) == (notes["vgpr_count"], notes["vgpr_spill_count"])
    assert (kernel.scratch, kernel.shared) == (notes["private_segment_fixed_size"], 400)
    assert kernel.size == int(re.search(r"(\d+) FUNC .* add$", said, re.MULTILINE)[1])
    assert kernel.is_spilling


def test_cuobjdump_agrees_on_nvidias_figures(cuobjdump):
    source = """__global__ void pick(float* x) {
      __shared__ float tile[100]; float held[99];
      for (int i = 0; i < 99; i++) held[i] = x[i];
      tile[threadIdx.x] = held[(int)x[0]]; __syncthreads(); x[1] = tile[3];
    }"""
    library = gpu_library("sm80", "sm90", kernels=source)
    theirs = re.findall(r"REG:(\d+) STACK:(\d+) SHARED:(\d+)", run(cuobjdump, "-res-usage", library))
    ours = [(kernel.registers, kernel.scratch, kernel.shared) for kernel in table_of(library).kernels]
    assert ours == [tuple(map(int, figures)) for figures in theirs]
    assert all(map(all, ours))


def test_a_file_whose_kernels_are_all_compiled_out():
    library = gpu_library("gfx942", "gfx950", kernels=FOR_GFX942)
    assert errors(library, "gfx942", device_code=[LIBRARY]) == errors(library, "gfx950") == []
    (error,) = errors(library, "gfx950", device_code=[LIBRARY])
    assert "all its kernels for gfx950 are empty or only trap: ops::scale<float>(float*)" in error
    assert errors(gpu_library("gfx950", kernels=FOR_GFX942 + WORKING), "gfx950", device_code=[LIBRARY]) == []


@pytest.mark.parametrize("pattern", ["ops::scale", "*scale<float>*", "void ops::scale<*>(float*)", "_ZN3ops5scale*"])
def test_an_expected_kernel_must_have_a_body(pattern):
    library = gpu_library("gfx942", "gfx950", kernels=FOR_GFX942 + WORKING)
    assert errors(library, "gfx942", kernels=[pattern, "add"]) == []
    (error,) = errors(library, "gfx950", kernels=[pattern, "add"])
    assert error.startswith("empty-kernels")


def test_an_expected_kernel_must_be_there():
    (error,) = errors(gpu_library("gfx942", kernels=FOR_GFX942), "gfx942", kernels=["ops::scael"])
    assert "Did you mean ops::scale?" in error
    expect = Expectations(kernels=("kernel",), jit=True)
    found = verify(report_of(gpu_library("sm80", "compute80")), "sm90", expect)
    assert [(each.severity, each.code) for each in found] == [("warning", "needs-jit"), ("warning", "unread-kernels")]


@pytest.mark.parametrize(
    ("compile_for", "lacking", "sound", "flags"),
    [
        (hip_object, "gfx1100", "gfx942", ["-O0"]),
        (hip_object, "gfx1100", "gfx942", ["-O3", "-fvisibility=hidden", "--offload-compress"]),
        (cuda_object, "sm80", "sm90", []),
        (cuda_object, "sm80", "sm90", ["-O3"]),
    ],
)
def test_a_kernel_that_the_host_registers_and_the_code_lacks(compile_for, lacking, sound, flags):
    """ROCm/rocm-libraries#7066"""
    compiled = compile_for(lacking, sound, source=BY_WAVEFRONT + WORKING, flags=["-c", *flags])
    library = shared_library(objects=[compiled], flags=["-s"])
    assert errors(library, sound) == errors(library, lacking, unused=[LIBRARY]) == []
    (error,) = errors(library, lacking)
    assert error.startswith("lost-kernels")
    assert error.endswith(": reduce<64>(float*)")


def test_the_closest_cubin_is_the_one_that_is_judged():
    source = "__global__ void mma(float* x) {\n#if __CUDA_ARCH__ >= 860\nx[0] = 1;\n#endif\n}"
    library = gpu_library("sm80", "sm86", kernels=source)
    assert errors(library, "sm89", kernels=["mma"]) == []
    assert len(errors(library, "sm80", kernels=["mma"])) == 1


def test_kernels_in_a_binarys_data_are_read():
    code = hip_object("gfx942", flags=BARE).read_bytes()
    library = shared_library(f"const unsigned char kernels[] = {{{','.join(map(str, code))}}};")
    assert errors(library, "gfx942", kernels=["kernel"], device_code=[LIBRARY]) == []


def test_thousands_of_code_objects_make_few_lines(shelf):
    source = "".join(f"__global__ void idle{number}() {{}}" for number in range(5))
    code = {arch: hip_object(arch, source=source, flags=BARE).read_bytes() for arch in ("gfx942", "gfx950")}
    files = {f"demo/hsa/{arch}/{number}/k.co": code[arch] for arch in code for number in range(1307)}
    wheel = make_wheel(".", files=files)
    shown = shelf("inspect", wheel).out
    assert "1307 files of device code under demo/hsa/gfx950/" in shown
    assert len(shown.splitlines()) < 12
    found = verify(scan_wheel(wheel), "gfx950", Expectations(device_code=("*.co",)))
    assert [finding.code for finding in found] == ["wrong-arch", "empty-kernels"]
    assert "idle0(), idle1(), idle2() and 2 more" in found[-1].message


def test_inspect_lists_kernels(shelf):
    wheel = make_wheel(".", files={LIBRARY: gpu_library("gfx942", "gfx950", kernels=FOR_GFX942)})
    header, first, second = (line.split() for line in shelf("inspect", wheel, "--kernels").out.splitlines())
    assert header == ["FILE", "TARGET", "BODY", "SIZE", "REGISTERS", "SPILLS", "SCRATCH", "SHARED", "KERNEL"]
    assert first[:3] == [LIBRARY, "gfx942", "code"]
    assert second == [LIBRARY, "gfx950", "empty", "4", "0", "0", "0", "0", "ops::scale<float>(float*)"]
    (kernel,) = shelf("inspect", wheel, "--kernels", "--arch", "MI355X", "--json").json["kernels"]
    assert (kernel["symbol"], kernel["body"]) == ("_ZN3ops5scaleIfEEvPT_", "empty")
    assert "No kernel" in shelf("inspect", make_wheel("pure"), "--kernels").out


def test_a_name_that_cannot_be_demangled_keeps_its_start():
    assert demangled(["_ZN2ck6kentryI$", "plain"]) == {
        "_ZN2ck6kentryI$": "ck::kentry<_ZN2ck6kentryI$>",
        "plain": "plain",
    }


@pytest.mark.parametrize("method", [None, "zlib", "zstd"])
def test_memory_is_bounded_by_one_code_object(method):
    archs = ["gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1101"]
    code = hip_object("gfx950", flags=BARE).read_bytes().ljust(2 << 20, b"\0")
    data = plain_bundle({f"hipv4-amdgcn-amd-amdhsa--{arch}": code + Path(__file__).read_bytes() for arch in archs})
    data = compressed_bundle(data, 3, method) if method else data
    tracemalloc.start()
    try:
        assert len(read(data).code_objects) == len(archs)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(code)
    finally:
        tracemalloc.stop()


def test_device_code_that_unpacks_without_end_is_refused():
    bundle = compressed_bundle(plain_bundle({"hipv4-amdgcn-amd-amdhsa--gfx950": b"code"}), 3, "zstd")
    bundle = bundle[:16] + (1 << 40).to_bytes(8, "little") + bundle[24:]
    assert "5,000 times" in read(bundle).damage


def test_what_changed_between_two_tables():
    other = "__global__ void other(float* x) { x[0] = 1; }"
    old = table_of({"demo/_C.abi3.so": gpu_library("gfx942", kernels=FOR_GFX942 + WORKING + other)})
    new = table_of({"demo/moved.so": gpu_library("gfx950", kernels=FOR_GFX942 + SPILLING + BODIES)})
    changes = compare_kernels(old, new)
    names = [[kernel.name for kernel in each] for each in (changes.gone, changes.emptied, changes.spilling)]
    assert names == [["other(float*)"], ["ops::scale<float>(float*)"], ["add"]]
    assert not compare_kernels(new, new)
    assert not compare_kernels(KernelTable(), new)


def test_the_store_keeps_the_table_outside_its_state(shelf, channel, tmp_path):
    wheel = make_wheel(".", files={LIBRARY: gpu_library("gfx942", "gfx950", kernels=FOR_GFX942)})
    shelf("publish", wheel, "-c", CHANNEL)
    store, (entry,) = channel.store, channel.read().current()
    table = blobs.read_kernels(store, CHANNEL, entry)
    assert [(kernel.target, kernel.body) for kernel in table.kernels] == [("gfx950", "empty")]
    assert b"scale" not in store.read(f"{CHANNEL}/state.json").data

    def synced():
        shutil.rmtree(tmp_path / "copy", ignore_errors=True)
        shelf("sync", store.location, tmp_path / "copy")
        copy = Channel(open_location(str(tmp_path / "copy")), CHANNEL)
        return blobs.read_kernels(copy.store, CHANNEL, copy.read().current()[0])

    assert synced() == table
    overwrite(store, entry.path(CHANNEL) + blobs.KERNELS, b"junk")
    assert blobs.KERNELS in shelf("fsck", code=1).out
    store.delete(entry.path(CHANNEL) + blobs.KERNELS)  # as an earlier shelf left it
    assert [finding["problem"] for finding in shelf("fsck", "--fix", "--json").json["findings"]] == ["stale page"]
    assert synced() is None
    shelf("publish", wheel, "-c", CHANNEL)
    assert blobs.read_kernels(store, CHANNEL, entry) == table
