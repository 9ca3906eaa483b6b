import hashlib
import struct

import pytest

from shelf.wheels.record import Expectations
from shelf.wheels.scan import scan_wheel
from shelf.wheels.verify import require_sound, verify
from shelf_index.errors import Refused
from tests.helpers.binaries import cuda_object, gpu_library, hip_object, program, shared_library
from tests.helpers.wheels import make_record, make_wheel, read_zip, record_hash, tamper

EXTENSION = "demo/_C.cpython-312-x86_64-linux-gnu.so"
RECORD = "demo-1.0.dist-info/RECORD"
KERNELS = Expectations(device_code=("demo/_C.*.so",))


def summary(wheel, arch="gfx950", **options):
    return [f"{finding.severity} {finding.code}" for finding in verify(scan_wheel(wheel), arch, **options)]


def refusal(wheel, arch="gfx950", **options):
    with pytest.raises(Refused) as error:
        require_sound(scan_wheel(wheel), arch, **options)
    return str(error.value)


@pytest.fixture
def wheel_of(tmp_path):
    """A wheel with this extension, or with these files."""
    return lambda files, **options: make_wheel(
        tmp_path, files=files if isinstance(files, dict) else {EXTENSION: files}, **options
    )


def test_a_sound_wheel(wheel_of):
    wheel = wheel_of(gpu_library("gfx950", "gfx942", needed=["libamdhip64.so.7", "libc10.so"]))
    assert summary(wheel, expect=KERNELS) == summary(wheel, "gfx942") == []
    assert scan_wheel(wheel).links_torch


def test_every_bundle_must_cover_the_arch(wheel_of):
    wheel = wheel_of(shared_library(objects=[hip_object("gfx950", "gfx942"), hip_object("gfx942", name="second")]))
    assert f"{EXTENSION}: has no kernels for gfx950 in 1 of its 2 bundles, only for gfx942" in refusal(wheel)
    assert summary(wheel, "gfx942") == []


def test_binaries_are_found_by_content(wheel_of):
    assert "demo/bin/tool: has no kernels for gfx950" in refusal(wheel_of({"demo/bin/tool": gpu_library("gfx942")}))


@pytest.mark.parametrize(
    ("library", "arch", "findings"),
    [
        (lambda: gpu_library("gfx9-4-generic"), "gfx950", []),
        (lambda: gpu_library("gfx950:xnack+"), "gfx950", ["warning needs-mode"]),
        (lambda: gpu_library("sm80"), "sm86", []),
        (lambda: gpu_library("sm90"), "sm100", ["error wrong-arch"]),
        (lambda: gpu_library("sm80", "compute80"), "sm90", ["error needs-jit"]),
        (lambda: gpu_library("sm80", "compute80"), "sm89", []),
        (lambda: gpu_library("sm90"), "gfx950", ["error wrong-vendor"]),
        (lambda: gpu_library("gfx950"), "sm90", ["error wrong-vendor"]),
        (lambda: shared_library(needed=["libcudart.so.13"]), "gfx950", ["error wrong-vendor"]),
        (lambda: shared_library(needed=["libamdhip64.so.7"]), "sm90", ["error wrong-vendor"]),
        (lambda: shared_library(needed=["libamdhip64.so.7"]), "gfx950", []),
    ],
)
def test_archs_and_vendors(wheel_of, library, arch, findings):
    assert summary(wheel_of(library()), arch) == findings


def test_loose_code_objects_are_judged_as_a_set(wheel_of):
    bare = ("-c", "--offload-device-only", "--no-gpu-bundle-output")
    files = {f"demo/{arch}/kernel.co": hip_object(arch, flags=bare) for arch in ("gfx942", "gfx950")}
    wheel = wheel_of(files | {"demo/kernel.cubin": cuda_object("sm90", flags=["-cubin"])}, tag="py3-none-any")
    assert summary(wheel) == ["warning other-vendor"]
    assert "only for gfx942, gfx950" in refusal(wheel, "gfx90a")


