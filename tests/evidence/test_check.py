"""Each kind of finding, with a virtual environment as the image and this machine's loader."""

import platform
import sys
from pathlib import Path

import pytest

from tests.helpers.stand_ins import (
    PYTHON,
    SET_DEVICE,
    SET_DEVICE_READABLE,
    TORCH,
    WARN,
    built_wheel,
    distribution,
    host_toolchain,
    library,
    loads_by_itself,
    torch_extension,
    torch_files,
    write_files,
)
from tests.helpers.wheels import make_wheel, read_zip

pytestmark = pytest.mark.usefixtures("build_host")

CHANNEL = "lab-gfx950"


@pytest.fixture
def check(shelf):
    """Publishes wheels, and checks their channel."""

    def run(*wheels, code=1, channel=CHANNEL, options=()):
        shelf("publish", *wheels, "--channel", channel)
        return shelf("check", channel, "--json", *options, code=code).json

    return run


def found(report):
    return [(finding["code"], finding["message"]) for finding in report["findings"]]


def loads(report):
    return {wheel["filename"].partition("-")[0]: wheel["load"] for wheel in report["wheels"]}


def versioned(soname, version, symbol):
    script = Path(f"{version}.map").absolute()
    script.write_text(f"{version} {{ global: {symbol}; }};")
    return library(defines=[symbol], soname=soname, flags=[f"-Wl,--version-script={script}"])


def smoke(name, body):
    return {f"{name}-1.0.dist-info/shelf-smoke.py": f"import ctypes, os, sys\ndef load():\n    {body}\n"}


def test_flash_attention_1783_names_the_symbol_and_both_torches(shelf):
    host_toolchain(torch_files("2.10.0+rocm7.2", [WARN]))
    shelf("publish", torch_extension(), "--channel", CHANNEL)
    out = shelf("check", CHANNEL, "--toolchain", "lab", code=1).out
    assert f"(built against torch {TORCH}; the image has torch 2.10.0+rocm7.2)\n      {SET_DEVICE_READABLE}\n" in out
    assert f"Rebuild attn: shelf build attn --arch gfx950 --python 3.{PYTHON[3:]} --toolchain lab\n" in out
    assert "c10::warn" not in out
    assert f"{CHANNEL} does not fit" in out


def test_flash_attention_1644_an_extension_that_loads_only_after_torch_passes(check):
    host_toolchain(torch_files())
    wheel = torch_extension()
    Path("alone.so").write_bytes(next(data for name, data in read_zip(wheel).items() if name.endswith(".so")))
    assert not loads_by_itself("./alone.so")
    report = check(wheel, code=0)
    assert (found(report), loads(report)) == ([], {"attn": "passed"})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (lambda: torch_files(abi=False), "a torch with the C++11 ABI, and the image's is without it"),
        (lambda: torch_files("2.9.1"), f"torch {TORCH}, and the image has torch 2.9.1"),
        (lambda: torch_files() | {"torch/__init__.py": "raise OSError('no libmpi')"}, "import: OSError: no libmpi"),
        (dict, f"needs torch {TORCH}, and the image has none"),
    ],
)
def test_another_torch_is_one_finding(check, files, message):
    host_toolchain(files())
    ((code, text),) = found(check(torch_extension()))
    assert code == "torch" and text.endswith(message)


def test_another_python_machine_or_glibc_by_the_tags(check):
    host_toolchain()
    other = f"cp3{sys.version_info.minor + 1}"
    report = check(
        built_wheel("later", {"later.so": library()}, python=other),
        make_wheel("dist", "modern", metadata="Requires-Python: >=3.99"),
        make_wheel("dist", "arm", tag="py3-none-linux_aarch64"),
        make_wheel("dist", "newer", tag="py3-none-manylinux_2_99_x86_64"),
    )
    assert sorted(found(report)) == [
        ("glibc", f"is tagged for glibc 2.99, and the image has {platform.libc_ver()[1]}"),
        ("machine", "is built for linux_aarch64, and the image is for x86_64"),
        ("python", f"is built for {other}, and the image's Python is {PYTHON}"),
        ("python", f"requires Python >=3.99, and the image has {platform.python_version()}"),
    ]
    assert [finding["recipe"] for finding in report["findings"] if finding["recipe"]] == ["later"]
    assert "arm was uploaded" in next(item["cure"] for item in report["findings"] if item["code"] == "machine")


