"""Asks a compiler which commands it would run, and finds every program, library and file that those name."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from string import Template
from typing import Any

from shelf.inside.compiling.arguments import digest, has_detected_features, is_nvcc, source_of
from shelf.inside.compiling.files import content_digest, read
from shelf.inside.compiling.identity import hold, version_of

NVCC_STEP = "#$ "
ASSIGNMENT = re.compile(r"(\w+)=(.*)")
_LIBRARY = re.compile(r"(/.*) \(0x[0-9a-f]+\)$", re.MULTILINE)
_PATH_IN_SCRIPT = re.compile(r"(?<![\w$}])/[\w./+-]+")
_PASSING = re.compile(r"tmpxft_[\w-]+|(?<=-cuid=)\w+")
# The linker wrapper of clang's new driver starts these itself.
_BEHIND_LINKER_WRAPPER = ("ld.lld", "lld", "clang-offload-bundler", "llvm-offload-binary")
_GCC_NATIVE = re.compile(r"^COLLECT_GCC_OPTIONS=.*'-m(arch|cpu)=native", re.MULTILINE)
_LONGEST_SCRIPT = 1 << 20


def examine(units: str, compiler: str, flags: list[str], suffix: str, env: dict[str, str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=units) as scratch:
        examination = _Examination(scratch, suffix, {**env, "TMPDIR": scratch})
        is_understood = examination.ask(compiler, flags)
    text = re.sub(re.escape(scratch) + r"[^\s\"',]*", "", "\n".join(examination.commands))
    text = _PASSING.sub("", text).replace(os.getcwd(), "").replace(os.path.dirname(units), "")

    contents, versions = set(), {}
    for path in examination.files:
        for file, content in _with_libraries(units, path, env).items():
            contents.add(content)
            versions[file] = version_of(file)
    name = digest([text, sorted(contents)]) if is_understood and shutil.which("ldd") else ""
    return {"digest": name, "is_native": examination.is_native, "files": versions}


def nvcc_steps(nvcc: str, arguments: list[str], env: dict[str, str]) -> list[str]:
    """Several threads would list their steps in any order, and cut into each other's lines. The last --threads wins."""
    one_thread = {**env, "NVCC_APPEND_FLAGS": f"{env.get('NVCC_APPEND_FLAGS', '')} --threads 1"}
    listing = _output([nvcc, *arguments, "--dryrun"], one_thread)
    return [line.removeprefix(NVCC_STEP) for line in listing.splitlines() if line.startswith(NVCC_STEP)]


