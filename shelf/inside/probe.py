"""Prints what a toolchain holds, as one line of JSON. `shelf.toolchains.facts` describes the result."""

import contextlib
import ctypes
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

ANSWER = "shelf: answer: "
HIP_REDIRECT = {"HIP_CLANG_PATH": "{folder}", "CMAKE_HIP_COMPILER_LAUNCHER": "{launcher}"}
NVCC_REDIRECT = {"PYTORCH_NVCC": "{folder}/nvcc", "CMAKE_CUDA_COMPILER_LAUNCHER": "{launcher}"}
NVCC_REPEATABLE = ("--objdir-as-tempdir", "--frandom-seed")
Found = dict[str, Any]


def output(*argv: object) -> str:
    try:
        done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, errors="replace", check=False)
    except OSError:
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def program(name: str) -> str | None:
    """On PATH, or beside this Python, where a venv's launchers lie even when it is not activated."""
    return shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))


def roots(variables: tuple[str, ...], compiler: str, usual: str) -> list[Path]:
    found = [Path(os.environ[name]) for name in variables if os.environ.get(name)]
    if on_path := shutil.which(compiler):
        found.append(Path(on_path).resolve().parents[1])
    return [*found, Path(usual)]


def device_compiler(folder: Path, drivers: list[str], redirect: dict[str, str]) -> Found:
    return {"folder": str(folder), "programs": programs([str(folder)]), "drivers": drivers, "redirect": redirect}


def nvcc_compiler(nvcc: Path) -> Found:
    manual = output(nvcc, "--help")
    options = [option for option in NVCC_REPEATABLE if option in manual]
    return {**device_compiler(nvcc.parent, ["nvcc"], NVCC_REDIRECT), "options": options}


def hip_version(root: Path) -> str:
    header = read(root / "include/hip/hip_version.h")
    parts = dict(re.findall(r'#define HIP_VERSION_(MAJOR|MINOR|PATCH|GITHASH)\s+"?([\w-]*)', header))
    version = ".".join(parts[name] for name in ("MAJOR", "MINOR", "PATCH") if name in parts)
    return f"{version}-{parts['GITHASH']}" if parts.get("GITHASH") else version


def rocm() -> Found | None:
    prepare, version = [], ""
    candidates = roots(("ROCM_PATH", "ROCM_HOME"), "hipcc", "/opt/rocm")
    if (sdk := program("rocm-sdk")) and (sdk_root := output(sdk, "path", "--root")):
        # The first call unpacks the devel tree, so a fresh container must make it again.
        prepare, version = [[sdk, "path", "--root"]], output(sdk, "version")
        candidates = [Path(sdk_root.splitlines()[-1])]
    root = next((path for path in candidates if hip_version(path) and (path / "bin/hipcc").exists()), None)
    if root is None:
        return None
    build = hip_version(root)
    env = {"ROCM_PATH": str(root), "ROCM_HOME": str(root)}
    named = os.environ.get("HIP_CLANG_PATH") or output(root / "bin/hipconfig", "--hipclangpath")
    clang = next(filter(Path.exists, hip_clangs(root, named)), None)
    if root == Path("/usr") and "HIP_DEVICE_LIB_PATH" not in os.environ:
        # Debian's hipcc finds the device libraries only while ROCM_PATH is unset.
        own = Path(output(clang, "-print-resource-dir") or "/nowhere").glob("amdgcn/bitcode/ocml.bc")
        if bitcode := next(iter([*own, *sorted(root.glob("lib/**/amdgcn/bitcode/ocml.bc"))[::-1]]), None):
            env["HIP_DEVICE_LIB_PATH"] = str(bitcode.parent)
    return {
        "layout": "wheels" if prepare else "debian" if root == Path("/usr") else "classic",
        "root": str(root),
        "version": (version or read(root / ".info/version").strip() or build).partition("-")[0],
        "build": build,
        "env": env,
        "prepare": prepare,
        "compiler": clang and device_compiler(clang.parent, ["clang", "clang++"], HIP_REDIRECT),
        "watched": [str(root / "include/hip/hip_version.h"), *([str(clang)] if clang else [])],
    }


def hip_clangs(root: Path, named: str) -> list[Path]:
    """Where the clang++ under hipcc may be, the likeliest first."""
    installed = re.search(r"InstalledDir: (.+)", output(root / "bin/hipcc", "--version"))
    folders = [*([installed[1]] if installed else []), named, root / "lib/llvm/bin", root / "llvm/bin"]
    return [Path(folder) / "clang++" for folder in folders if folder]


