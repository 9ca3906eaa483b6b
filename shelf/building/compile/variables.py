"""What a compile sees: its variables."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from shelf.building.plan.cell import Cell
from shelf.config.credentials import declared_secrets
from shelf.config.recipe import PACKAGE_PLACEHOLDER, PLACEHOLDER
from shelf.gpu import VENDORS, vendor_of
from shelf.support.names import python_version
from shelf.support.secrets import secrets_in
from shelf.toolchains.base import Command, Mount
from shelf.toolchains.environment import Environment

_JOB_VARIABLES = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL", "CARGO_BUILD_JOBS")
# Compilers allocate much, and run faster in huge pages. A later setting in that list, such as a recipe's, wins.
_HUGE_PAGES = "glibc.malloc.hugetlb=1"
# In place of the clock, the caller's language and chance. The date is 2 January 1980, about the first that zip knows.
_REPEATABLE = {"SOURCE_DATE_EPOCH": "315619200", "TZ": "UTC", "LANG": "C.UTF-8", "PYTHONHASHSEED": "0"}
_LOCALE = ("LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME")
# An image exports these for its own builds.
_IMAGE_ONLY = (
    *("MAKEFLAGS", "NVCC_THREADS", "NVTE_BUILD_MAX_JOBS"),
    *("BUILD_VERSION", "DESIRED_CUDA", "PYTORCH_BUILD_VERSION", "SETUPTOOLS_SCM_PRETEND_VERSION"),
    *(name for vendor in VENDORS for name in vendor.arch_variables),
)


def fill(text: str, cell: Cell, jobs: int, packages: Mapping[str, str] | None = None) -> str:
    """`packages` has the folder for each {package:NAME}. Without it, those stay as they are."""
    environment, runtime = cell.environment, cell.environment.runtime
    values = {
        **vendor_of(environment.arch).spellings(environment.arch),
        "python": python_version(environment.facts.python),
        "jobs": str(jobs),
        "gpu_root": runtime.root if runtime else "",
        "gpu_major": runtime.version.partition(".")[0] if runtime else "",
    }
    text = PLACEHOLDER.sub(lambda match: values[match[1]], text)
    return text if packages is None else PACKAGE_PLACEHOLDER.sub(lambda match: packages[match[1]], text)


def fill_each(
    templates: Mapping[str, str], cell: Cell, jobs: int, packages: Mapping[str, str] | None = None
) -> dict[str, str]:
    return {name: fill(text, cell, jobs, packages) for name, text in templates.items()}


def compile_command(
    cell: Cell, environment: Environment, work: Mount, jobs: int, packages: Mapping[str, str]
) -> Command:
    """`environment` is the cell's, as it is for compiling."""
    build, where = cell.recipe.build, environment.builder.where
    env = {name: value for name, value in _REPEATABLE.items() if name not in environment.builder.toolchain.env}
    env |= dict.fromkeys(_JOB_VARIABLES, str(jobs))
    # git must not take a repository around the cache for the source's own.
    env["GIT_CEILING_DIRECTORIES"] = where(work)
    if environment.builder.image:
        # git distrusts a tree that belongs to another user than the container's root. Before 2.38, only a file helps.
        (work.path / "gitconfig").write_text("[include]\npath = ~/.gitconfig\n[safe]\ndirectory = *\n")
        env["GIT_CONFIG_GLOBAL"] = where(work, "gitconfig")
    if environment.facts.rustup_home:
        env["RUSTUP_HOME"] = environment.facts.rustup_home
    env |= fill_each(build.env, cell, jobs, packages) | declared_secrets(build.secrets, "build")
    prepend: dict[str, list[str]] = {"GLIBC_TUNABLES": [_HUGE_PAGES]}
    for name, folders in build.prepend.items():
        for folder in folders:
            if all(package in packages for package in PACKAGE_PLACEHOLDER.findall(folder)):
                prepend.setdefault(name, []).append(fill(folder, cell, jobs, packages))
    command = _with_cargo_home(environment.command(work=work), environment).adding(env=env, prepend=prepend)
    return replace(
        command,
        env={name: value for name, value in command.env.items() if name not in build.unset},
        unset=[*_IMAGE_ONLY, *_LOCALE, *build.unset],
        umask=0o022,
        network=build.network,
    )


def secrets_of(cell: Cell) -> dict[str, str]:
    """Those that its build is given, by name."""
    secrets = declared_secrets(cell.recipe.build.secrets, "build")
    for name, value in cell.recipe.build.env.items():
        if found := secrets_in(value, name):
            secrets[name] = found[0]
    return secrets


def _with_cargo_home(command: Command, environment: Environment) -> Command:
    """A crate's path is in every message that it can panic with, and on a host that path is in the user's home."""
    home = Mount("cargo", Path(environment.facts.cargo_home), writable=True)
    if environment.builder.image or "cargo" not in environment.facts.programs or not home.path.is_dir():
        return command
    return command.adding(home, env={"CARGO_HOME": environment.builder.where(home)})
