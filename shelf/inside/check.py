"""check.py SPEC: checks an installed set of wheels: its requirements, each wheel's load, then all loads at once.

A printed Dockerfile fetches this script by its sha256, so it needs no other file.
"""

import ctypes
import faulthandler
import filecmp
import inspect
import json
import mmap
import os
import re
import runpy
import struct
import subprocess
import sys
import sysconfig
import time
import traceback
from fnmatch import fnmatchcase
from importlib import import_module, machinery, metadata, util
from pathlib import Path, PurePath
from typing import Any

Data = dict[str, Any]
UNMET = re.compile(r"(\S+) \S+ (?:requires|has requirement) ([\w.-]+).*")  # a line of `pip check`
UNMET_FOR_UV = re.compile(r"The package `(\S+)` requires `([\w.-]+).*")
NO_GPU = re.compile(r"No (HIP|CUDA) GPUs|no NVIDIA driver|ErrorNoDevice|no \w+-capable device|\b0 active drivers")
NO_LIBRARY = ("benchmarks", "conftest", "docs", "examples", "scripts", "setup", "test", "tests")
GRAFTED = re.compile(r"-[0-9a-f]{8}[.-]")  # auditwheel puts a hash of the content in the name
PT_INTERP = 3
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def unmet_in(output: str) -> dict[tuple[str, str], str]:
    """By who requires what."""
    lines = list(UNMET_FOR_UV.finditer(output)) or list(UNMET.finditer(output))
    return {(normalised(line[1]), normalised(line[2])): line[0] for line in lines}


def pip_check(pip: list[str]) -> str:
    argv, env = [sys.executable, *pip, "check"], os.environ | {"PIP_QUIET": "0"}
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace", env=env, check=False)
    has_answered = done.stdout or "Error parsing dependencies" in done.stderr
    if done.returncode not in (0, 1) or not has_answered or "Traceback (most recent call last)" in done.stderr:
        cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        sys.exit(f"{done.stderr}\n`pip check` crashed, so the requirements are not judged: {cause}")
    return done.stdout


def uv_check() -> str:
    argv = ["uv", "pip", "check", "--color=never", "--python", sys.executable]
    done = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode not in (0, 1):
        sys.exit(f"{done.stderr}\n`uv pip check` failed, so the requirements are not judged")
    unmet = []
    for line in UNMET_FOR_UV.finditer(done.stderr):
        # uv does not see the system's packages from a virtual environment, though Python may.
        if not (line[0].endswith("not installed") and any(metadata.distributions(name=line[2]))):
            unmet.append(line[0])
    return "\n".join(unmet)


def newly_unmet(spec: Data, folder: Path) -> list[Data]:
    if not spec["pip"]:
        return []
    before = unmet_in((folder / "before.txt").read_text())
    lacks_pip = spec["pip"] == ["-m", "pip"] and not util.find_spec("pip")
    after = unmet_in(uv_check() if lacks_pip else pip_check(spec["pip"]))
    unmet = []
    for (owner, name), message in after.items():
        if owner in spec["projects"] or (owner, name) not in before:
            unmet.append({"owner": owner, "name": name, "message": message})
    return unmet


def expect(name: str, found: str, wanted: list[str]) -> None:
    if wanted and found not in wanted and found.partition("+")[0] not in wanted:
        sys.exit(f"{name} is {found} here, but the release needs one of {wanted}")


def is_for_this_cpu(path: Path) -> bool:
    with path.open("rb") as file, Path("/proc/self/exe").open("rb") as interpreter:
        header, ours = file.read(20), interpreter.read(20)
    return header[:6] == ours[:6] and header[18:] == ours[18:]


def is_library(path: Path) -> bool:
    """A shared object for this CPU and this Python."""
    if ".cpython-" in path.name and not path.name.endswith(machinery.EXTENSION_SUFFIXES[0]):
        return False
    return bool(re.search(r"\.so(\.[\d.]+)?$", path.name)) and is_for_this_cpu(path)


def holds_string(path: Path, text: str) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(f"{text}\0".encode()) >= 0


def is_extension(path: Path) -> bool:
    return holds_string(path, f"PyInit_{path.name.partition('.')[0]}")


def loader_of(path: Path) -> str:
    """The dynamic loader that a program for this CPU names. Empty for any other file."""
    if ".so" in path.suffixes or not path.is_file() or not is_for_this_cpu(path):
        return ""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as elf:
        table, step, count = struct.unpack_from("=Q14xHH", elf, 32)
        for number in range(count):
            kind, offset, size = struct.unpack_from("=I4xQ16xQ", elf, table + step * number)
            if kind == PT_INTERP:
                return os.fsdecode(elf[offset : offset + size].partition(b"\0")[0])
    return ""