def nvcc_root(root: Path) -> Path:
    """An nvcc can be a script that starts the real one, which then says where it lies."""
    try:
        argv = [str(root / "bin/nvcc"), "--dryrun", "-E", "-x", "cu", "/dev/null"]
        listing = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False).stderr
    except OSError:
        return root
    here = re.search(r"^#\$ _HERE_=(.+)", listing, re.MULTILINE)
    if not here or (root / "include/cuda_runtime.h").exists():
        return root
    return Path(os.path.normpath(here[1])).parent


def cuda() -> Found | None:
    for root in map(nvcc_root, roots(("CUDA_HOME", "CUDA_PATH"), "nvcc", "/usr/local/cuda")):
        nvcc = root / "bin/nvcc"
        if version := re.search(r"\bV(\d+\.\d+\.\d+)", output(nvcc, "--version")):
            return {
                "layout": "classic",
                "root": str(root),
                "version": version[1],
                "build": version[1],
                "env": {"CUDA_HOME": str(root), "CUDA_PATH": str(root)},
                "compiler": nvcc_compiler(nvcc),
                "watched": [str(nvcc)],
            }
    return None


class LinkMap(ctypes.Structure):
    """An item of the loader's list of this process's libraries, as in <link.h>."""

    _fields_ = (
        ("address", ctypes.c_void_p),
        ("path", ctypes.c_char_p),
        ("dynamic", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    )


def loaded_libraries() -> list[str]:
    """By the names under which they were needed. /proc/self/maps has only the files behind those symlinks."""
    names = set()
    address = ctypes.CDLL(None)._handle  # glibc's handle of the program is the head of the list
    while address:
        item = LinkMap.from_address(address)
        name = Path(os.fsdecode(item.path or b"")).name
        if name.startswith("lib"):
            names.add(name)
        address = item.next
    return sorted(names)


def torch_facts(version: str) -> Found:
    installed = {"version": version, "libraries": str(metadata.distribution("torch").locate_file("torch/lib"))}
    try:
        torch = import_module("torch")
        runtimes = {"rocm": torch.version.hip, "cuda": torch.version.cuda}
        return {
            **installed,
            "loads": loaded_libraries(),
            "cxx11_abi": bool(torch._C._GLIBCXX_USE_CXX11_ABI),
            "runtimes": {name: str(built_for) for name, built_for in runtimes.items() if built_for},
        }
    except Exception as error:
        return {**installed, "error": f"{type(error).__name__}: {error}"}


def distributions() -> dict[str, str]:
    found: dict[str, str] = {}
    for distribution in metadata.distributions():
        with contextlib.suppress(KeyError, TypeError, OSError):  # a half-removed package has no metadata
            fields = distribution.metadata
            found.setdefault(re.sub(r"[-_.]+", "-", fields["Name"]).lower(), fields["Version"] or "0")
    return found


def programs(folders: list[str]) -> list[str]:
    names: set[str] = set()
    for folder in folders:
        with contextlib.suppress(OSError):
            names.update(path.name for path in Path(folder).iterdir())
    return sorted(names)


def roots_rustup() -> str:
    """Images install Rust for root. Apptainer runs as another user, or with another home."""
    is_named = "RUSTUP_HOME" in os.environ
    is_apptainer = Path("/.singularity.d").is_dir()
    return "/root/.rustup" if is_apptainer and not is_named and os.access("/root/.rustup", os.R_OK) else ""


def main() -> None:
    installed = distributions()
    runtimes = {name: found for name, found in (("rocm", rocm()), ("cuda", cuda())) if found}
    path = [str(Path(sys.executable).parent), *os.get_exec_path(), *(f"{r['root']}/bin" for r in runtimes.values())]
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    watched = [file for runtime in runtimes.values() for file in runtime.pop("watched")]
    facts = {
        "executable": sys.executable,
        "python": f"cp3{sys.version_info.minor}{'t' if sysconfig.get_config_var('Py_GIL_DISABLED') else ''}",
        "python_version": platform.python_version(),
        "abi": sysconfig.get_config_var("SOABI"),
        "machine": platform.machine(),
        "glibc": platform.libc_ver()[1],
        "compiler": output(*compiler, "--version").partition("\n")[0].partition(" ")[2],
        "named_compilers": {
            name: os.environ.get(name) or sysconfig.get_config_var(name) or "" for name in ("CC", "CXX")
        },
        "runtimes": runtimes,
        "torch": torch_facts(installed["torch"]) if "torch" in installed else None,
        "distributions": installed,
        "programs": programs(path),
        "package_folders": [folder for folder in sys.path if folder.endswith("-packages")],
        "rustup_home": roots_rustup(),
        "cargo_home": os.environ.get("CARGO_HOME") or str(Path("~/.cargo").expanduser()),
        "watched": [*watched, *path, *sys.path, "/etc/ld.so.cache", "/opt/rocm", "/usr/local/cuda"],
    }
    print(f"\n{ANSWER}{json.dumps(facts)}", flush=True)


if __name__ == "__main__":
    del sys.path[0]
    main()
