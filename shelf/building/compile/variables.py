"""What a compile sees: its variables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from shelf.building.plan.cell import Cell
from shelf.config.credentials import declared_secrets
from shelf.config.placeholders import FILE_PLACEHOLDER, PACKAGE_PLACEHOLDER, PLACEHOLDER
from shelf.gpu import VENDORS
from shelf.support.secrets import secrets_in
from shelf.toolchains.base import Command, Mount
from shelf.toolchains.environment import Environment
from shelf.toolchains.pip import with_public_index

FILES = "files"  # in a build's tree, with each {file:PATH}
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


@dataclass(frozen=True)
class Places:
    """Where a compile finds what its placeholders name."""

    files: str
    packages: Mapping[str, str]  # the folder for each {package:NAME}


def fill(text: str, cell: Cell, jobs: int, places: Places | None = None) -> str:
    """Without `places`, each {package:NAME} and {file:PATH} stays as it is."""
    values = {**cell.environment.placeholders, "jobs": str(jobs), "interpreter": cell.environment.facts.executable}
    text = PLACEHOLDER.sub(lambda match: values[match[1]], text)
    if places is None:
        return text
    text = FILE_PLACEHOLDER.sub(lambda match: f"{places.files}/{match[1]}", text)
    return PACKAGE_PLACEHOLDER.sub(lambda match: places.packages[match[1]], text)


def fill_each(templates: Mapping[str, str], cell: Cell, jobs: int, places: Places | None = None) -> dict[str, str]:
    return {name: fill(text, cell, jobs, places) for name, text in templates.items()}


def compile_command(cell: Cell, environment: Environment, work: Mount, jobs: int, places: Places) -> Command:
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
    env |= fill_each(build.env, cell, jobs, places) | declared_secrets(build.secrets, "build")
    prepend: dict[str, list[str]] = {"GLIBC_TUNABLES": [_HUGE_PAGES]}
    for name, folders in build.prepend.items():
        for folder in folders:
            if all(package in places.packages for package in PACKAGE_PLACEHOLDER.findall(folder)):
                prepend.setdefault(name, []).append(fill(folder, cell, jobs, places))
    command = _with_cargo_home(environment.command(work=work), environment)
    if build.network:
        command = with_public_index(command, environment)
    command = command.adding(env=env, prepend=prepend)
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
