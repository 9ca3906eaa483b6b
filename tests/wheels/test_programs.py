"""Programs in a wheel are checked and repaired as its libraries are. Each repaired one is installed and run."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from shelf.wheels.repair import repair_wheel
from shelf.wheels.rewrite import rewrite_wheel
from shelf.wheels.scan import scan_wheel
from shelf.wheels.verify import verify
from tests.helpers.binaries import program, shared_library
from tests.helpers.wheels import make_wheel, read_zip

SITE = f"venv/lib/python3.{sys.version_info.minor}/site-packages"


def core(answer=42):
    return shared_library(f"int answer(void) {{ return {answer}; }}", soname="libcore.so.1")


def findings(wheel, **options):
    return [f"{each.severity} {each.code}" for each in verify(scan_wheel(wheel), "gfx950", **options)]


def exit_status(wheel, command):
    uv = [sys.executable, "-m", "uv", "--quiet", "--no-cache"]
    subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, "venv"], check=True)
    subprocess.run([*uv, "pip", "install", "--python", "venv", "--no-index", wheel], check=True)
    return subprocess.run([command], capture_output=True).returncode


@pytest.mark.parametrize(
    ("member", "library", "command"),
    [
        ("demo/bin/tool", "demo/lib/libcore.so.1", f"{SITE}/demo/bin/tool"),
        ("demo/bin/tool", "demo/lib/libcore.so.1.2.3", f"{SITE}/demo/bin/tool"),
        ("demo-1.0.data/scripts/tool", "demo/lib/libcore.so.1", "venv/bin/tool"),
        ("demo-1.0.data/data/bin/tool", "demo/lib/libcore.so.1", "venv/bin/tool"),
        ("demo-1.0.data/scripts/tool", "demo-1.0.data/data/lib/libcore.so.1", "venv/bin/tool"),
    ],
)
def test_a_program_that_reached_the_wheels_library_in_a_build_folder(member, library, command):
    """ROCm/AMDMIGraphX#5235"""
    wheel = make_wheel(".", files={member: program(needed=[core()], rpath="/b"), library: core()})
    assert "error unreachable-library" in findings(wheel)
    assert exit_status(wheel, command) == 127

    report = repair_wheel(wheel, Path("out"))
    assert (report, findings(report.path)) == (scan_wheel(report.path), [])
    assert exit_status(report.path, command) == 42
    assert rewrite_wheel(wheel, Path("again")).sha256 == report.sha256
    assert repair_wheel(report.path, Path("twice")).sha256 == report.sha256


@pytest.mark.parametrize(("tags", "status"), [("--enable-new-dtags", 127), ("--disable-new-dtags", 43)])
def test_only_an_rpath_is_handed_down_to_libraries(tags, status):
    inner = shared_library("int inner(void) { return 43; }", soname="libinner.so")
    outer = shared_library("int inner(void); int answer(void) { return inner(); }", soname="libo.so", needed=[inner])
    tool = program(needed=[outer], rpath="$ORIGIN/lib", flags=[f"-Wl,{tags}"])
    wheel = make_wheel(".", files={"demo/tool": tool, "demo/lib/libo.so": outer, "demo/lib/libinner.so": inner})
    assert exit_status(wheel, f"{SITE}/demo/tool") == status
    assert findings(wheel) == ["error unreachable-library"] * (status == 127)
    assert exit_status(repair_wheel(wheel, Path("out")).path, f"{SITE}/demo/tool") == 43


def test_of_two_namesakes_the_build_folder_tells_which_is_meant():
    files = {"demo/cpu/libcore.so.1": core(1), "demo/gpu/libcore.so.1": core(2)}
    wheel = make_wheel(".", files=files | {"demo/tool": program(needed=[core()], rpath="/build/gpu")})
    assert exit_status(repair_wheel(wheel, Path("out")).path, f"{SITE}/demo/tool") == 2
    wheel = make_wheel(".", files=files | {"demo/tool": program(needed=[core()], rpath="/build")})
    assert findings(repair_wheel(wheel, Path("out")).path) == ["error unreachable-library"]


def test_a_command_that_spells_out_site_packages_is_sound():
    tool = program(needed=[core()], rpath=f"$ORIGIN/../{SITE.removeprefix('venv/')}/demo")
    wheel = make_wheel(".", files={"demo-1.0.data/scripts/tool": tool, "demo/libcore.so.1": core()})
    assert (findings(wheel), exit_status(wheel, "venv/bin/tool")) == ([], 42)


def test_an_extension_is_led_to_the_wheels_library_too():
    extension = shared_library("", needed=[core()], rpath="/build/lib")
    wheel = make_wheel(".", files={"demo/_C.abi3.so": extension, "demo/lib/libcore.so.1": core()})
    assert rewrite_wheel(wheel, Path("out"), python="cp312").binaries[0].rpaths == ("$ORIGIN/lib",)


def test_a_program_becomes_executable():
    wheel = make_wheel(".", files={"demo/tool": program()})
    members = read_zip(wheel)
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    assert exit_status(repair_wheel(wheel, Path("out")).path, f"{SITE}/demo/tool") == 42


def test_the_loaders_rules_hold_for_programs():
    data = bytearray(program().read_bytes())
    data[54] += 8  # the size of a program header
    assert findings(make_wheel(".", files={"demo/tool": data})) == ["error unloadable"]
    elsewhere = program(flags=["-Wl,--dynamic-linker=/build/sysroot/ld.so"])
    assert findings(make_wheel(".", files={"demo/tool": elsewhere})) == ["warning unloadable"]
    assert findings(make_wheel(".", files={"demo/tool": program(flags=["-Wl,-z,execstack"])})) == []