def modules_to_import(files: dict[PurePath, Path], libraries: list[Path]) -> list[str]:
    """The outermost packages and modules, then every extension module."""
    packages, in_namespaces, extensions = [], [], []
    for file, path in files.items():
        stem, _, suffix = file.name.partition(".")
        parts = [*file.parts[:-1], stem]
        if parts[0] in NO_LIBRARY or stem == "__main__" or not all(map(str.isidentifier, parts)):
            continue
        name = ".".join(parts).removesuffix(".__init__")
        depth = sum(folder / "__init__.py" in files for folder in file.parents)
        if path in libraries and f".{suffix}" in machinery.EXTENSION_SUFFIXES and is_extension(path):
            extensions.append(name)
        elif suffix == "py" and (len(parts) == 1 or (stem == "__init__" and depth == 1)):
            packages.append(name)
        elif suffix == "py" and depth == 0:
            in_namespaces.append(name)
    return (packages or in_namespaces) + extensions


def open_libraries(libraries: list[Path], spec: Data, note: Path) -> None:
    """The loader binds every symbol. One may need another of its wheel, so later rounds share symbols."""
    mode = os.RTLD_LOCAL
    for _ in range(len(libraries) + 1):
        errors = []
        for library in libraries:
            note.write_text(library.name)  # in case it ends the process
            try:
                ctypes.CDLL(str(library), mode=os.RTLD_NOW | mode)
            except OSError as error:
                errors.append(f"{library.name} does not load: {str(error).removeprefix(f'{library}: ')}")
        note.unlink(missing_ok=True)
        if not errors:
            return
        mode = os.RTLD_GLOBAL
    raise_faults(errors, spec)


def raise_faults(errors: list[str], spec: Data) -> None:
    faults = [error for error in errors if not lacks_driver(error, spec)]
    raise OSError("\n".join(faults or errors))


def lacks_driver(error: str, spec: Data) -> bool:
    return any(f"{library}: cannot open" in error for library in spec["driver"])


class NeedsGpu(Exception):
    pass


def import_each(names: list[str]) -> None:
    for name in names:
        try:
            import_module(name)
        except Exception as error:
            if NO_GPU.search(str(error)):
                raise NeedsGpu(error) from error
            raise


class Namesake(Exception):
    pass


class LinkMap(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_void_p) for name in ("address", "name", "dynamic", "next"))


def libraries_in_process() -> list[Path]:
    """Under the names by which the loader found them."""
    paths, link = [], ctypes.CDLL(None)._handle
    while link:
        entry = LinkMap.from_address(link)
        paths.append(Path(os.fsdecode(ctypes.string_at(entry.name))))
        link = entry.next
    return paths


def spec_in_process(name: str) -> Any:
    """None too for a module that only goes by this name. No lazy module is woken."""
    found = inspect.getattr_static(sys.modules.get(name), "__spec__", None)
    return found if getattr(found, "name", None) == name else None


