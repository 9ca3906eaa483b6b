"""Writes a new recipe for the user to edit."""

import re
from collections.abc import Mapping
from pathlib import Path

import tomli_w

from shelf.config.catalog import RECIPE_FILE, find_recipe
from shelf.config.settings import Settings
from shelf.config.toolchain import ANY_ARCH
from shelf.gpu import vendor_of
from shelf.support.files import filling
from shelf_index.errors import UsageError

_RECIPE = """\
name = "{name}"
varies = ["arch", "python"]  # the axes that change the wheel
{needs}
[source]                     # path, or git and rev, or sdist = "name==version" and sha256, or url and sha256
{source}
[build]
requires = ["ninja"]
memory_per_job = "3GB"
{env}
[expect]                     # a build that lacks any of these is never published
files = ["*.so"]
device_code = ["*.so"]
{layers}"""
_NEEDS = 'needs = ["{runtime}", "torch"]    # checked before building; their versions enter the build key\n'
_ARCH_VARIABLES = {
    "rocm": 'env = { PYTORCH_ROCM_ARCH = "{arch}" }\n',
    "cuda": 'env = { TORCH_CUDA_ARCH_LIST = "{arch_dotted}" }\n',
}
_SMOKE = '''\
"""Checks of a built wheel. Raising means failure."""


def load():
    """Runs after every build, with no GPU."""
    import {module}  # noqa: F401


# Define gpu_test() to run a kernel and compare it with a reference. Releases then require it to have passed.
'''


_FOR_ANY_PACKAGE = """\
name = "{name}"
varies = ["arch", "python"]  # the axes that change the wheel
needs = []                   # "rocm" or "cuda", and "torch", if the wheel links them

[source]
{source}
[expect]                     # a build that lacks any of these is never published
files = []                   # such as "*.so"
device_code = []
"""


def new_recipe(
    settings: Settings, name: str, toolchain: str | None, source: Mapping[str, str] | None, uses_torch: bool
) -> Path:
    """Without a `source`, it is a folder beside the recipe."""
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9._-]*[A-Za-z0-9])?", name):
        raise UsageError(f"{name!r} is not a recipe's name", "Use letters, digits, '.', '_' and '-'")
    folder = settings.root / "recipes" / name
    if folder.exists():
        raise UsageError(f"{folder} exists", "Edit that recipe, or choose another name")
    if shipped := find_recipe(name, settings):
        raise UsageError(
            f"there is a recipe {shipped.name} already, in {shipped}",
            f"Override parts of it under [recipe.{shipped.name}] in shelf.toml, or copy that folder into recipes/",
        )
    with filling(folder) as partial:
        template, table = _RECIPE if uses_torch else _FOR_ANY_PACKAGE, tomli_w.dumps(source or {"path": "src"})
        text = template.format(name=name, source=table, **_gpu_lines(settings, toolchain))
        (partial / RECIPE_FILE).write_text(text, "utf-8")
        if source is None:  # else its modules are not known, and without a load() all are imported
            (partial / "smoke.py").write_text(_SMOKE.format(module=name.replace("-", "_")))
    return folder


def _gpu_lines(settings: Settings, toolchain: str | None) -> dict[str, str]:
    """Where the toolchain's table does not tell its vendor, the recipe gets a layer for each."""
    runtimes = _runtimes(settings, toolchain) if toolchain else set()
    if len(runtimes) == 1:
        runtime = runtimes.pop()
        return {"needs": _NEEDS.format(runtime=runtime), "env": _ARCH_VARIABLES[runtime], "layers": ""}
    layers = ""
    for runtime, variable in _ARCH_VARIABLES.items():
        layers += f"\n[vendor.{runtime}]\n{_NEEDS.format(runtime=runtime)}build.{variable}"
    return {"needs": "", "env": "", "layers": layers}


def _runtimes(settings: Settings, name: str) -> set[str]:
    toolchain = settings.toolchain(name)
    archs = toolchain.archs or [arch for arch in toolchain.image if arch != ANY_ARCH]
    if not archs and toolchain.default_for:
        return {toolchain.default_for}
    return {vendor_of(arch).runtime for arch in archs}
