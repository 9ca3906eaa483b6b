"""Builds aiter's modules into aiter/jit, where setup.py then finds them and packs them.

AITER_PRESET is a value for upstream's PREBUILD_KERNELS. AITER_MODULES names modules, for which upstream has no setting.
"""

import difflib
import importlib.util
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

JIT = Path("aiter/jit")
CONFIG = JIT / "optCompilerConfig.json"
# `import aiter` compiles the first or the second, whichever the tree has. The GPU test calls the third.
ALWAYS = ("module_aiter_core", "module_aiter_enum", "module_aiter_unary")
KITTENS = Path("3rdparty/HipKittens")


def main():
    config = json.loads(CONFIG.read_text())
    named = re.findall(r"[^\s,;]+", os.environ.get("AITER_MODULES", ""))
    preset = os.environ.get("AITER_PRESET") or ("" if named else "1")
    downloading = [name for name, module in config.items() if KITTENS.name in json.dumps(module)]
    if KITTENS.is_dir():
        downloading = []
    check_names(named, config, downloading)
    if importlib.util.find_spec("triton") is None:
        sys.exit("error: the toolchain has no triton, which aiter imports and its setup.py would download")

    lay_out_as_in_git()
    if preset:
        build_preset(preset, config, downloading)
    wanted = dict.fromkeys([*(name for name in ALWAYS if name in config), *named])
    build_modules([name for name in wanted if not (JIT / f"{name}.so").exists()])
    for module in JIT.glob("*.so"):  # some versions would pack the objects too
        shutil.rmtree(JIT / "build" / module.stem, ignore_errors=True)


def check_names(named, config, downloading):
    for name in named:
        if name not in config:
            alike = difflib.get_close_matches(f"module_{name.removeprefix('module_')}", config)
            hint = f"Did you mean {' or '.join(alike)}?" if alike else f"{CONFIG} lists them"
            sys.exit(f"error: AITER_MODULES names {name}, and aiter has no such module. {hint}")
        if name in downloading:
            sys.exit(f"error: {name} would clone HipKittens. Pin that under [[source.extra]], with into = '{KITTENS}'")


def lay_out_as_in_git():
    """The sdist has these folders where the wheel has them, and its own setup.py does not look there."""
    if not Path("csrc").exists():
        for folder in Path("aiter_meta").iterdir():
            folder.rename(folder.name)


def build_preset(preset, config, left_out):
    """setup.py builds its preset as it is read, whatever the command."""
    if left_out:
        print(f"Left out, since they would clone HipKittens: {', '.join(left_out)}")
    whole = CONFIG.read_bytes()
    CONFIG.write_text(json.dumps({name: module for name, module in config.items() if name not in left_out}))
    try:
        env = {**os.environ, "PREBUILD_KERNELS": preset}
        status = subprocess.run([sys.executable, "setup.py", "build_ext"], env=env, check=False).returncode
    finally:
        CONFIG.write_bytes(whole)
    if status:
        sys.exit(status)


def build_modules(names):
    """As their first use would."""
    Path("aiter/install_mode").unlink(missing_ok=True)  # it would point at aiter_meta, which setup.py deletes
    sys.path.insert(0, str(JIT.parent.resolve()))  # importing the package itself would need a GPU
    core = importlib.import_module("jit.core")
    parameters = inspect.signature(core.build_module).parameters
    for name in names:
        arguments = {**core.get_args_of_build(name), "md_name": name}
        core.build_module(**{key: value for key, value in arguments.items() if key in parameters})


if __name__ == "__main__":
    main()
