"""Tells whether a build compiled for the builder's own CPU, also with compilers that it started by their paths.

gcc shows its options to the assembler, which it takes from PATH, and cargo takes a wrapper. clang is told to take that
one flag from a file, which also has it note the command. Its own log of commands would hide what -v shows to CMake.
"""

import json
import os
import shlex
from pathlib import Path

from shelf.inside.compiling.arguments import NATIVE_FLAGS_FOLDER, asks_for_native, is_of_a_probe
from shelf.toolchains.base import Command, Mount
from shelf.toolchains.environment import Environment
from shelf.toolchains.wrappers import FIND_PROGRAM, UNITS, write_script

_NOTES, _CLANGS_COMMANDS = f"{UNITS}/native", f"{UNITS}/clang-commands"
_CLANGS_EDITS = "CCC_OVERRIDE_OPTIONS"
_ASSEMBLER = """#!/bin/sh
{find}case $COLLECT_GCC_OPTIONS in *"'-march=native'"* | *"'-mcpu=native'"*) echo "$PWD $*" >>{notes} ;; esac
exec "$compiler" "$@"
"""
_AROUND_RUSTC = """#!/bin/sh
{find}case " $* " in *" --print"*) ;; *"target-cpu=native "*) echo "$PWD rustc" >>{notes} ;; esac
exec {program} "$@"
"""


def with_native_watch(command: Command, environment: Environment, work: Mount) -> Command:
    where, programs = environment.builder.where, environment.facts.programs
    notes, wrappers = shlex.quote(where(work, _NOTES)), work.path / "wrappers"
    env = {_CLANGS_EDITS: command.env.get(_CLANGS_EDITS) or _edits_for_clang(environment, work)}
    if "as" in programs:
        find = FIND_PROGRAM.format(folders="$PATH", name="as")
        write_script(wrappers / "host/as", _ASSEMBLER.format(find=find, notes=notes))
    if "rustc" in programs:
        find = FIND_PROGRAM.format(folders="$PATH", name="rustc")
        write_script(wrappers / "host/rustc", _AROUND_RUSTC.format(find=find, notes=notes, program='"$compiler"'))
        write_script(wrappers / "around-rustc", _AROUND_RUSTC.format(find="", notes=notes, program=""))
        env["RUSTC_WRAPPER"] = where(work, "wrappers/around-rustc")
    return command.adding(env=env)


def _edits_for_clang(environment: Environment, work: Mount) -> str:
    where = environment.builder.where
    (work.path / UNITS / NATIVE_FLAGS_FOLDER).mkdir(parents=True, exist_ok=True)
    edits = ["#"]  # silently
    for name in ("march", "mcpu"):
        file = f"{UNITS}/{NATIVE_FLAGS_FOLDER}/{name}.cfg"
        flags = f"-{name}=native -gen-cdb-fragment-path {where(work, _CLANGS_COMMANDS)}\n"
        (work.path / file).write_bytes(os.fsencode(flags))
        edits.append(f"s/^-{name}=native$/--config={where(work, file)}/")
    return " ".join(edits)


def compiled_native(tree: Path) -> bool:
    """A probe, such as CMake's test of a flag, does not count."""
    notes = tree / _NOTES
    compiles = notes.read_text(errors="replace").splitlines() if notes.exists() else []
    for file in (tree / _CLANGS_COMMANDS).glob("*.json"):
        for line in file.read_text(errors="replace").splitlines():
            command = json.loads(line.removesuffix(","))
            if asks_for_native(command["arguments"]):
                compiles.append(f"{command['directory']}/{command['file']}")
    return not all(map(is_of_a_probe, compiles))