def test_a_shim_does_not_pass_for_its_extension(wheel_of):
    """ROCm/apex#291"""
    pattern = "apex/fused_weight_gradient_mlp_cuda.*.so"
    record = make_record(expect=Expectations(files=(pattern,)))
    wheel = wheel_of({"fused_weight_gradient_mlp_cuda.py": ""}, tag="cp312-cp312-linux_x86_64", record=record)
    assert f"{pattern}: is expected but not in the wheel" in refusal(wheel)
    assert summary(wheel, expect=Expectations()) == ["warning tags"]


def test_missing_kernels(wheel_of):
    assert "must hold kernels for gfx950, but holds none" in refusal(wheel_of(shared_library()), expect=KERNELS)
    assert summary(wheel_of({"demo/a.py": ""}), expect=KERNELS) == ["error missing-file"]


def test_expectations_see_through_the_data_folder(wheel_of):
    assert summary(wheel_of({f"demo-1.0.data/platlib/{EXTENSION}": gpu_library("gfx950")}), expect=KERNELS) == []


def test_split_off_kernels_are_named_as_such(wheel_of):
    """A stand-in for what ROCm's kpack tool leaves."""
    library = shared_library(
        'asm(".section .hip_fatbin,\\"a\\",@nobits;.zero 64;.section .rocm_kpack_ref;.byte 1;.text");'
    )
    assert "in .kpack files that the wheel lacks" in refusal(wheel_of(library), expect=KERNELS)
    wheel = wheel_of({EXTENSION: library, "demo/.kpack/gfx950.kpack": "x"})
    assert summary(wheel, expect=KERNELS) == ["warning external-kernels"]


def test_a_damaged_bundle_is_a_finding(wheel_of):
    data = gpu_library("gfx950").read_bytes().replace(b"BUNDLE__" + struct.pack("<Q", 2), b"BUNDLE__" + b"\xff" * 8)
    assert summary(wheel_of(data), expect=KERNELS) == ["error damaged"]


@pytest.mark.parametrize(
    ("path", "soname"),
    [("demo.libs/libamdhip64-1a2b3c4d.so.7.0", None), ("demo/libtorch_cpu.so", None), ("demo/x", "librocblas.so.5")],
)
def test_a_bundled_runtime(wheel_of, path, soname):
    files = {path: shared_library(soname=soname)}
    assert f"{path}: belongs to the image" in refusal(wheel_of(files))
    assert summary(wheel_of(files, name="torch")) == []


def test_an_unresolved_library(wheel_of):
    library = shared_library(needed=["libaio.so.1", "libz.so.1"])
    assert "needs libaio.so.1, which neither" in refusal(wheel_of(library))
    assert summary(wheel_of(library), image_libraries=["libaio.so*"]) == []
    assert summary(wheel_of(library, record=make_record(image_libraries=("libaio.so.1",)))) == []


@pytest.mark.parametrize(
    ("rpath", "findings"),
    [
        ("$ORIGIN/lib", []),
        ("${ORIGIN}/../demo/lib/", []),
        ("$ORIGIN", ["warning unreachable-library"]),
        ("/build/lib", ["warning unreachable-library", "warning rpath"]),
    ],
)
def test_a_library_of_its_own(wheel_of, rpath, findings):
    core = shared_library(soname="libcore.so")
    assert (
        summary(wheel_of({EXTENSION: shared_library(needed=[core], rpath=rpath), "demo/lib/libcore.so": core}))
        == findings
    )


@pytest.mark.parametrize(
    ("path", "tag", "findings"),
    [
        (EXTENSION, "cp310-cp310-linux_x86_64", ["error tags"]),
        (EXTENSION, "cp312-abi3-linux_x86_64", ["error tags"]),
        (EXTENSION, "py3-none-linux_x86_64", ["error tags"]),
        (EXTENSION, "cp312-cp312-linux_aarch64", ["error tags"]),
        (EXTENSION, "cp312-cp312-manylinux_2_28_x86_64", []),
        (EXTENSION, "cp312-none-linux_x86_64", []),
        ("demo/_C.abi3.so", "cp312-cp312-linux_x86_64", []),
        ("demo/libdemo.so", "py3-none-any", ["error tags"]),
    ],
)
def test_tags_against_contents(wheel_of, path, tag, findings):
    assert summary(wheel_of({path: shared_library()}, tag=tag)) == findings


