"""shelf.toml, and the settings that follow from it, the environment and the flags."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import Field

from shelf.config.fields import Arch, Label, Name, Size, Table, Text, Texts, matching
from shelf.config.listed_files import with_listed_files
from shelf.config.recipe import Variants
from shelf.config.signing import Keys, Signing, find_keys
from shelf.config.toml_file import read_model
from shelf.config.toolchain import Toolchain, ToolchainsFile
from shelf.support.cache import Cache
from shelf_index.errors import UsageError, did_you_mean

SETTINGS_FILE = "shelf.toml"
HOST_TOOLCHAIN = "host"


class CompilerCache(Table):
    enabled: bool = True
    dir: Text | None = None
    """A folder, which several builders can share."""
    max_size: Size = "20GB"
    remote: Text | None = None
    """ccache's remote storage: file:, http: or redis:."""
    in_store: bool = True
    """Leave each build's entries in the store, for builders whose cache is cold."""


Word = Annotated[Text, matching(r"[!-~]+", "one word, as sbatch takes it")]


class SlurmRequest(Table):
    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None
    gres: Word | None = None
    """What a job that needs a GPU asks for; without this key, gpu:1."""
    time: Word | None = None
    """As Slurm writes it: minutes, or 8:00:00."""
    cpus: Annotated[int, Field(ge=1)] | None = None
    memory: Size | None = None


class Slurm(SlurmRequest):
    arch: dict[Arch, SlurmRequest] = {}


class GitHub(Table):
    runners: dict[Arch, Texts] = {}
    """The labels of the runners for each arch."""


class SettingsFile(Table):
    """A project's shelf.toml."""

    store: Text | None = None
    public_url: Text | None = None
    default_toolchain: Label | None = None
    cache_dir: Text | None = None
    """Sources, tools, compiled wheels and logs."""
    work_dir: Text | None = None
    """Build trees."""
    compiler_cache: CompilerCache = Field(default_factory=CompilerCache.model_construct)
    toolchain: dict[Label, Toolchain] = {}
    recipe: dict[Name, Variants] = {}
    slurm: Slurm = Field(default_factory=Slurm.model_construct)
    github: GitHub = Field(default_factory=GitHub.model_construct)
    signing: Signing | None = None


@dataclass(frozen=True, eq=False)
class Settings:
    root: Path  # the folder of shelf.toml, else the current one
    file: SettingsFile
    store: str
    public_url: str | None
    cache: Cache
    keys: Keys | None = None  # None if nothing is signed or verified

    @cached_property
    def toolchains(self) -> dict[str, Toolchain]:
        toolchains = {
            HOST_TOOLCHAIN: Toolchain(builder="host", description="This machine"),
            **read_model(shipped_recipes() / "toolchains.toml", ToolchainsFile).toolchain,
        }
        for name, own in self.file.toolchain.items():
            changes = {key: getattr(own, key) for key in own.model_fields_set}
            toolchains[name] = toolchains.get(name, own).model_copy(update=changes)
        return toolchains

    def toolchain(self, name: str) -> Toolchain:
        if name not in self.toolchains:
            raise UsageError(f"unknown toolchain {name!r}", did_you_mean(name, self.toolchains))
        return with_listed_files(self.toolchains[name], self.root)

    def declared_recipes(self, toolchain: str) -> list[str]:
        """The toolchain's set: names, and folders as absolute paths."""
        listed = self.toolchain(toolchain).recipes
        return [str((self.root / Path(typed).expanduser()).resolve()) if "/" in typed else typed for typed in listed]


def shipped_recipes() -> Path:
    """Inside the package when installed from a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"


def load_settings(store: str | None = None) -> Settings:
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if (folder / SETTINGS_FILE).exists()), None)
    file = read_model(root / SETTINGS_FILE, SettingsFile) if root else SettingsFile.model_construct()
    root = root or here

    def folder(variable: str, configured: str | None, default: Path) -> Path:
        if given := os.environ.get(variable):
            return _path(given, here)
        return _path(configured, root) if configured else default

    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache_dir = folder("SHELF_CACHE_DIR", file.cache_dir, user_cache / "shelf")
    given_store = store or os.environ.get("SHELF_STORE")
    settings = Settings(
        root=root,
        file=file,
        store=_location(given_store, here) if given_store else _location(file.store or ".shelf/store", root),
        public_url=(os.environ.get("SHELF_PUBLIC_URL") or file.public_url or "").strip().rstrip("/") or None,
        cache=Cache(
            root=cache_dir,
            work=folder("SHELF_WORK_DIR", file.work_dir, cache_dir / "work"),
            compiler=folder("SHELF_COMPILER_CACHE_DIR", file.compiler_cache.dir, cache_dir / "ccache"),
        ),
        keys=find_keys(file.signing, lambda text: _path(text, root)),
    )
    _check_toolchain_names(settings)
    return settings


def _path(text: str, base: Path) -> Path:
    expanded = os.path.expandvars(text)
    if "$" in expanded and not (base / expanded).exists():
        raise UsageError(f"the path {text!r} names a variable that is not set", "Set it, or write the path in full")
    return Path(os.path.normpath(base / Path(expanded).expanduser()))


def _location(text: str, base: Path) -> str:
    if text.strip().lower().startswith("s3:") and "://" not in text:
        raise UsageError(f"the store {text!r} is neither a bucket nor a likely folder", "Write s3://bucket/prefix")
    if re.fullmatch(r"[\w.-]+:\d+(/.*)?", text.strip()) and not (base / text).exists():
        raise UsageError(f"the store {text!r} is neither an address nor a likely folder", "Start it with https://")
    return text.strip() if "://" in text else str(_path(text, base))


def _check_toolchain_names(settings: Settings) -> None:
    file = settings.file
    uses = [("default_toolchain", file.default_toolchain)] if file.default_toolchain else []
    uses += [
        (f"recipe.{recipe}.toolchain", name) for recipe, layers in file.recipe.items() for name in layers.toolchain
    ]
    for field, name in uses:
        if name not in file.toolchain and name not in settings.toolchains:
            raise UsageError(
                f"{settings.root / SETTINGS_FILE}: {field}: unknown toolchain {name!r}",
                did_you_mean(name, settings.toolchains),
            )