class Installed:
    """A wheel, as pip has just installed it."""

    def __init__(self, wheel: Data) -> None:
        self.name = wheel["name"]
        sites = [sysconfig.get_path("platlib"), sysconfig.get_path("purelib")]
        first = metadata.distribution(self.name)
        own = next(iter(metadata.distributions(name=self.name, path=sites)), first)
        if not own.read_text("direct_url.json"):  # pip has been told to install elsewhere
            own = first
        expect(self.name, own.version, [wheel["version"]])
        self.root = Path(os.path.realpath(str(own.locate_file(""))))
        self.metadata_root = Path(os.path.realpath(str(first.locate_file(""))))
        self.smoke = wheel.get("smoke")
        self.files: dict[PurePath, Path] = {}  # less the unused
        self.own: set[str] = set()
        unused = [re.sub(r"^[^/]+\.data/(scripts|data)/", "../*/", pattern) for pattern in wheel["unused"]]
        for file in own.files or ():
            self.own.add(os.path.realpath(file.locate()))
            if file.match("*.dist-info/shelf-smoke.py"):
                self.smoke = self.smoke or str(file.locate())
            elif not any(fnmatchcase(str(file), pattern) for pattern in unused):
                self.files[PurePath(file)] = Path(file.locate())
        self.libraries = list(filter(is_library, self.files.values()))
        self.modules = modules_to_import(self.files, self.libraries)

    def require_own(self, working_folder: str, has_loaded: bool) -> None:
        """After a failed import the namesake has left the process, and only a search finds it again."""
        tops = [name for name in self.modules if "." not in name]
        found = [machinery.PathFinder.find_spec(name, [working_folder]) for name in tops if name in sys.modules]
        found += [util.find_spec(name) for name in tops if not has_loaded and name not in sys.modules]
        for file in self.files:
            stem, _, suffix = file.name.partition(".")
            if suffix == "py" or f".{suffix}" in machinery.EXTENSION_SUFFIXES:
                found.append(spec_in_process(".".join([*file.parts[:-1], stem]).removesuffix(".__init__")))
        for module in found:
            if module and self._is_foreign(module):
                raise Namesake(f"the module {module.name} comes from {module.origin}, and not from the wheel")
        self.require_own_libraries(libraries_in_process())
        if self.metadata_root != self.root:
            raise Namesake(f"the metadata of {self.name} comes from {self.metadata_root}, and not from the wheel")

    def _is_foreign(self, module: Any) -> bool:
        if not module.origin or os.path.realpath(module.origin) in self.own:
            return False
        # Several distributions can share a package, each with an __init__.py that extends its path.
        folders = inspect.getattr_static(sys.modules.get(module.name), "__path__", ())
        is_shared = len(folders) > 1 and str(self.root.joinpath(*module.name.split("."))) in map(
            os.path.realpath, folders
        )
        return not is_shared and module.name.partition(".")[0] not in getattr(sys, "stdlib_module_names", ())

    def require_own_libraries(self, loaded: list[Path]) -> None:
        for library in self.libraries:
            for other in loaded:
                if other.name and f"{library.name}.".startswith(f"{other.name}.") and self._displaces(other, library):
                    raise Namesake(f"the library {other.name} comes from {other}, and not from the wheel")

    def _displaces(self, other: Path, library: Path) -> bool:
        if os.path.realpath(other) in self.own or not other.is_file() or GRAFTED.search(library.name):
            return False
        if is_extension(library) or filecmp.cmp(other, library, shallow=False):
            return False
        # Another package may load a file of this name by its path. That matters only if ours is asked for by name.
        if {"site-packages", "dist-packages"}.isdisjoint(other.parts):
            return True
        binaries = [path for path in self.files.values() if path in self.libraries or loader_of(path)]
        return any(holds_string(path, f"\0{other.name}") for path in binaries if path != library)

    def link_programs(self, spec: Data) -> None:
        """As `ldd -r` does: the loader binds every symbol, and does not start the program."""
        env = os.environ | {"LD_TRACE_LOADED_OBJECTS": "1", "LD_BIND_NOW": "1", "LD_WARN": "1"}
        errors = []
        for program in self.files.values():
            loader = loader_of(program)
            if loader and not Path(loader).exists():
                errors.append(f"{program.name} does not start: the image lacks its loader, {loader}")
            elif re.search(r"/ld(-linux|64)[^/]*$", loader):  # any other might run it
                argv = [loader, os.path.realpath(program)]
                done = subprocess.run(argv, env=env, capture_output=True, text=True, errors="replace", check=False)
                self.require_own_libraries(list(map(Path, re.findall(r" => (/.*) \(0x", done.stdout))))
                errors += [f"{program.name} does not start: {fault}" for fault in self._link_faults(done)]
        if errors:
            raise_faults(errors, spec)

    def _link_faults(self, done: "subprocess.CompletedProcess[str]") -> list[str]:
        output = done.stdout + done.stderr
        if absent := re.findall(r"(\S+) => not found", output):
            return [f"{name}: cannot open shared object file" for name in absent]
        faults = re.findall(r"(?<!weak )version `.*' not found", output)
        for symbol, path in re.findall(r"undefined symbol: (.*)\t\((.*)\)", output):
            # A library that also serves Python binds those symbols only when they are called.
            if os.path.realpath(path) in self.own and not symbol.startswith(("Py", "_Py")):
                faults.append(f"undefined symbol: {symbol}")
        return faults or ([done.stderr.strip()] if done.returncode else [])


def load(installed: Installed, spec: Data, folder: Path) -> Data:
    """Returns the globals of the recipe's smoke.py."""
    if installed.libraries and util.find_spec("torch"):
        try:
            import_module("torch")  # it loads libraries that no search path names
        except Exception as error:  # the load shows whether the wheel needs it
            print(f"torch cannot be imported: {error}")
    script = runpy.run_path(installed.smoke, run_name="smoke") if installed.smoke else {}
    if "load" in script:
        script["load"]()
    else:
        import_each(installed.modules)
    open_libraries(installed.libraries, spec, folder / "opening.txt")
    installed.link_programs(spec)
    return script