def test_versions_of_glibc_and_libstdcxx_that_the_image_lacks(check):
    host_toolchain()
    future = [
        versioned("libm.so.6", "GLIBC_2.99", "new_maths"),
        versioned("libstdc++.so.6", "GLIBCXX_3.4.99", "new_io"),
    ]
    report = check(built_wheel("demo", {"demo.so": library(calls=["new_maths", "new_io"], needed=future)}))
    messages = dict(found(report))
    assert set(messages) == {"glibc", "libstdc++"}
    assert messages["glibc"].startswith("needs GLIBC_2.99 of libm.so.6, and the image's goes up to GLIBC_2.")
    assert messages["libstdc++"].startswith(
        "needs GLIBCXX_3.4.99 of libstdc++.so.6, and the image's goes up to GLIBCXX_3"
    )
    assert loads(report) == {"demo": "not run"}


def test_libraries_that_are_absent_or_broken_and_one_that_an_rpath_finds(check, shelf):
    blas = library(defines=["gemm"], soname="librocblas.so.5")
    broken = library(soname="librccl.so.1", needed=["libgone.so.1"])
    host_toolchain({"_rocm_sdk_core/lib/librocblas.so.5": blas, "_rocm_sdk_core/lib/librccl.so.1": broken})
    needed = [blas, broken, "libMIOpen.so.1"]
    binary = library(calls=["gemm"], needed=needed, rpath="$ORIGIN/../_rocm_sdk_core/lib")
    (_, first), (_, second) = found(check(built_wheel("demo", {"demo/core.so": binary})))
    assert first.startswith("needs librccl.so.1, which does not load in the image: libgone.so.1: cannot open")
    assert second == "needs libMIOpen.so.1, which the image lacks"
    assert loads(shelf("check", CHANNEL, "--unused", "demo/c*", "--json").json) == {"demo": "passed"}


def test_an_absent_library_is_reported_once_and_without_its_symbols(check):
    host_toolchain()
    binary = library(calls=["hipfftCreate"], needed=["libhipfft.so.0"])
    report = check(built_wheel("demo", dict.fromkeys(["a.so", "b.so", "c.so"], binary)))
    assert found(report) == [("library", "needs libhipfft.so.0, which the image lacks; likewise for 2 more")]


def test_symbols_come_from_all_of_the_wheels_libraries_and_from_the_interpreter(check):
    host_toolchain()
    core = {"engine/libengine.so": library(defines=["engine_run"])}
    library_path = "__import__('engine').__path__[0] + '/libengine.so'"
    preload = smoke("engine", f"ctypes.CDLL({library_path}, os.RTLD_GLOBAL)")
    extension = {"engine/ext.abi3.so": library(calls=["engine_run", "PyErr_Occurred"])}
    report = check(
        built_wheel("engine", core | extension | preload),
        built_wheel("stranger", {"stranger.abi3.so": library(calls=["engine_run", "PyGone", "f"])}),
    )
    assert [(item["recipe"], item["symbols"]) for item in report["findings"]] == [
        ("stranger", ["PyGone", "engine_run", "f"])
    ]
    assert loads(report) == {"engine": "passed", "stranger": "not run"}


@pytest.mark.parametrize(("symbols", "lacking"), [([SET_DEVICE], []), ([WARN], [[SET_DEVICE_READABLE]])])
def test_an_absent_driver_is_no_finding_and_hides_none(check, symbols, lacking):
    host_toolchain(torch_files(symbols=symbols, hip=None, cuda="13.0"))
    binary = library(calls=["cuInit", SET_DEVICE], needed=["libcuda.so.1", "libc10.so"])
    wheel = built_wheel("demo", {"demo.so": binary}, arch="sm90", torch=TORCH)
    report = check(wheel, channel="lab-sm90", code=len(lacking))
    assert [finding["symbols"] for finding in report["findings"]] == lacking
    has_driver = loads_by_itself("libcuda.so.1")
    assert loads(report) == {"demo": "passed" if has_driver and not lacking else "not run"}


