"""Tells whether a build compiled for the builder's own CPU, also with compilers that it started by their paths.

gcc shows its options to the assembler, which it takes from PATH. clang can log its commands, and cargo takes a wrapper.
"""

import shlex
from pathlib import Path

from shelf.inside.compiling.arguments import has_detected_features, is_of_a_probe
from shelf.toolchains.base import Command, Mount
from shelf.toolchains.environment import Environment
from shelf.toolchains.wrappers import FIND_PROGRAM, UNITS, write_script

_NOTES, _CLANGS_LOG = f"{UNITS}/native", f"{UNITS}/clang-commands"
_ASSEMBLER = """#!/bin/sh
{find}case $COLLECT_GCC_OPTIONS in *"'-march=native'"* | *"'-mcpu=native'"*) echo "$PWD $*" >>{notes} ;; esac
exec "$compiler" "$@"
"""
_AROUND_RUSTC = """#!/bin/sh
case " $* " in *" --print"*) ;; *"target-cpu=native "*) echo "$PWD rustc" >>{notes} ;; esac
exec {program} "$@"
"""


def with_native_watch(command: Command, environment: Environment, work: Mount) -> Command:
    where, programs = environment.builder.where, environment.facts.programs
    notes, wrappers = shlex.quote(where(work, _NOTES)), work.path / "wrappers"
    env = {"CC_PRINT_OPTIONS": "1", "CC_PRINT_OPTIONS_FILE": where(work, _CLANGS_LOG)}
    if "as" in programs:
        find = FIND_PROGRAM.format(folders="$PATH", name="as")
        write_script(wrappers / "host/as", _ASSEMBLER.format(find=find, notes=notes))
    if "rustc" in programs:
        script = _AROUND_RUSTC.format(notes=notes, program='"$compiler"')
        write_script(
            wrappers / "host/rustc", script.replace("\n", "\n" + FIND_PROGRAM.format(folders="$PATH", name="rustc"), 1)
        )
        write_script(wrappers / "around-rustc", _AROUND_RUSTC.format(notes=notes, program=""))
        env["RUSTC_WRAPPER"] = where(work, "wrappers/around-rustc")
    return command.adding(env=env)


def compiled_native(tree: Path) -> bool:
    """A probe, such as CMake's test of a flag, does not count."""
    for name in (_NOTES, _CLANGS_LOG):
        if not (tree / name).exists():
            continue
        with (tree / name).open(errors="replace") as lines:
            for line in lines:
                is_compile = name == _NOTES or ("-emit-" in line and has_detected_features(line))
                if is_compile and not is_of_a_probe(line):
                    return True
    return False
