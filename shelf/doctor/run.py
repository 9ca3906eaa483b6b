"""Chooses what to examine, and runs every part whatever the others find."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from shelf.config.catalog import load_recipe, recipe_folders
from shelf.config.recipe import Recipe
from shelf.config.settings import HOST_TOOLCHAIN, Settings, load_settings
from shelf.config.toolchain import ANY_ARCH, Toolchain
from shelf.doctor import index, machine, toolchain
from shelf.doctor.results import Result, guarded
from shelf.gpu import VENDORS, Gpu, Vendor, detect_gpus, vendor_of
from shelf.support.cache import Cache
from shelf.toolchains.engines import choose_engine
from shelf.toolchains.environment import Environment
from shelf.toolchains.environments import Environments
from shelf_index.errors import ShelfError, UsageError
from shelf_index.notify import Notify

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DoctorRequest:
    toolchain: str | None = None
    image: str | None = None
    arch: str | None = None
    store: str | None = None


def examine(request: DoctorRequest, notify: Notify) -> Iterator[Result]:
    gpus = detect_gpus()
    try:
        settings = load_settings(request.store)
    except UsageError as error:
        yield Result("settings", "failed", error.message, error.hint)
        yield from guarded("gpu", machine.check_gpus(gpus, request.arch))
        yield from guarded("memory", machine.check_memory([]))
        yield from guarded("engine", machine.check_engine(None, None, Cache(Path(), Path(), Path())))
        for part in ("disk", "toolchain", "store"):
            yield Result(part, "skipped", "it needs the settings")
        return
    if request.toolchain:
        settings.toolchain(request.toolchain)  # a mistyped name is wrong usage, and no finding
    yield from _Visit(settings, request, gpus, notify).results()


class _Visit:
    def __init__(self, settings: Settings, request: DoctorRequest, gpus: list[Gpu], notify: Notify) -> None:
        self._settings, self._request, self._gpus, self._notify = settings, request, gpus, notify
        self._environments = Environments(settings, notify, request.image)
        self._recipes: list[Recipe] = []

    def results(self) -> Iterator[Result]:
        settings = self._settings
        yield from guarded("settings", self._read_recipes())
        yield from guarded("gpu", machine.check_gpus(self._gpus, self._request.arch))
        yield from guarded("memory", machine.check_memory(self._recipes))
        yield from guarded("disk", machine.check_disk("cache_dir", settings.cache.root))
        if not settings.cache.work.is_relative_to(settings.cache.root):
            yield from guarded("disk", machine.check_disk("work_dir", settings.cache.work))
        yield from guarded("toolchain", self._toolchain())
        yield from guarded("store", index.check_store(settings))
        yield from guarded("public url", index.check_public_url(settings))

    @property
    def _likely_arch(self) -> str:
        """When no arch is asked for, it only has to pick an image and a vendor."""
        if self._request.arch:
            return self._request.arch
        if self._gpus:
            return self._gpus[0].arch
        return VENDORS[0].archs[0]

    def _read_recipes(self) -> Iterator[Result]:
        folders = recipe_folders(self._settings)
        for name in folders:
            try:
                self._recipes.append(load_recipe(name, self._settings))
            except ShelfError as error:
                yield Result("settings", "failed", error.message, error.hint)
        if len(self._recipes) == len(folders):
            yield Result("settings", "ok", f"{len(folders)} recipes and {len(self._settings.toolchains)} toolchains")

    def _toolchain(self) -> Iterator[Result]:
        request = self._request
        is_named = bool(request.toolchain or request.image)
        name = self._toolchain_name()
        known = self._settings.toolchain(name)
        arch = self._arch_in(known)
        image = request.image
        if not image and known.kind != "host":
            image = known.image_for(name, arch)
        engine = list(guarded("engine", machine.check_engine(known.engine, image, self._settings.cache)))
        yield from engine
        if any(result.status == "failed" for result in engine):
            yield Result("toolchain", "skipped", f"{image} needs an engine")
        elif image and not is_named and not choose_engine(known.engine, image, self._settings.cache).has_image(image):
            cure = f"`shelf doctor --toolchain {name}` pulls and checks it"
            yield Result("toolchain", "skipped", f"builds use {name}, whose image {image} is not pulled yet", cure)
        else:
            yield from self._inside(self._open(name, arch))
            return
        if not is_named:
            yield from self._duplicates_on_host(arch)

    def _duplicates_on_host(self, arch: str) -> Iterator[Result]:
        """This machine may itself be an image that runs wheels and has no compiler."""
        try:
            host = self._open(HOST_TOOLCHAIN, arch)
        except UsageError as error:  # a machine that builds in images needs no Python on its PATH
            logger.debug("this machine is not searched for duplicates: %s", error.message)
            return
        yield from guarded("duplicates", toolchain.check_duplicates(host))

    def _inside(self, environment: Environment) -> Iterator[Result]:
        yield from toolchain.check_basics(environment)
        yield from toolchain.check_runtime(environment)
        yield from toolchain.check_torch(environment, self._recipes)
        yield from guarded("duplicates", toolchain.check_duplicates(environment))
        yield from guarded("gpu access", toolchain.check_gpu_access(environment, self._gpus))

    def _toolchain_name(self) -> str:
        if self._request.toolchain:
            return self._request.toolchain
        if self._request.image:
            return HOST_TOOLCHAIN
        if self._request.arch or self._gpus:
            return self._environments.choose(None, self._likely_arch)
        name, why = self._environments.default(self._arch_of_this_machine())
        self._notify(f"Toolchain: {name} ({why})")
        return name

    def _arch_of_this_machine(self) -> str:
        """It has no GPU, so one that its runtime compiles for, so that a CUDA builder is not judged as a ROCm one."""
        if self._settings.file.default_toolchain:
            return self._likely_arch
        try:
            host = self._open(HOST_TOOLCHAIN, self._likely_arch)
        except ShelfError as error:
            logger.debug("this machine's runtime is not known: %s", error.message)
            return self._likely_arch
        return host.arch if host.runtime else self._likely_arch

    def _arch_in(self, known: Toolchain) -> str:
        if self._request.arch:
            return self._request.arch
        supported = known.archs
        if not supported and ANY_ARCH not in known.image:
            supported = list(known.image)
        if supported and self._likely_arch not in supported:
            return supported[0]
        return self._likely_arch

    def _open(self, name: str, arch: str) -> Environment:
        """Unless an arch was asked for, the environment is judged for the vendor whose runtime it holds."""
        environment = self._environments.open(name, arch)
        held = _vendors_in(environment)
        if self._request.arch or not held or vendor_of(arch) in held:
            return environment
        return replace(environment, arch=held[0].archs[0])


def _vendors_in(environment: Environment) -> list[Vendor]:
    runtimes = set(environment.facts.runtimes)
    if not runtimes and environment.facts.torch:
        runtimes = set(environment.facts.torch.runtimes)
    return [vendor for vendor in VENDORS if vendor.runtime in runtimes]
