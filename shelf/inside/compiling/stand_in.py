"""stand_in UNITS COMPILER ARGS...: stands in for a compiler. It compiles through ccache, or only records.

UNITS is a folder, which says what to do:

    settings   ccache's path and variables, and the options that make nvcc's output repeat
    record     while it exists, a new unit is written to recorded/ and gets an empty object
    watch      the job count. While it exists, a build that compiles alone, or that fails to, starts the recording
    eager      the first compile waits a moment, to see whether it is alone
    known/     a file for each unit that has been tried. Those are always compiled
    snapshot/  the files that the tree held as units were recorded
"""

import marshal
import os
import sys
import time

from shelf.inside.compiling import arguments as words
from shelf.inside.compiling.files import USUAL_PATH, append, in_direct_mode, names_in, read
from shelf.inside.compiling.identity import identify

INSIDE_COMPILE = "SHELF_INSIDE_COMPILE"  # set for nvcc's own host compiler, or a second stand-in
MOST_ALONE = 4  # units in a row
_EMPTY_OBJECT = "/* */\n"  # a linker reads it as a script
_GATHERING_SECONDS, _BETWEEN_LOOKS = 0.5, 0.02


class Compile:
    def __init__(self, units: str, compiler: str, arguments: list[str]) -> None:
        self.units = units
        self.work = os.environ.get("SHELF_SOURCE_TREE") or os.path.dirname(units)
        self.tree = os.environ.get("SHELF_SOURCE_TREE") or f"{self.work}/source"
        self.compiler = compiler
        self.arguments = arguments
        self.id = words.digest(ascii([os.getcwd(), compiler, *arguments]).replace(self.work, ""))
        with open(f"{units}/settings", "rb") as file:
            self.settings = marshal.load(file)

    def note_if_native(self, says_so: bool = False) -> None:
        source = words.source_of(self.arguments)
        if says_so or words.asks_for_native(self.arguments):
            append(f"{self.units}/native", f"{os.path.abspath(source).removeprefix(self.work)}\n")

    def command(self) -> tuple[list[str], dict[str, str]]:
        """Through ccache, if the compiler says what it runs."""
        identity, is_native = identify(self.units, self.compiler, self.arguments)
        self.note_if_native(is_native)
        argv = [self.compiler, *self.arguments, *self._repeatable()]
        if not identity or not self.settings["ccache"]:
            return argv, dict(os.environ)
        if words.is_nvcc(self.compiler):
            identity += words.digest(self._embedded_by_nvcc())
        # Settings of the image's or the build's own could loosen the cache.
        env = {name: value for name, value in os.environ.items() if not name.startswith("CCACHE_")}
        env.update(self.settings["variables"], CCACHE_BASEDIR=self.work, CCACHE_COMPILERCHECK=f"string:{identity}")
        env[USUAL_PATH] = self.settings["usual_path"]
        return [self.settings["ccache"], *argv], env

    def _repeatable(self) -> list[str]:
        """Flags in place of what compilers would take from a process id, a temporary name or the tree's path."""
        is_one_unit = len(words.sources_of(self.arguments)) == 1
        given = {word.partition("=")[0].lstrip("-") for word in self.arguments}
        flags = []
        if words.is_nvcc(self.compiler):
            if "--objdir-as-tempdir" in self.settings["options"] and given.isdisjoint(("objdir-as-tempdir", "objtemp")):
                flags.append("--objdir-as-tempdir")
            return [*flags, *self._nvcc_seed(self._lasting_id())]
        if words.is_device_code(self.compiler, self.arguments) and is_one_unit and "cuid" not in given:
            flags.append(f"-cuid={self._lasting_id()}")
        if self.settings["usual_path"] != os.path.dirname(self.units):
            flags.append(f"-fdebug-prefix-map={self.work}={self.settings['usual_path']}")
        return flags

    def repeatable_link(self) -> list[str]:
        """nvcc compiles stubs as it links. Kept files have no process id in their names."""
        names = [os.path.basename(source) for source in words.sources_of(self.arguments)]
        is_kept = any(word.lstrip("-").startswith(("keep", "save-temps")) for word in self.arguments)
        if not words.is_nvcc(self.compiler) or "-o" not in self.arguments or is_kept or len(set(names)) < len(names):
            return []
        lasting = self._lasting_id()
        os.makedirs(f"{self.units}/kept/{lasting}", exist_ok=True)
        return ["--keep", f"--keep-dir={self.units}/kept/{lasting}", *self._nvcc_seed(lasting)]

    def _nvcc_seed(self, lasting: str) -> list[str]:
        is_given = any(word.lstrip("-").startswith("frandom-seed") for word in self.arguments)
        if is_given or "--frandom-seed" not in self.settings["options"]:
            return []
        return [f"--frandom-seed=0x{lasting[:8]}"]

    def _lasting_id(self) -> str:
        """Two units with one id fail to link. Should two have the same source and object, their macros count too."""
        lasting = words.digest(words.lasting_name(self.arguments, self.work))[:16]
        macros = words.digest([word for word in self.arguments if word.startswith(("-D", "-U"))])
        append(f"{self.units}/ids/{lasting}", macros)
        if (read(f"{self.units}/ids/{lasting}") or "").startswith(macros):
            return lasting
        return words.digest([lasting, macros])[:16]

    def _embedded_by_nvcc(self) -> str:
        """Its intermediate files are named after the object, and debug information has their whole path."""
        output = os.path.abspath(words.option(self.arguments, "-o")).removeprefix(self.work)
        flags = " ".join(self.arguments).replace(",", " ").replace("=", " ").split()
        debugs = ("--debug", "--device-debug", "-lineinfo", "--generate-line-info")
        if any(flag in debugs or flag == "-g" or flag[:3] in ("-g1", "-g2", "-g3", "-gg", "-gd") for flag in flags):
            return output
        return os.path.basename(output)

    def record(self) -> None:
        from shelf.inside.compiling.snapshot import take_snapshot

        argv, env = self.command()
        take_snapshot(self.tree, self.units)
        with open(f"{self.units}/recorded/{self.id}", "wb") as file:
            marshal.dump({"argv": argv, "cwd": os.getcwd(), "env": env}, file)
        output = words.option(argv, "-o")
        with open(output, "w") as file:
            file.write(_EMPTY_OBJECT)
        if dependencies := words.option(argv, "-MF") or words.option(argv, "--dependency-output"):
            with open(dependencies, "w") as file:
                file.write(f"{output}:\n")

    def run_watched(self, jobs: int) -> None:
        running = f"{self.units}/running/{os.getpid()}"
        append(running)
        if jobs > 1 and self._leaves_cores_idle(jobs):
            append(f"{self.units}/record")
        elif not os.path.exists(f"{self.units}/record"):
            argv, env = self.command()
            status = os.waitpid(os.posix_spawnp(argv[0], argv, env), 0)[1]
            # After a failure the other units are listed too, so that one run reports every fault.
            append(f"{self.units}/record" if status else f"{self.units}/known/{self.id}")
        os.unlink(running)

    def _leaves_cores_idle(self, jobs: int) -> bool:
        eager, alone = f"{self.units}/eager", f"{self.units}/alone"
        if read(eager):
            deadline = time.monotonic() + _GATHERING_SECONDS
            identify(self.units, self.compiler, self.arguments)  # needed either way, and about as long as the wait
            while self._running() < jobs and read(eager):
                if time.monotonic() > deadline:
                    return True
                time.sleep(_BETWEEN_LOOKS)
            os.truncate(eager, 0)
            return False
        append(alone, "+")
        if self._running() * 2 > jobs:
            os.truncate(alone, 0)
        return os.path.getsize(alone) >= MOST_ALONE

    def _running(self) -> int:
        return len(os.listdir(f"{self.units}/running"))


