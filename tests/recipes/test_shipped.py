"""The shipped recipes say what upstream's build scripts need to hear."""

import ast
import os
import re
import tarfile
from pathlib import Path

import pytest

from shelf.config.catalog import load_recipe, recipe_folders
from shelf.config.settings import load_settings
from shelf.sources.downloads import cached_file
from shelf.sources.git import checkout
from shelf.sources.patches import apply_patch
from tests.helpers.projects import (
    commit_all,
    compiles,
    counting,
    git,
    member,
    published,
    stand_in_torch,
    write_recipe,
    write_settings,
    write_source,
)
from tests.helpers.stand_ins import write_files
from tests.rig.cache import CACHE

ROOT = Path(__file__).parents[2]
RECIPES = sorted(path.parent.name for path in ROOT.glob("recipes/*/recipe.toml"))
CHANNELS = [
    ("rocm10", "gfx950"),
    ("rocm10", "gfx942"),
    ("rocm724", "gfx950"),
    ("rocm720", "gfx950"),
    ("rocm642", "gfx90a"),
    ("cu129", "sm90"),
    ("cu130", "sm100"),
]
# For AMD and for NVIDIA.
ARCH_VARIABLES = {
    "apex": (("PYTORCH_ROCM_ARCH", "{arch}"), ("TORCH_CUDA_ARCH_LIST", "{arch_dotted}")),
    "transformer_engine": (("NVTE_ROCM_ARCH", "{arch}"), ("NVTE_CUDA_ARCHS", "{arch_number}")),
    "flash_attn": (("GPU_ARCHS", "{arch}"), ("FLASH_ATTN_CUDA_ARCHS", "{arch_number}")),
    "causal_conv1d": (("HIP_ARCHITECTURES", "{arch}"), ("TORCH_CUDA_ARCH_LIST", "{arch_dotted}")),
    "mamba_ssm": (("HIP_ARCHITECTURES", "{arch}"), ("TORCH_CUDA_ARCH_LIST", "{arch_dotted}")),
}


def shipped(name, *options, toolchain="rocm10", arch="gfx950"):
    return load_recipe(name, load_settings(), toolchain, arch, options)


def test_the_catalog_finds_them_all():
    others = ["aiter", "sgl_model_gateway", "sglang_router", "torch_memory_saver"]
    assert list(recipe_folders(load_settings())) == sorted([*ARCH_VARIABLES, *others])


@pytest.mark.parametrize(("toolchain", "arch"), CHANNELS)
@pytest.mark.parametrize("name", [name for name in RECIPES if name != "aiter"])  # that is for two archs only
def test_each_recipe_suits_each_toolchain(name, toolchain, arch):
    recipe = shipped(name, toolchain=toolchain, arch=arch)
    is_amd = arch.startswith("gfx")

    assert arch in (recipe.archs or [arch])
    assert recipe.expect.files or recipe.expect.device_code or recipe.output.assets
    assert recipe.build.programs
    assert bool(recipe.build.headers) == bool(recipe.build.libraries) == bool(recipe.needs)
    assert ("cuda" if is_amd else "rocm") not in recipe.needs
    assert is_amd or not [variable for variable in recipe.build.env if re.search("ROCM|HIP", variable)]
    if name in ARCH_VARIABLES:
        assert ARCH_VARIABLES[name][0 if is_amd else 1] in recipe.build.env.items()
    else:
        assert recipe.varies == []


@pytest.mark.parametrize(("toolchain", "arch"), CHANNELS)
@pytest.mark.parametrize("name", ["apex", "flash_attn", "transformer_engine"])
def test_options_change_the_build_and_ask_for_rocm(name, toolchain, arch):
    """On CUDA the unmet need stops the build, where the option would otherwise do nothing."""
    plain = shipped(name, toolchain=toolchain, arch=arch)
    assert plain.offered_options
    for option in plain.offered_options:
        if option.startswith("whole-"):
            continue
        chosen = shipped(name, option, toolchain=toolchain, arch=arch)
        is_default = (arch, option) == ("gfx90a", "no-fused-attention")
        assert is_default or chosen.build.env != plain.build.env
        assert "rocm" in chosen.needs


def test_apex_subsets_add_up_and_remove_the_group_flags():
    build = shipped("apex", "wgrad", "layer-norm").build

    # "0" would turn a group on, and so would the image's own value.
    assert {"APEX_BUILD_CPP_OPS", "APEX_BUILD_CUDA_OPS"} <= set(build.unset)
    assert {name for name in build.env if name.startswith("APEX")} == {
        "APEX_BUILD_FUSED_WEIGHT_GRADIENT_MLP",
        "APEX_BUILD_FUSED_LAYER_NORM",
    }


