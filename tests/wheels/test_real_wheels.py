"""Wheels that others built and published."""

import re
import zipfile
from collections import Counter

import pytest
from installer.sources import WheelFile

from shelf.wheels.kernels.table import code_objects_for
from shelf.wheels.record import Expectations
from shelf.wheels.scan import scan_wheel
from shelf.wheels.verify import verify
from tests.helpers.real_wheels import bitsandbytes_wheel, cupy_wheel
from tests.rig.cache import run
from tests.rig.downloads import pypi_file

ROCM64 = "bitsandbytes/libbitsandbytes_rocm64.so"


@pytest.fixture(scope="module")
def bitsandbytes():
    return scan_wheel(bitsandbytes_wheel())


def errors(report, arch, **options):
    return [(f.code, f.path) for f in verify(report, arch, **options) if f.severity == "error"]


def test_bitsandbytes_rocm_builds(bitsandbytes):
    builds = {binary.path.rpartition("_")[2]: binary for binary in bitsandbytes.binaries}
    builds = [builds[f"rocm{version}.so"] for version in (64, 70, 715)]
    assert [(len(b.targets), "gfx950" in b.targets) for b in builds] == [(14, False), (15, True), (25, True)]
    assert all([bundle.compression for bundle in build.bundles] == ["zstd", "zstd"] for build in builds)


def test_bitsandbytes_is_judged_by_the_builds_for_the_archs_vendor(bitsandbytes):
    assert errors(bitsandbytes, "gfx942") == errors(bitsandbytes, "sm90") == []
    assert errors(bitsandbytes, "gfx950") == [("wrong-arch", ROCM64)]
    assert errors(bitsandbytes, "gfx950", unused=["*_rocm6*"]) == []
    assert [code for code, _ in errors(bitsandbytes, "gfx906", unused=["*_rocm6*"])] == ["wrong-arch"] * 3


def test_cuobjdump_agrees_on_bitsandbytes(bitsandbytes, cuobjdump, tmp_path):
    # cuobjdump 13 gives up on the cubins of CUDA 12.1.
    builds = [binary for binary in bitsandbytes.binaries if re.search("_cuda(?!121)", binary.path)]
    assert len(builds) == 6
    for build in builds:
        with zipfile.ZipFile(bitsandbytes.path) as archive:
            listing = run(cuobjdump, "--list-elf", "--list-ptx", archive.extract(build.path, tmp_path))
        entries = re.findall(r"\.sm_(\w+)\.(cubin|ptx)$", listing, re.MULTILINE)
        theirs = Counter({"cubin": "sm", "ptx": "compute"}[kind] + number for number, kind in entries)
        assert Counter(target for bundle in build.bundles for target in bundle.targets) == theirs


def test_cupys_kernels(shelf):
    kernels = shelf("inspect", cupy_wheel(), "--kernels", "--arch", "gfx950", "--json").json["kernels"]
    assert Counter(kernel["body"] for kernel in kernels) == {"code": 2168, "empty": 88}
    assert len([kernel for kernel in kernels if kernel["spills"]]) == 62


def test_what_bitsandbytes_registers_is_what_its_code_holds(bitsandbytes):
    builds = [binary for binary in bitsandbytes.binaries if binary.code]
    assert len(builds) == 13
    for build in builds:
        arch = "sm90" if "cuda" in build.path else "gfx942"
        assert build.registered == {each.symbol for code in code_objects_for(build, arch) for each in code.kernels}


# amd-mori leaves libpci, and gRPC with what that needs, to the image.
MORI_NEEDS = ["libpci.so.*", "libgrpc*", "libgpr.so.*", "libprotobuf.so.*", "libabsl_*", "libupb.so.*", "libre2.so.*"]
MORI_NEEDS += ["libaddress_sorting.so.*", "libcares.so.*", "libssl.so.*", "libcrypto.so.*"]


@pytest.mark.parametrize(
    ("requirement", "platform", "in_image"),
    [
        ("jax-rocm10-plugin==0.12.1.post1", "manylinux_2_27_x86_64", []),
        # Its manylinux tag was edited in after RECORD was written.
        ("amd-mori==1.2.4", "manylinux_2_39_x86_64", MORI_NEEDS),
    ],
)
def test_other_rocm_wheels_pass(requirement, platform, in_image):
    report = scan_wheel(pypi_file(requirement, python="3.12", platform=platform))
    with_kernels = tuple(binary.path for binary in report.binaries if binary.registered)
    assert with_kernels
    assert errors(report, "gfx950", expect=Expectations(device_code=with_kernels), image_libraries=in_image) == []


def test_cupy_is_inspected_repaired_and_verified(shelf, tmp_path):
    before = shelf("inspect", cupy_wheel(), "--json").json["binaries"]
    targets = "gfx1030 gfx1100 gfx1101 gfx1200 gfx1201 gfx908 gfx90a gfx942 gfx950"
    assert [" ".join(binary["targets"]) for binary in before if binary["targets"]] == [targets] * 3
    assert len([binary for binary in before if binary["rpaths"]]) == 61

    repaired = tmp_path / shelf("repair", cupy_wheel(), "-w", "out").out.strip()
    assert repaired.stat().st_size < 1.02 * cupy_wheel().stat().st_size
    with WheelFile.open(repaired) as source:
        source.validate_record()
    after = shelf("inspect", repaired, "--json").json["binaries"]
    assert after == [binary | {"rpaths": [p for p in binary["rpaths"] if p.startswith("$ORIGIN")]} for binary in before]
    assert shelf("verify", repaired, "--arch", "MI355X").err == ""