def test_a_manylinux_tag_that_promises_too_much_is_refused_and_repaired(wheel_of, shelf):
    wheel = wheel_of({"demo/tool": program()}, tag="py3-none-manylinux2014_x86_64")
    assert "needs glibc 2.34, but the wheel's tag promises 2.17" in refusal(wheel)
    assert summary(wheel, unused=["demo/tool"]) == ["warning tags"]
    shelf("verify", shelf("repair", wheel).out.strip(), "--arch", "gfx950")


def test_a_wheel_for_another_system_is_refused(wheel_of):
    assert "nothing installs it on Linux" in refusal(wheel_of({"demo/_C.pyd": "MZ"}, tag="cp312-cp312-win_amd64"))


def test_copies_for_several_pythons_must_serve_an_exact_tag(wheel_of):
    files = {EXTENSION.replace("312", minor): shared_library() for minor in ("310", "311")}
    assert summary(wheel_of(files, tag="py3-none-linux_x86_64")) == ["warning tags"]
    assert summary(wheel_of(files, tag="cp312-cp312-linux_x86_64")) == ["error tags"]


def calling(*symbols, attribute=""):
    declared = "".join(f"{attribute} void {name}(void);" for name in symbols)
    return shared_library(f"{declared} void PyInit__C(void) {{ {''.join(f'{name}();' for name in symbols)} }}")


def test_an_abi3_tag_is_held_against_the_symbols(wheel_of):
    """rapidsai/ucxx#723"""
    files = {"demo/_C.abi3.so": calling("PyErr_GetRaisedException", "PyLong_FromLong", "_Py_Dealloc")}
    message = refusal(wheel_of(files, tag="cp311-abi3-linux_x86_64"))
    assert "needs Python 3.12 for PyErr_GetRaisedException, but the wheel is tagged cp311-abi3" in message
    assert summary(wheel_of(files, tag="cp312-abi3-linux_x86_64")) == []
    assert summary(wheel_of(files, tag="cp311-cp311-linux_x86_64")) == []


@pytest.mark.parametrize("symbol", ["PyUnicode_AsUTF8", "_PyObject_GetDictPtr", "PyCode_NewEmpty"])
def test_abi3_refuses_what_is_in_no_stable_abi_even_in_a_plain_library(wheel_of, symbol):
    wheel = wheel_of({"demo/libcore.so": calling(symbol)}, tag="cp312-abi3-linux_x86_64")
    assert f"uses {symbol}, outside the stable ABI" in refusal(wheel)


def test_abi3_spares_weak_symbols_and_those_of_other_libraries(wheel_of):
    files = {
        "demo/_C.abi3.so": calling("PyShiboken_Init", "PyUnicode_AsUTF8"),
        "demo/libcompat.so": shared_library("void PyUnicode_AsUTF8(void) {}"),
        "demo/_D.abi3.so": calling("PyErr_GetRaisedException", attribute="__attribute__((weak))"),
    }
    assert summary(wheel_of(files, tag="cp310-abi3-linux_x86_64")) == []


def test_jit_alone_is_refused_unless_it_is_meant(wheel_of, shelf, folder):
    wheel = wheel_of(gpu_library("sm80", "compute80"))
    for command in (["verify", wheel, "--arch", "sm100"], ["publish", wheel, "-c", "lab-sm100"]):
        message = shelf(*command, code=1).err
        assert "it holds compute80, sm80" in message
        assert "--jit" in message
        shelf(*command, "--jit")
    assert summary(wheel, "sm100", expect=Expectations(jit=True, device_code=("*.so",))) == ["warning needs-jit"]


def test_spirv_is_jit_too(wheel_of):
    """A stand-in, since this clang has no SPIR-V translator: only the bundle's id is changed."""
    data = hip_object("gfx9-4-generic", flags=["-c", "--offload-device-only"]).read_bytes()
    old = b"amdgcn-amd-amdhsa--gfx9-4-generic"
    wheel = wheel_of({"demo/kernels.hsaco": data.replace(old, b"spirv64v16-amd-amdhsa--amdgcnspirv"[1:])})
    assert "needs JIT: it holds amdgcnspirv" in refusal(wheel)