def test_requirements_are_met_by_the_image_or_by_what_is_published(check):
    host_toolchain(distribution("numpy", "1.26.4") | distribution("tqdm", "4.0"))
    met = ["tqdm", "helper>=1", 'pywin32; sys_platform == "win32"', 'sphinx; extra == "docs"']
    demo = make_wheel("dist", "demo", requires=[*met, "numpy>=2", "einops", "triton", "torch"])
    report = check(demo, make_wheel("dist", "helper"))
    assert [(item["severity"], item["message"].partition(", which")[0]) for item in report["findings"]] == [
        ("error", "requires numpy>=2, and the image has numpy 1.26.4"),
        ("error", "requires einops"),
        ("warning", "requires triton"),
        ("error", "requires torch"),
    ]


def test_a_release_loads_with_its_own_dependencies_and_no_index(shelf, monkeypatch):
    host_toolchain()
    host_toolchain(distribution("helper", "2.0"), name="next")
    shelf("publish", built_wheel("demo", smoke("demo", "import helper"), requires=["helper"]), "--channel", CHANNEL)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(make_wheel("public", "helper").parent.absolute()))
    assert [code for code, _ in found(shelf("check", CHANNEL, "--json", code=1).json)] == ["requirement", "load"]
    shelf("release", "create", f"{CHANNEL}-v1.0.0")
    monkeypatch.delenv("PIP_FIND_LINKS")
    report = shelf("check", f"{CHANNEL}-v1.0.0", "--toolchain", "next", "--json").json
    assert loads(report) == {"demo": "passed"}
    assert found(report) == [("replaces", "would replace the image's own helper 2.0")]


def test_a_failed_load_is_put_down_to_its_wheel(check):
    host_toolchain()
    crash = library(source="void abort(void); __attribute__((constructor)) void start(void) { abort(); }")
    report = check(built_wheel("crash", {"crash.so": crash}), built_wheel("sound", {"sound.so": library()}))
    message = "Fatal Python error: Aborted, on loading crash.so. If the image never loads that, declare it unused"
    assert found(report) == [("load", message)]
    assert loads(report) == {"crash": "failed", "sound": "passed"}


def test_wheels_that_load_only_apart(check):
    host_toolchain()
    claim = "assert not hasattr(sys, 'claimed'), 'registered twice'; sys.claimed = True"
    report = check(built_wheel("one", smoke("one", claim)), built_wheel("two", smoke("two", claim)))
    assert found(report) == [("load", "it loads alone, but not with the others: AssertionError: registered twice")] * 2


@pytest.mark.parametrize(("built", "severity"), [("rocm 5.7.1", "error"), ("rocm 99.0.2", "warning")])
def test_another_gpu_runtime(check, built, severity):
    host_toolchain(torch_files(hip="99.1.0"))
    report = check(built_wheel("demo", {"demo.so": library()}, gpu_runtime=built), code=severity == "error")
    assert [(item["code"], item["severity"]) for item in report["findings"]] == [("gpu-runtime", severity)]


def test_an_image_whose_own_library_crashes(shelf):
    crash = "void abort(void); __attribute__((constructor)) void start(void) { abort(); }"
    write_files("libs", {"librccl.so.1": library(source=crash)})
    host_toolchain(env=f'LD_LIBRARY_PATH = "{Path("libs").absolute()}"')
    shelf("publish", built_wheel("demo", {"demo.so": library(needed=["librccl.so.1"])}), "--channel", CHANNEL)
    report = shelf("check", CHANNEL, "--json", code=1).json
    message = "needs librccl.so.1, which does not load in the image: loading it ends the process"
    assert found(report) == [("library", message)]


def test_wrong_names(shelf):
    shelf("publish", make_wheel("dist"), "--channel", CHANNEL)
    assert f"Did you mean {CHANNEL}?" in shelf("check", "lap-gfx950", code=2).err
    assert "Did you mean rocm10?" in shelf("check", CHANNEL, "--toolchain", "rocm1", code=2).err
    assert "--image or --toolchain" in shelf("check", CHANNEL, code=2).err
