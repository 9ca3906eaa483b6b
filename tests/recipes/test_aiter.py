"""aiter's scripts, on a stand-in for its tree. tests/upstream builds the real one, with named modules."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from shelf.config.catalog import load_recipe
from shelf.config.filling import filled_as_globs
from shelf.config.settings import load_settings
from tests.helpers.binaries import shared_library
from tests.helpers.stand_ins import distribution, write_files

RECIPE = Path(__file__).parents[2] / "recipes/aiter"
MODULES = {name: {} for name in ("module_aiter_core", "module_aiter_unary", "module_norm", "module_fmha_v3_fwd")}
CONFIG = json.dumps({**MODULES, "module_hk": {"third_party": ["'HipKittens'"]}}, indent=4)
# As upstream's does, it deletes the modules that it finds, and then builds a preset.
SETUP = """
import json, os, pathlib
jit, preset = pathlib.Path("aiter/jit"), os.environ["PREBUILD_KERNELS"]
for old in jit.glob("*.so"):
    old.unlink()
for name in json.loads((jit / "optCompilerConfig.json").read_text()):
    if preset != "3" or name.startswith("module_fmha_v3"):
        (jit / f"{name}.so").write_text(f"preset {preset}")
"""
CORE = """
import pathlib
def get_args_of_build(name):
    return {"md_name": "", "srcs": [], "hip_clang_path": None}
def build_module(md_name, srcs, hipify=False):
    pathlib.Path(f"aiter/jit/build/{md_name}").mkdir(parents=True)
    pathlib.Path(f"aiter/jit/{md_name}.so").write_text("named")
"""


def prebuild(settings="", options=(), has_triton=True):
    """Runs the script with the recipe's variables. Gives what it said, and how each module was built."""
    Path("shelf.toml").write_text(settings)
    env = load_recipe("aiter", load_settings(), arch="gfx950", options=options).build.env
    files = {"setup.py": SETUP, "aiter/jit/core.py": CORE, "aiter/jit/optCompilerConfig.json": CONFIG, "csrc/a": ""}
    write_files("tree", {**files, **({"site/triton.py": ""} if has_triton else {})})
    argv = [sys.executable, "-S", RECIPE / "prebuild.py"]
    done = subprocess.run(argv, cwd="tree", env={**env, "PYTHONPATH": "site"}, capture_output=True, text=True)
    built = {path.stem: path.read_text() for path in Path("tree/aiter/jit").glob("*.so")}
    assert bool(done.returncode) == (not built), done.stderr
    assert Path("tree/aiter/jit/optCompilerConfig.json").read_text() == CONFIG
    assert not list(Path("tree/aiter/jit").glob("build/*"))
    return done.stdout + done.stderr, built


def test_the_default_is_upstreams_first_preset_less_what_would_be_cloned():
    said, built = prebuild()
    assert built == dict.fromkeys(MODULES, "preset 1") and "module_hk" in said


def test_named_modules_replace_the_preset_and_are_expected():
    _, built = prebuild('recipe.aiter.build.env.AITER_MODULES = "module_norm,"')
    assert built == dict.fromkeys(["module_aiter_core", "module_aiter_unary", "module_norm"], "named")
    expect = filled_as_globs(load_recipe("aiter", load_settings()), "gfx942").expect
    assert expect.files == ["aiter/jit/module_norm.so", "aiter_meta/hsa/gfx942/*.co"]


def test_a_preset_that_lacks_the_imports_module_gets_it():
    _, built = prebuild(options=["preset-3"])
    assert built == {"module_fmha_v3_fwd": "preset 3", "module_aiter_core": "named", "module_aiter_unary": "named"}


@pytest.mark.parametrize(
    ("modules", "has_triton", "message"),
    [
        ("norm", True, "Did you mean module_norm"),
        ("module_hk", True, "would clone HipKittens"),
        ("", False, "the toolchain has no triton"),
    ],
)
def test_what_cannot_be_built_is_refused_before_any_compile(modules, has_triton, message):
    said, built = prebuild(f'recipe.aiter.build.env.AITER_MODULES = "{modules}"', has_triton=has_triton)
    assert message in said and not built


@pytest.mark.parametrize(
    ("module", "on_import", "message"),
    [
        ("module_aiter_core", "", "loaded 1 modules"),
        ("module_norm", "", "would compile module_aiter_core"),
        ("module_aiter_core", "import os; os.system('cd /usr && ninja -v')", "compiles on first use, in /usr"),
    ],
)
def test_the_load_fails_if_anything_would_compile(module, on_import, message):
    files = {"aiter/__init__.py": on_import, "aiter/jit/core.py": "", "aiter/jit/optCompilerConfig.json": CONFIG}
    files |= {f"aiter/jit/{module}.so": shared_library("int a;"), "aiter_meta/hsa/gfx950/a.co": ""}
    files |= distribution("amd_aiter", "1.0")
    files["amd_aiter-1.0.dist-info/RECORD"] = "".join(f"{name},,\n" for name in files)
    write_files("site", {**files, "torch.py": "class cuda:\n    is_available = bool"})
    load = f"import runpy; runpy.run_path({str(RECIPE / 'smoke.py')!r})['load']()"

    done = subprocess.run(
        [sys.executable, "-c", load], env={**os.environ, "PYTHONPATH": "site"}, capture_output=True, text=True
    )

    assert message in done.stdout + done.stderr and bool(done.returncode) != message.startswith("loaded")
