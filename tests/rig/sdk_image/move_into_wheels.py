"""Runs in the image: moves the real compiler and runtime into `_rocm_sdk_core`, and packs a devel tree of links."""

import os
import shutil
import sys
import sysconfig
import tarfile
from pathlib import Path

VERSION = "10.0.0"
SITE, SCRIPTS = Path(sysconfig.get_path("purelib")), Path(sysconfig.get_path("scripts"))
CORE, DEVEL = SITE / "_rocm_sdk_core", SITE / "_rocm_sdk_devel"
SYSTEM = Path("/usr/lib/x86_64-linux-gnu")
LIBRARIES = ("libamdhip64.so*", "libhiprtc*.so*", "libhsa-runtime64.so*", "libamd_comgr.so*")
CMAKE_PACKAGES = ("hip", "hip-lang", "hiprtc", "hsa-runtime64", "amd_comgr")
PROGRAMS = ("hipcc", "hipconfig", "rocminfo", "rocm_agent_enumerator")
# Debian's CMake files lie one folder deeper, and name its own places.
CMAKE_PATHS = {"lib/x86_64-linux-gnu": "lib", "/../../../../": "/../../../", "/usr/lib/llvm-22": f"{CORE}/lib/llvm"}
CMAKE_ONE_FOLDER_UP = 'get_filename_component(_IMPORT_PREFIX "${_IMPORT_PREFIX}" PATH)\n'


def move(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(source, target)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def fill_core():
    for program in PROGRAMS:
        move(Path("/usr/bin", program), CORE / "bin" / program)
    for pattern in LIBRARIES:
        for library in list(SYSTEM.glob(pattern)):
            move(library, CORE / "lib" / library.name)
    for folder in ("include/hip", "include/hsa", "share/hip"):
        move(Path("/usr", folder), CORE / folder)
    (llvm,) = Path("/usr/lib").glob("llvm-*")
    move(llvm, CORE / "lib/llvm")
    link(CORE / "lib" / llvm.name, CORE / "lib/llvm")  # where Debian's hipcc looks
    (device_libraries,) = CORE.glob("lib/llvm/lib/clang/*/amdgcn")
    link(CORE / "lib/llvm/amdgcn", device_libraries)


def fill_devel():
    for path in [*CORE.glob("bin/*"), *CORE.glob("lib/*"), *CORE.glob("include/*"), *CORE.glob("share/*")]:
        link(DEVEL / path.relative_to(CORE), path)
    link(DEVEL / "llvm", CORE / "lib/llvm")
    link(DEVEL / "amdgcn", CORE / "lib/llvm/amdgcn")
    for package in CMAKE_PACKAGES:
        move(SYSTEM / "cmake" / package, DEVEL / "lib/cmake" / package)
    for path in DEVEL.glob("lib/cmake/*/*.cmake"):
        text = path.read_text().replace(CMAKE_ONE_FOLDER_UP, "", 1)
        for old, new in CMAKE_PATHS.items():
            text = text.replace(old, new)
        path.write_text(text)
    (DEVEL / ".info").mkdir()
    (DEVEL / ".info/version").write_text(f"{VERSION}\n")


def pack_devel():
    (SITE / "rocm_sdk_devel").mkdir()
    with tarfile.open(SITE / "rocm_sdk_devel/_devel.tar", "w") as archive:
        archive.add(DEVEL, DEVEL.name)
    shutil.rmtree(DEVEL)


def add_commands():
    shutil.copy("rocm_sdk.py", SITE)
    for name, function in {"rocm-sdk": "main", **dict.fromkeys(PROGRAMS, "launch")}.items():
        (SCRIPTS / name).write_text(f"#!{sys.executable}\nimport rocm_sdk\nrocm_sdk.{function}()\n")
        (SCRIPTS / name).chmod(0o755)
    for project in ("rocm", "rocm_sdk_core", "rocm_sdk_devel"):
        dist_info = SITE / f"{project}-{VERSION}.dist-info"
        dist_info.mkdir()
        (dist_info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project}\nVersion: {VERSION}\n")


if __name__ == "__main__":
    fill_core()
    fill_devel()
    pack_devel()
    add_commands()