def load_and_test(spec: Data, folder: Path, names: list[str]) -> None:
    wheels = [Installed(wheel) for wheel in spec["wheels"] if wheel["name"] in names]
    working_folder, has_loaded = str(Path.cwd()), False
    os.chdir(folder)
    try:
        scripts = {wheel.name: load(wheel, spec, folder) for wheel in wheels}
        has_loaded = True
        for name, script in scripts.items():
            if name in spec["gpu_tests"]:
                assert "gpu_test" in script, "smoke.py defines no gpu_test()"
                script["gpu_test"]()
    finally:  # a namesake's failure is no more the wheel's than its success
        for wheel in wheels:
            wheel.require_own(working_folder, has_loaded)


def load_here(spec: Data, folder: Path, names: list[str]) -> None:
    faulthandler.enable((folder / "crash.txt").open("w"))
    result: Data = {"status": "passed", "detail": "", "trace": ""}
    try:
        load_and_test(spec, folder, names)
    except BaseException as error:
        headline = str(error).strip().partition("\n")[0]
        detail = f"{type(error).__name__}: {headline}".removesuffix(": ")
        result = {"status": "failed", "detail": detail, "trace": traceback.format_exc()}
        if isinstance(error, Namesake):
            result.update(detail=headline, trace="", is_shadowed=True)
        elif not spec["gpu_tests"] and lacks_driver(str(error), spec):
            result.update(status="not run", detail=f"it needs the GPU's driver: {headline}")
        elif not spec["gpu_tests"] and isinstance(error, NeedsGpu):
            result.update(status="not run", detail=f"it needs a GPU to be imported: {headline}")
    (folder / "load.json").write_text(json.dumps(result))
    if spec.get("after_load") and len(names) == 1:
        runpy.run_path(spec["after_load"])["after_load"](folder, names[0])


def load_in_new_process(spec: Data, folder: Path, names: list[str]) -> Data:
    print(f"Loading {', '.join(names)}", flush=True)
    answer, crash, started = folder / "load.json", folder / "crash.txt", time.monotonic()
    opening = folder / "opening.txt"
    answer.unlink(missing_ok=True)
    opening.unlink(missing_ok=True)
    crash.write_text("")
    try:
        argv = [sys.executable, __file__, sys.argv[1], *names]
        status = subprocess.run(argv, timeout=spec["minutes"] * 60, check=False).returncode
        detail = f"it ended with status {status}" if status else "the process exited before the check had ended"
    except subprocess.TimeoutExpired:
        status, detail = 1, f"it had not ended after {spec['minutes']} minutes"
    result: Data = json.loads(answer.read_text()) if answer.exists() else {}
    if not result or (status and result["status"] == "passed"):
        trace = crash.read_text()
        result = {"status": "failed", "detail": trace.partition("\n")[0] or detail, "trace": trace}
        if opening.exists():
            result["detail"] += f", on loading {opening.read_text()}. If the image never loads that, declare it unused"
    print(result["trace"], end="", flush=True)
    return result | {"seconds": round(time.monotonic() - started, 1)}


def check(spec: Data, folder: Path) -> Data:
    expect("Python", PYTHON, spec.get("pythons", []))
    if spec.get("torch"):
        expect("torch", metadata.version("torch"), [spec["torch"]])
    unmet = newly_unmet(spec, folder)
    loads = {wheel["name"]: load_in_new_process(spec, folder, [wheel["name"]]) for wheel in spec["wheels"]}
    sound = [name for name in loads if loads[name]["status"] == "passed"]
    together = load_in_new_process(spec, folder, sound) if len(sound) > 1 else None
    return {"unmet": unmet, "loads": loads, "together": together}


def report(spec: Data, results: Data) -> int:
    lenient = [wheel["name"] for wheel in spec["wheels"] if wheel["lenient"]]
    findings = [(spec["requirements_are_met"], item["message"]) for item in results["unmet"]]
    for name, result in results["loads"].items():
        if result["status"] != "passed":
            is_excused = result["status"] == "not run" or (name in lenient and not result.get("is_shadowed"))
            findings.append((not is_excused, f"{name}: {result['detail']}"))
    if results["together"] and results["together"]["status"] == "failed":
        findings.append((True, f"the wheels load alone, but not together: {results['together']['detail']}"))
    for is_error, message in findings:
        print(f"{'error' if is_error else 'warning'}: {message}")
    return int(any(is_error for is_error, _ in findings))


def main() -> None:
    path, names = Path(sys.argv[1]).absolute(), sys.argv[2:]
    spec = json.loads(path.read_text())
    spec["wheels"] = [wheel for wheel in spec["wheels"] if PYTHON in wheel.get("pythons", [PYTHON])]
    if names:
        load_here(spec, path.parent, names)
    elif spec.get("results"):
        Path(spec["results"]).write_text(json.dumps(check(spec, path.parent)))
    else:
        sys.exit(report(spec, check(spec, path.parent)))


if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False):  # else the first entry is PYTHONPATH's
        del sys.path[0]
    main()