# A stand-in for NVIDIA's, which also takes its own flags out of sys.argv.
SETUP_THAT_READS_FLAGS = """
import sys
from setuptools import setup

start = sys.argv.index("--cpp_ext")
open("flags.py", "w").write(repr(sys.argv[start : start + 4]))
del sys.argv[start : start + 4]
setup(name="demo", version="1.0", py_modules=["flags"])
"""


def test_setuptools_hands_apex_for_cuda_the_job_count(project, build):
    settings = shipped("apex", toolchain="cu130", arch="sm90").build.config_settings
    files = {"setup.py": SETUP_THAT_READS_FLAGS, "pyproject.toml": ""}
    write_recipe(files=files, build={"config_settings": settings, "memory_per_job": "1MB"})
    build("demo", "--jobs", 3)
    assert member(*published(), "flags.py") == repr(["--cpp_ext", "--cuda_ext", "--parallel", "3"])


def test_fused_attention_is_built_ahead_or_turned_off_at_run_time_too():
    full, without = shipped("transformer_engine"), shipped("transformer_engine", "no-fused-attention")

    assert (full.build.env["NVTE_FUSED_ATTN"], full.build.env["NVTE_CK_JIT"], full.build.network) == ("1", "0", True)
    assert without.build.env["NVTE_FUSED_ATTN"] == without.runtime.env["NVTE_FUSED_ATTN"] == "0"
    assert not without.build.network


def patched_setup_py(recipe, tree):
    """Upstream's real setup.py after the recipe's patches, none of which may be skipped."""
    with tarfile.open(
        cached_file(recipe.source.sdist, recipe.source.sha256, CACHE / "sources", offline=False)
    ) as sdist:
        script = next(entry for entry in sdist if re.fullmatch("[^/]+/setup.py", entry.name))
        (tree / "setup.py").write_bytes(sdist.extractfile(script).read())
    for patch in (*recipe.source.patches, *recipe.source.extra_patches):
        apply_patch(patch.model_copy(update={"optional": False}), tree, log=print)
    return (tree / "setup.py").read_text()


@pytest.mark.parametrize("arch", ["gfx950", "sm90"])
@pytest.mark.parametrize("name", ["flash_attn", "causal_conv1d", "mamba_ssm", "torch_memory_saver"])
def test_the_real_sdist_takes_the_patches_and_reads_the_variables(name, arch, tmp_path):
    recipe = shipped(name, toolchain=None, arch=arch)
    script = patched_setup_py(recipe, tmp_path)

    ast.parse(script)
    read_by_others = {"TORCH_CUDA_ARCH_LIST", "MAMBA_KEEP_CUDA_BUILD"}  # torch, and later mamba trees
    assert [name for name in {*recipe.build.env, *recipe.build.unset} - read_by_others if name not in script] == []
    assert "torch" not in recipe.needs or 'c++17"' not in script.replace('"/std:c++17"', "")


def test_fused_attention_is_expected_only_where_it_is_built():
    def expected(*options, **place):
        expect = shipped("transformer_engine", *options, **place).expect
        return {name for name in ("libmha", "aotriton") if name in str([*expect.files, *expect.device_code])}

    old = shipped("transformer_engine", arch="gfx90a")
    assert old.build.env["NVTE_FUSED_ATTN"] == old.runtime.env["NVTE_FUSED_ATTN"] == "0"
    assert expected(arch="gfx90a") == expected("no-fused-attention") == expected(arch="sm90") == set()
    assert expected() == {"libmha"}
    assert expected("aotriton") == {"libmha", "aotriton"}


def test_aotriton_is_an_option_that_adds_its_needs():
    plain, chosen = shipped("transformer_engine").build, shipped("transformer_engine", "aotriton").build

    assert (plain.env["NVTE_FUSED_ATTN_AOTRITON"], chosen.env["NVTE_FUSED_ATTN_AOTRITON"]) == ("0", "1")
    assert {*chosen.programs, *chosen.headers, *chosen.libraries} == {
        *(*plain.programs, *plain.headers, *plain.libraries),
        *("pkg-config", "lzma.h", "lzma"),
    }


