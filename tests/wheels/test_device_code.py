"""The readers of device code, on what clang and nvcc really emit, and on damaged copies of it."""

import io
import re
import shutil
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shelf.gpu import vendor_of
from shelf.gpu.region import Damaged, Region
from shelf.wheels.binary import MAGICS, read_binary
from shelf.wheels.elf import Elf
from shelf.wheels.rpaths import clearing_edits
from tests.helpers.binaries import cuda_object, gpu_library, hip_object, shared_library
from tests.helpers.bundles import compressed_bundle, plain_bundle
from tests.rig.cache import run

COMPRESS = ("-c", "--offload-compress")
BARE = ("-c", "--offload-device-only", "--no-gpu-bundle-output")
AMD = vendor_of("gfx950")


def region(data):
    return Region(io.BytesIO(data), 0, len(data))


def read(source):
    return read_binary("file", region(source if isinstance(source, bytes) else source.read_bytes()))


def layout(binary):
    assert binary.damage is None
    return [(sorted(bundle.targets), bundle.compression) for bundle in binary.code]


def mixed_library():
    objects = [
        hip_object("gfx950", "gfx942:sramecc+:xnack-"),
        hip_object("gfx942", name="second", flags=COMPRESS, env={"COMPRESSED_BUNDLE_FORMAT_VERSION": "2"}),
        hip_object("gfx90a", "gfx950", name="third", flags=COMPRESS, env={"COMPRESSED_BUNDLE_FORMAT_VERSION": "3"}),
        hip_object("gfx9-4-generic", name="fourth"),
    ]
    return shared_library(objects=objects, rpath="/build:$ORIGIN")


def cuda_library(mode):
    flags = ("-c", f"--compress-mode={mode}", *(["-Xfatbin=-compress-all"] if mode != "none" else []))
    return shared_library(objects=[cuda_object("sm80", "sm90a", "sm100f", "compute90", flags=flags)])


def test_every_bundle_of_a_mixed_file():
    assert layout(read(mixed_library())) == [
        (["gfx942:sramecc+:xnack-", "gfx950"], None),
        (["gfx942"], "zstd"),
        (["gfx90a", "gfx950"], "zstd"),
        (["gfx9-4-generic"], None),
    ]


@pytest.mark.parametrize("flags", ["--offload-new-driver", "-fgpu-rdc", "--offload-new-driver -fgpu-rdc"])
def test_other_drivers(flags):
    assert read(hip_object("gfx942", "gfx950", flags=["-shared", *flags.split()])).targets == ("gfx942", "gfx950")


@pytest.mark.parametrize("arch", ["gfx906", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "gfx9-4-generic"])
def test_bare_code_objects(arch):
    binary = read(hip_object(arch, flags=BARE))
    assert (binary.machine, binary.targets) == (None, (arch,))


def test_files_that_are_a_bundle_or_a_cubin():
    assert read(hip_object("gfx950", flags=["-c", "--offload-device-only"])).targets == ("gfx950",)
    assert read(cuda_object("sm90", "sm100", flags=["-fatbin"])).targets == ("sm100", "sm90")
    assert read(cuda_object("sm90", flags=["-cubin"])).targets == ("sm90",)


@pytest.mark.parametrize(("mode", "compression"), [("none", None), ("speed", "lz4"), ("size", "zstd")])
def test_fat_binaries(cuobjdump, mode, compression):
    library = cuda_library(mode)
    assert layout(read(library)) == [(["compute90", "sm100f", "sm80", "sm90a"], compression)]
    assert sorted(re.findall(r"sm_(\w+)\.cubin", run(cuobjdump, "--list-elf", library))) == ["100", "80", "90a"]


def test_the_empty_fat_binary_of_nvccs_link_step_does_not_count(nvcc, tmp_path):
    libraries = f"-L{nvcc.parent.parent / 'lib'}"
    run(
        nvcc,
        "-shared",
        libraries,
        shutil.copy(cuda_object("sm90"), tmp_path / "kernel.o"),
        "-o",
        tmp_path / "linked.so",
    )
    binary = read(tmp_path / "linked.so")
    assert (len(binary.bundles), binary.targets) == (2, ("sm90",))


BUNDLES = st.tuples(
    st.lists(st.sampled_from(AMD.archs), min_size=1, max_size=5, unique=True),
    st.sampled_from(["hipv4-amdgcn-amd-amdhsa--", "hip-amdgcn-amd-amdhsa--", "hip-amdgcn-amd-amdhsa-"]),
    # Code that looks like the start of a bundle must not be taken for one.
    st.binary(min_size=1) | st.sampled_from([b"CCOB\2\0", b"__CLANG_OFFLOAD_BUNDLE__", bytes(300_000)]),
    st.sampled_from([None, "zlib", "zstd"]),
    st.integers(1, 3),
    st.integers(0, 5000),
)


@given(st.lists(BUNDLES, min_size=1, max_size=5))
def test_any_sequence_of_bundles_reads_back(bundles):
    data = b""
    for archs, prefix, code, method, version, padding in bundles:
        plain = plain_bundle({"host-x86_64-unknown-linux-gnu-": b"", **{prefix + arch: code for arch in archs}})
        data += (compressed_bundle(plain, version, method) if method else plain) + bytes(padding)
    assert layout(read(data)) == [(sorted(archs), method) for archs, _, _, method, _, _ in bundles]


def test_an_empty_entry_is_no_target():
    entries = {"hipv4-amdgcn-amd-amdhsa--gfx950": b"", "hipv4-amdgcn-amd-amdhsa--gfx942": b"code"}
    assert read(plain_bundle(entries)).targets == ("gfx942",)


@cache
def samples():
    """Each file with the offsets of its bytes that are not padding."""
    plain = plain_bundle({"hip-amdgcn-amd-amdhsa--gfx950": b"code"})
    files = [path.read_bytes() for path in (mixed_library(), cuda_library("speed"), cuda_library("size"))]
    files += [Elf(region(data)).section(name).peek(0, 1 << 20) for data, name in zip(files, SECTIONS, strict=True)]
    files += [compressed_bundle(plain, version, method) for version in (1, 3) for method in ("zlib", "zstd")]
    return [(data, [offset for offset, byte in enumerate(data) if byte]) for data in files]


SECTIONS = (".hip_fatbin", ".nv_fatbin", ".nv_fatbin")


@settings(max_examples=1500)
@given(st.integers(0, 9), st.randoms(use_true_random=True))
def test_damaged_bytes_never_crash_or_hang(sample, random):
    original, offsets = samples()[sample]
    data = bytearray(original)
    for _ in range(random.choice([1, 3, 30])):
        offset = random.choice(random.choice([offsets, offsets[:150], offsets[-300:]]))
        junk = random.choice([random.randbytes(1), b"\xff" * 8, bytes(8), b"\xff\xff\xff\x7f"])
        data[offset : offset + len(junk)] = junk
    data = bytes(data[: random.choice([len(data), len(data), random.randrange(len(data))])])
    if data.startswith(MAGICS):
        binary = read(data)
        assert binary.damage or binary.machine or binary.bundles
        if binary.rpaths and not binary.damage:
            try:
                assert all(edit.offset + len(edit.data) <= len(data) for edit in clearing_edits(Elf(region(data))))
            except Damaged as error:
                assert str(error)


@given(st.floats(0.01, 0.99))
def test_a_truncated_library_is_always_noticed(share):
    data = gpu_library("gfx950").read_bytes()
    assert "cut short" in read(data[: int(len(data) * share)]).damage
