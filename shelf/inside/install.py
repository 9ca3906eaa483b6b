"""install.py SPEC ARGV...: has pip install a set of wheels by hash, and then runs ARGV.

A container that is thrown away takes the set into its own Python. Any other toolchain must stay as it is, so the set
goes into a new virtual environment, and all that the toolchain has is then linked in around it. That environment looks
like the toolchain after the install: replaced packages are gone, and $ORIGIN search paths reach their neighbours.
"""

import json
import os
import re
import site
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Iterator
from importlib import metadata, util
from pathlib import Path
from typing import Any


def run_pip(pip: list[str], spec: dict[str, Any], *options: str) -> None:
    env = dict(os.environ)
    if spec["environment"]:  # the toolchain's own settings could send the files elsewhere
        env = {name: value for name, value in env.items() if not name.startswith("PIP_")}
        env["PIP_CONFIG_FILE"] = os.devnull
    env.update(PIP_BREAK_SYSTEM_PACKAGES="1", PIP_ROOT_USER_ACTION="ignore")
    quick = ["--no-compile", "--no-cache-dir", "--disable-pip-version-check", "--no-warn-script-location"]
    argv = [*pip, "install", "--quiet", *spec["options"], *quick, *options]
    if status := subprocess.run(argv, env=env, check=False).returncode:
        sys.exit(status)


def note_unmet_requirements(spec: dict[str, Any]) -> None:
    """What the toolchain lacks already is no fault of the set's."""
    with Path(spec["before"]).open("w") as before:
        env = os.environ | {"PIP_QUIET": "0"}
        subprocess.run([sys.executable, *spec["pip"], "check"], stdout=before, env=env, check=False)


def install_in_place(spec: dict[str, Any]) -> None:
    """With the image's own pip where it has one, since a Dockerfile uses that."""
    pip = ["-m", "pip"] if util.find_spec("pip") else spec["pip"]
    run_pip([sys.executable, *pip], spec)


def install_over(folder: Path, spec: dict[str, Any]) -> None:
    venv.create(folder, symlinks=True, clear=True)
    # pip goes first: it must never meet a link, through which it would write into the toolchain.
    run_pip([str(folder / "bin/python"), *spec["pip"]], spec, "--ignore-installed")
    (packages,) = folder.glob("lib/python*/site-packages")
    sites = site_folders()
    replaced = set(replaced_files([packages, *sites]))
    prefix, scripts = Path(sysconfig.get_path("data")), Path(sysconfig.get_path("scripts"))
    Linker(replaced).link(sites, packages)
    Linker({*replaced, scripts, prefix / "lib64", *prefix.glob("lib/python3*")}).link([prefix], folder)
    copy_scripts(scripts, folder / "bin", replaced)


def site_folders() -> list[Path]:
    """In the order in which Python searches them."""
    known = {*site.getsitepackages(), site.getusersitepackages()}
    folders = {Path(entry).resolve(): Path(entry) for entry in sys.path if entry in known}
    return [folder for folder in folders.values() if folder.is_dir()]


def replaced_files(sites: list[Path]) -> Iterator[Path]:
    """All that belongs to a distribution of which an earlier folder has another copy."""
    earlier: set[str] = set()
    for folder in sites:
        names = set()
        for info in (*folder.glob("*.dist-info"), *folder.glob("*.egg-info")):
            name = re.sub(r"[-_.]+", "_", info.stem.partition("-")[0]).lower()
            names.add(name)
            if name in earlier:
                yield from files_of(info, name)
        earlier |= names


def files_of(info: Path, name: str) -> Iterator[Path]:
    yield info
    distribution = metadata.Distribution.at(info)
    if distribution.read_text("RECORD"):
        for file in distribution.files or ():
            yield Path(os.path.normpath(info.parent / file))
    else:  # a Linux distribution's packages have no RECORD
        for module in (distribution.read_text("top_level.txt") or name).split():
            yield from (info.parent / module, info.parent / f"{module}.py")


class Linker:
    """Links as high up as it can: a folder is entered only if it is shared, or holds something hidden."""

    def __init__(self, hidden: set[Path]) -> None:
        self._hidden = hidden
        self._holding_hidden = {folder for path in hidden for folder in path.parents}

    def link(self, sources: list[Path], target: Path) -> None:
        namesakes: dict[str, list[Path]] = {}
        for source in sources:
            for path in source.iterdir():
                if path not in self._hidden and path.name != "__pycache__":
                    namesakes.setdefault(path.name, []).append(path)
        for name, paths in namesakes.items():
            self._link_one(paths, target / name)

    def _link_one(self, paths: list[Path], target: Path) -> None:
        first = paths[0]
        if first.is_dir():
            init = first / "__init__.py"
            is_namespace = init in self._hidden or not init.exists()
            portions = list(filter(Path.is_dir, paths)) if is_namespace else [first]
            if target.is_dir() or len(portions) > 1 or first in self._holding_hidden:
                self.link(portions, target)
                return
        if not os.path.lexists(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(first)


def copy_scripts(source: Path, target: Path, replaced: set[Path]) -> None:
    """A script such as torchrun names the toolchain's Python, which does not see the set."""
    shebang = os.fsencode(f"#!{Path(sys.executable).parent}/python")
    for script in source.glob("*"):
        if script in replaced or (target / script.name).exists():
            continue
        if not script.is_file() or not os.access(script, os.R_OK):
            continue
        with script.open("rb") as file:
            if file.readline(4096).startswith(shebang):
                (target / script.name).write_bytes(b"#!/usr/bin/env python3\n" + file.read())
                (target / script.name).chmod(0o755)


def main() -> None:
    spec = json.loads(Path(sys.argv[1]).read_text())
    if spec["before"]:
        note_unmet_requirements(spec)
    if spec["environment"]:
        install_over(Path(spec["environment"]), spec)
    else:
        install_in_place(spec)
    Path(spec["installed"]).touch()
    os.execvp(sys.argv[2], sys.argv[2:])


if __name__ == "__main__":
    del sys.path[0]
    main()
