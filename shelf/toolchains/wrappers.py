"""Scripts with the compilers' names, which hand each compile to inside/compiling.

They wrap the clang under hipcc, never hipcc: hipcc takes the arch from variables that ccache does not see, and a cached
`hipcc` returns one arch's object for another.
"""

import json
import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from shelf.inside.startup.sitecustomize import WRAPPED
from shelf.toolchains.base import SCRIPTS, Command, Mount
from shelf.toolchains.environment import Environment
from shelf.toolchains.facts import DeviceCompiler, GpuRuntime

UNITS = "units"  # see inside/compiling/stand_in.py
_SURVEY_FLAGS = ("record", "watch", "eager", "alone")  # files in that folder
PREPROCESSOR = "shelf-preprocess"

_COMPILER = r"(?P<name>([\w.]+-[\w.-]*linux[\w.-]*-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|icx|icpx)(-\d+)?)"
_NAMED = re.compile(rf"(?P<folder>/[\w./+-]*)/{_COMPILER}(?P<flags>( .*)?)")
FIND_PROGRAM = """folders={folders}
IFS=:
for folder in $folders; do
    [ -x "$folder/{name}" ] && ! [ "$folder/{name}" -ef "$0" ] || continue
    # Another cache that poses as the compiler would look on PATH, and find this script again.
    case $(readlink -f "$folder/{name}") in *ccache | */distcc) continue ;; esac
    compiler=$folder/{name}
    break
done
unset IFS
"""
_WRAPPER = """#!/bin/sh
{find}[ "$SHELF_INSIDE_COMPILE" ] || case " $* " in
    *" -c "* | *" @"* | *"=native"* | *" -x"[Hh]ost* {more}) exec {stand_in} "$compiler" "$@" ;;
esac
exec "$compiler" "$@"
"""


def with_wrappers(command: Command, environment: Environment, work: Mount) -> Command:
    wrappers = _Wrappers(environment, work)
    wrappers.wrap_host_compilers()
    if named := wrappers.wrap_named_compilers(command):
        startup = environment.builder.where(SCRIPTS, "startup")
        command = command.adding(env={WRAPPED: json.dumps(named)}, prepend={"PYTHONPATH": [startup]})
        command = replace(command, if_set={variable: wrapped for variable, (_, wrapped) in named.items()})
    env = {}
    path = [environment.builder.where(work, "wrappers/host")]
    if (runtime := environment.runtime) and runtime.compiler:
        env = wrappers.wrap_device_compiler(runtime.compiler)
        path += wrappers.mirror_cuda(runtime)
    return command.adding(env=env, prepend={"PATH": path})


def stop_surveying(tree: Path) -> None:
    """From now on, every compile in the tree is a real one."""
    for name in _SURVEY_FLAGS:
        (tree / UNITS / name).unlink(missing_ok=True)


class _Wrappers:
    def __init__(self, environment: Environment, work: Mount) -> None:
        self._environment = environment
        self._folder = work.path / "wrappers"
        self._inside = environment.builder.where(work, "wrappers")
        self._stand_in = f"{self._script('stand_in')} {shlex.quote(environment.builder.where(work, UNITS))}"

    def wrap_host_compilers(self) -> None:
        for name in filter(re.compile(_COMPILER).fullmatch, self._environment.facts.programs):
            self._wrap(f"host/{name}", FIND_PROGRAM.format(folders="$PATH", name=name))
        preprocess = self._script("preprocess")
        write_script(self._folder / "host" / PREPROCESSOR, f'#!/bin/sh\nexec {preprocess} "$@"\n')

    def wrap_named_compilers(self, command: Command) -> dict[str, tuple[str, str]]:
        """CC=/usr/bin/gcc goes past the wrappers on PATH. Gives each such command, and the one for its place."""
        commands = {}
        for variable, probed in self._environment.facts.named_compilers.items():
            named = _NAMED.fullmatch(command.env.get(variable, probed))
            # Builds split these variables at spaces, each in its own way.
            if named and " " not in self._inside:
                name = named["name"]
                self._wrap(f"{variable}/{name}", FIND_PROGRAM.format(folders=f"{named['folder']}:$PATH", name=name))
                commands[variable] = named[0], f"{self._inside}/{variable}/{name}{named['flags']}"
        return commands

    def wrap_device_compiler(self, compiler: DeviceCompiler) -> dict[str, str]:
        (self._folder / "device/bin").mkdir(parents=True, exist_ok=True)
        for name in compiler.programs:
            real = f"{compiler.folder}/{name}"
            if name in compiler.drivers:
                self._wrap(f"device/bin/{name}", f"compiler={shlex.quote(real)}\n")
            else:  # builds look for the linker and the bundler beside the compiler
                _link(self._folder / "device/bin" / name, real)
        write_script(self._folder / "launcher", f'#!/bin/sh\nexec {self._stand_in} "$@"\n')
        values = {"folder": f"{self._inside}/device/bin", "launcher": f"{self._inside}/launcher"}
        return {name: value.format(**values) for name, value in compiler.redirect.items()}

    def mirror_cuda(self, runtime: GpuRuntime) -> list[str]:
        """For a build that takes nvcc from PATH, and the toolkit from beside it. Gives the folder for PATH."""
        if not runtime.compiler or "nvcc" not in runtime.compiler.drivers:
            return []
        for name in ("include", "lib", "lib64", "nvvm", "targets", "extras", "version.json"):
            _link(self._folder / "cuda" / name, f"{runtime.root}/{name}")
        self._wrap("cuda/bin/nvcc", f"compiler={shlex.quote(f'{runtime.compiler.folder}/nvcc')}\n")
        return [f"{self._inside}/cuda/bin"]

    def _script(self, module: str) -> str:
        return shlex.join(self._environment.compiler_script(module, bytecode=f"{self._inside}/bytecode"))

    def _wrap(self, name: str, find: str) -> None:
        more = "| *" if name.endswith("nvcc") else ""  # it has many ways to say "compile"
        write_script(self._folder / name, _WRAPPER.format(find=find, stand_in=self._stand_in, more=more))


def _link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.is_symlink():
        path.symlink_to(target)


def write_script(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.fsencode(text))
    path.chmod(0o755)