def main() -> int:
    units, compiler, *given = sys.argv[1:]
    # A launcher is also put before shelf's own wrappers, and before hipcc, whose clang is wrapped.
    is_wrapped = os.path.abspath(compiler).startswith(f"{os.path.dirname(units)}/wrappers/")
    if INSIDE_COMPILE in os.environ or is_wrapped or "hipcc" in os.path.basename(compiler):
        os.execvp(compiler, [compiler, *given])
    os.environ[INSIDE_COMPILE] = "1"
    if words.NATIVE_FLAGS_FOLDER in os.environ.get("CCC_OVERRIDE_OPTIONS", ""):
        del os.environ["CCC_OVERRIDE_OPTIONS"]  # that watch is for the compiles that do not come through here
    try:
        arguments = words.respelled(compiler, words.expanded(compiler, given))
    except (OSError, ValueError):  # the compiler will say what is wrong with its response file
        os.execvp(compiler, [compiler, *given])
    unit = Compile(units, compiler, arguments)
    if not words.source_of(arguments) or set(words.COMPILE_ONLY).isdisjoint(arguments):
        if words.source_of(arguments) and "-E" not in arguments:
            unit.note_if_native()
        os.execvp(compiler, [compiler, *given, *unit.repeatable_link()])

    run = read(f"{units}/known/{unit.id}")
    if run is None and not words.is_probe(arguments, unit.tree):
        if not os.path.exists(f"{units}/record") and (jobs := read(f"{units}/watch")):
            unit.run_watched(int(jobs))
            if os.path.exists(f"{units}/known/{unit.id}"):
                return 0
        if os.path.exists(f"{units}/record"):
            unit.record()
            return 0
    argv, env = unit.command()
    if run and "CCACHE_NODIRECT" in env:
        env = in_direct_mode(env, run, names_in(unit.tree))
    return os.execvpe(argv[0], argv, env)