def test_transformer_engine_is_refused_on_rocm_6_before_it_compiles(shelf, project, tmp_path):
    root = tmp_path / "rocm"
    header = "#define HIP_VERSION_MAJOR 6"
    write_files(root, {"include/hip/hip_version.h": header, "bin/hipcc": "", ".info/version": "6.4.2-120"})
    python = stand_in_torch("venv", "2.9.1+rocm6.4", hip="6.4.43484")
    write_settings({"python": python, "env": {"ROCM_PATH": str(root)}})
    source = write_source("source", counting())

    said = shelf("build", "transformer_engine", "--arch", "gfx90a", "--source", source, code=2).err

    assert ">=7.0" in said
    assert "6.4.2" in said
    assert compiles() == 0


def test_hipkittens_is_off_only_for_gfx942():
    def cmake_flags(arch, *options):
        return shipped("transformer_engine", *options, arch=arch).build.env.get("NVTE_CMAKE_EXTRA_ARGS")

    assert cmake_flags("gfx950") is None
    assert cmake_flags("gfx942") == cmake_flags("gfx942", "no-fused-attention") == "-DUSE_HIPKITTENS_GEMM=OFF"
    assert cmake_flags("gfx942", "hipkittens") == "-DUSE_HIPKITTENS_GEMM=ON"


def test_transformer_engine_fetches_only_the_submodules_that_it_builds(tmp_path, monkeypatch):
    """A stand-in for upstream's repository, which like its older branches lacks some that the recipe names."""
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    part, upstream = tmp_path / "part", tmp_path / "upstream"
    part.mkdir()
    upstream.mkdir()
    (part / "README").touch()
    commit_all(part)
    commit_all(upstream)
    for name in ("hipify_torch", "hipkittens_cdna3", "QoLA", "aotriton", "cutlass", "../examples/minGPT"):
        git(upstream, "submodule", "add", part, os.path.normpath(f"3rdparty/{name}"))
    commit = commit_all(upstream)

    def fetched(*options):
        submodules = shipped("transformer_engine", *options).source.submodules
        tree = checkout(str(upstream), commit, {}, submodules, tmp_path / "cache", offline=False)
        return {path.parent.name for path in tree.glob("*/*/README")}

    assert fetched("no-fused-attention") == {"hipify_torch", "hipkittens_cdna3"}
    assert fetched() == {"hipify_torch", "hipkittens_cdna3", "QoLA"}
    assert fetched("aotriton") == {"hipify_torch", "hipkittens_cdna3", "QoLA", "aotriton"}


@pytest.mark.parametrize("arch", ["gfx1100", "gfx1151", "gfx1201", "gfx1250"])
def test_mamba_refuses_wavefronts_of_32(shelf, project, arch):
    assert "gfx942" in shelf("plan", "mamba_ssm", "--arch", arch, code=2).err


# aiter has no suite, since upstream's tests of its modules are scripts.
@pytest.mark.parametrize("name", [name for name in RECIPES if name not in ("aiter", "sgl_model_gateway")])
def test_each_wheel_has_its_checks(name):
    recipe, whole = shipped(name), shipped(name, "whole-suite")
    assert recipe.repair.split_debug
    assert recipe.test.pytest not in ([], whole.test.pytest)
    assert (whole.build, whole.build_options) == (recipe.build, [])
    defined = {node.name for node in ast.parse(recipe.smoke.read_text()).body if isinstance(node, ast.FunctionDef)}

    assert "load" in defined
    assert ("gpu_test" in defined) == bool(recipe.needs)


@pytest.mark.parametrize("example", ["miles", "megatron-ci"])
def test_examples_name_recipes_and_options_that_exist(example, monkeypatch):
    monkeypatch.chdir(ROOT / "examples" / example)
    settings = load_settings()
    toolchain = settings.file.default_toolchain
    recipes = [load_recipe(name, settings, toolchain, "gfx942") for name in settings.toolchain(toolchain).recipes]

    assert {recipe.name for recipe in recipes} >= {"transformer_engine", "flash_attn"}
    dockerfile = Path("Dockerfile").read_text()
    assert settings.toolchain(toolchain).image_for(toolchain, "gfx950") in dockerfile
    for recipe in recipes:
        assert all(f"ENV {name}={value}" in dockerfile for name, value in recipe.runtime.env.items())


def test_no_code_names_a_package():
    names = re.compile("|".join(name.replace("_", ".?") for name in RECIPES), re.IGNORECASE)
    sources = [*ROOT.glob("shelf/**/*.py"), *ROOT.glob("index/shelf_index/**/*.py")]

    assert sources
    assert [str(path.relative_to(ROOT)) for path in sources if names.search(path.read_text())] == []