def test_an_older_gpus_variant_may_need_jit_but_another_module_may_not(wheel_of):
    old, new = gpu_library("sm80", "compute80"), gpu_library("sm90")
    assert summary(wheel_of({"ops_sm80.so": old, "ops_sm90.so": new}), "sm90") == ["warning needs-jit"]
    assert summary(wheel_of({"norm.so": old, "ops.so": new}), "sm90") == ["error needs-jit"]
    wheel = wheel_of({"ops_sm80.so": old, "ops_sm90.so": new})
    assert "error needs-jit" in summary(wheel, "sm90", unused=["ops_sm90.so"])


def test_a_report_tells_whose_device_code_it_holds(wheel_of):
    assert scan_wheel(wheel_of(gpu_library("sm90"))).runtimes == ("cuda",)
    assert scan_wheel(wheel_of(shared_library(needed=["libamdhip64.so.7"]))).runtimes == ()


@pytest.mark.parametrize("filename", ["other-1.0-py3-none-any.whl", "demo-1.0+rocm10-py3-none-any.whl"])
def test_a_filename_that_disagrees_with_metadata(tmp_path, filename):
    assert "but METADATA says demo 1.0" in refusal(make_wheel(tmp_path).rename(tmp_path / filename))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"demo/__init__.py": "changed"}, "does not match its hash"),
        ({"demo/__init__.py": None}, "is in RECORD but not in the wheel"),
        ({"demo/extra.py": ""}, "is not in RECORD"),
        ({RECORD: None}, "is missing"),
        ({RECORD: b"\xff\0,"}, "is not UTF-8 rows"),
        ({RECORD: "demo/__init__.py,md5=abc,1"}, "no SHA-256 or stronger"),
    ],
)
def test_a_wrong_record(tmp_path, changes, cause):
    assert cause in refusal(tamper(make_wheel(tmp_path), changes))


@pytest.mark.parametrize(
    ("old", "new", "findings"),
    [
        (b"linux_", b"manylinux_2_39_", []),
        (b"linux_", b"manylinux2014_", []),
        (b"cp312-cp312-linux_", b"cp311-cp311-manylinux_2_39_", ["error record"]),
        (b"linux_x86_64", b"manylinux_2_39_aarch64", ["error record"]),
        (b"linux_x86_64\n", b"manylinux_2_39_x86_64\nBuild: 1\n", ["error record"]),
    ],
)
def test_record_may_be_older_than_a_manylinux_tag_and_nothing_else(wheel_of, old, new, findings):
    wheel = wheel_of(shared_library())
    name = "demo-1.0.dist-info/WHEEL"
    tamper(wheel, {name: read_zip(wheel)[name].replace(old, new)})
    assert [finding for finding in summary(wheel) if finding.startswith("error")] == findings


def test_a_record_with_another_strong_hash(tmp_path):
    wheel = make_wheel(tmp_path)
    rows = [f"{name},{record_hash(hashlib.sha512(data))},{len(data)}" for name, data in read_zip(wheel).items()]
    assert summary(tamper(wheel, {RECORD: "\r\n".join(rows)})) == []


def test_metadata_that_installers_cannot_read(tmp_path):
    wheel = make_wheel(tmp_path, requires=["torch >= two"], files={"demo-1.0.dist-info/shelf-build.json": "{"})
    assert summary(wheel) == ["error metadata", "error build-record"]


def test_all_findings_come_at_once(wheel_of):
    files = {EXTENSION: gpu_library("gfx942", needed=["libaio.so.1"]), "demo/libc10.so": shared_library()}
    message = refusal(tamper(wheel_of(files), {"extra": ""}), expect=Expectations(files=("demo/missing.so",)))
    assert len(message.splitlines()) == 1 + 5


def test_unused_excuses_no_wrong_record_and_no_expectation(wheel_of):
    wheel = wheel_of(gpu_library("gfx942"))
    assert summary(wheel, unused=["demo/*"]) == ["warning wrong-arch"]
    assert "no kernels for gfx950" in refusal(wheel, unused=["demo/*"], expect=KERNELS)
    assert "RECORD" in refusal(tamper(wheel, {EXTENSION: shared_library()}), unused=["*"])