class _Examination:
    def __init__(self, scratch: str, suffix: str, env: dict[str, str]) -> None:
        self.commands: list[str] = []
        self.files: set[str] = set()
        self.is_native = False
        self._scratch = scratch
        self._wrappers = os.path.join(os.path.dirname(os.path.dirname(scratch)), "wrappers")
        self._suffix = suffix
        self._env = env

    def ask(self, compiler: str, flags: list[str]) -> bool:
        """False if it does not answer as gcc, clang or nvcc do."""
        source = f"{self._scratch}/unit{self._suffix}"
        with open(source, "w"):
            arguments = [*flags, source, "-o", f"{self._scratch}/unit.o"]
        if not self._add_program(compiler):
            return False
        if is_nvcc(compiler):
            return self._ask_nvcc(compiler, arguments)
        return self._ask_driver(compiler, arguments)

    def _ask_driver(self, compiler: str, arguments: list[str]) -> bool:
        listing = _output([compiler, *arguments, "-###"], self._env)
        for driver in re.findall(r"^COLLECT_GCC=(.*)", listing, re.MULTILINE):  # behind a script
            self._add_program(driver)
        commands = re.findall(r'^ ([\w"/.].*)', listing, re.MULTILINE)
        self.is_native |= bool(_GCC_NATIVE.search(listing))
        for command in commands:
            self.is_native |= has_detected_features(command)
        return bool(commands) and all(self._add_command(command) for command in commands)

    def _ask_nvcc(self, nvcc: str, arguments: list[str]) -> bool:
        has_host_compile = False
        for step in nvcc_steps(nvcc, arguments, self._env):
            if assigned := ASSIGNMENT.fullmatch(step):
                self._env = {**self._env, assigned[1]: assigned[2]}
                continue
            if step.startswith(("rm ", "-- ")):  # nvcc's own work
                continue
            words = self._add_command(Template(step).safe_substitute(self._env))
            if not words:
                return False
            if "-c" in words:
                source = source_of(words[1:])
                flags = [word for word in words[1:] if word != source]
                del flags[flags.index("-o") : flags.index("-o") + 2]
                has_host_compile = self.ask(self._find(words[0]), flags)
        self._add_program(f"{self._env.get('_HERE_')}/nvcc")
        libdevice = self._env.get("NVVMIR_LIBRARY_DIR", "")
        for name in os.listdir(libdevice) if os.path.isdir(libdevice) else ():
            self._add_file(f"{libdevice}/{name}")
        return has_host_compile

    def _add_command(self, command: str) -> list[str]:
        """Gives its words, or none if there is no such program."""
        try:
            program, *arguments = words = shlex.split(command)
        except ValueError:
            return []
        self.commands.append(shlex.join(arguments))
        for word in arguments:
            self._add_file(word.rpartition("=")[2])
        if os.path.basename(program).startswith("clang-linker-wrapper"):
            for name in _BEHIND_LINKER_WRAPPER:
                self._add_program(os.path.join(os.path.dirname(program), name))
        return words if self._add_program(program) else []

    def _add_file(self, path: str) -> None:
        if os.path.isfile(path) and not path.startswith(self._scratch):
            self.files.add(os.path.realpath(path))

    def _add_program(self, name: str) -> bool:
        """A script stands for the programs that it names, and for those of its own name that it hides."""
        path = os.path.realpath(found) if (found := self._find(name)) else ""
        if path and path not in self.files:
            self.files.add(path)
            with open(path, "rb") as file:
                script = os.fsdecode(file.read(_LONGEST_SCRIPT)) if file.read(2) == b"#!" else ""
            for named in _PATH_IN_SCRIPT.findall(script):
                self._add_program(named)
            for folder in self._path() if script else ():
                self._add_program(os.path.join(folder, os.path.basename(name)))
        return bool(path)

    def _find(self, name: str) -> str:
        if name.startswith(self._wrappers):
            name = os.path.basename(name)
        return shutil.which(name, path=os.pathsep.join(self._path())) or ""

    def _path(self) -> list[str]:
        return [folder for folder in os.get_exec_path(self._env) if not folder.startswith(self._wrappers)]


def _with_libraries(units: str, path: str, env: dict[str, str]) -> dict[str, str]:
    """The digest of a file, and of each library that it loads."""
    loader_settings = env.get("LD_LIBRARY_PATH"), env.get("LD_PRELOAD")
    listing = ""
    with open(path, "rb") as file:
        is_binary = file.read(4) == b"\x7fELF"
    if is_binary:
        listing = _remembered(units, ["ldd", path, version_of(path), loader_settings], _output, ["ldd", path], env)
    digests = {}
    for each in map(os.path.realpath, (path, *_LIBRARY.findall(listing))):
        digests[each] = _remembered(units, [each, version_of(each)], content_digest, each)
    return digests


def _remembered(units: str, question: object, work: Any, *arguments: object) -> str:
    """LLVM's libraries are hundreds of megabytes, and every kind of compile in a build loads them."""
    path = f"{units}/compilers/{digest(question)}"
    with open(f"{path}.lock", "a") as lock:
        hold(lock.fileno())
        if (known := read(path)) is not None:
            return known
        answer: str = work(*arguments)
        with open(f"{path}.{os.getpid()}", "w", errors="surrogateescape") as file:
            file.write(answer)
        os.replace(file.name, path)
    return answer


def _output(argv: list[str], env: dict[str, str]) -> str:
    try:
        done = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError:
        return ""
    return os.fsdecode(done.stdout + done.stderr)
