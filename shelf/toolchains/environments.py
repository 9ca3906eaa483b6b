"""Chooses toolchains and opens them as environments, each once."""

from collections.abc import Sequence

from shelf.config.settings import HOST_TOOLCHAIN, Settings
from shelf.config.toolchain import ANY_ARCH, Toolchain
from shelf.gpu import vendor_of
from shelf.toolchains.base import Builder
from shelf.toolchains.choice import make_builder
from shelf.toolchains.environment import Environment, find_python, list_pythons
from shelf.toolchains.facts import GpuRuntime
from shelf_index.errors import UsageError
from shelf_index.notify import Notify


class Environments:
    def __init__(self, settings: Settings, notify: Notify, image: str | None = None) -> None:
        """`image` stands in for every toolchain's own."""
        self._settings = settings
        self._notify = notify
        self._image = image
        self._builders: dict[tuple[str, str | None], Builder] = {}

    def choose(self, asked: str | None, arch: str) -> str:
        if asked:
            return asked
        name, why = self.default(arch)
        self._notify(f"Toolchain for {arch}: {name} ({why})")
        return name

    def default(self, arch: str) -> tuple[str, str]:
        """A toolchain's name, and why it is the one."""
        vendor = vendor_of(arch)
        if name := self._settings.file.default_toolchain:
            why = "the default of shelf.toml"
        elif runtime := self._host_runtime(arch):
            name, why = HOST_TOOLCHAIN, f"this machine has {vendor.runtime} {runtime.version} in {runtime.root}"
        else:
            name = next(key for key, known in self._settings.toolchains.items() if known.default_for == vendor.runtime)
            why = f"shelf.toml names no default, and this machine has no {vendor.runtime}"
        return name, why

    def open(self, name: str, arch: str, python: str | None = None) -> Environment:
        """Without `python`, the toolchain's own."""
        settings = self._settings
        builder = self._builder(name, arch)
        facts = find_python(builder, name, python, settings.cache)
        return Environment(name, arch, builder, facts, settings.cache)

    def open_each(self, name: str, arch: str, pythons: Sequence[str]) -> list[Environment]:
        return [self.open(name, arch, python) for python in pythons] or [self.open(name, arch)]

    def pythons(self, name: str, arch: str) -> list[str]:
        """The tag of each interpreter that the toolchain lists, or of its own."""
        return list_pythons(self._builder(name, arch), name, self._settings.cache)

    def _host_runtime(self, arch: str) -> GpuRuntime | None:
        try:
            return self.open(HOST_TOOLCHAIN, arch).runtime
        except UsageError:  # its python3 is too old to build with, or absent
            return None

    def require_support(self, name: str, arch: str) -> None:
        toolchain = self._toolchain(name)
        if toolchain.archs and arch not in toolchain.archs:
            raise UsageError(
                f"toolchain {name} does not support {arch}; it supports {', '.join(toolchain.archs)}",
                f"Choose another with --toolchain, or set archs under [toolchain.{name}] in shelf.toml",
            )
        if toolchain.kind != "host":
            toolchain.image_for(name, arch)

    def _builder(self, name: str, arch: str) -> Builder:
        self.require_support(name, arch)
        toolchain = self._toolchain(name)
        key = name, None if toolchain.kind == "host" else toolchain.image_for(name, arch)
        if key not in self._builders:
            self._builders[key] = make_builder(self._settings, name, toolchain, arch, self._notify)
        return self._builders[key]

    def _toolchain(self, name: str) -> Toolchain:
        if self._image is None:
            return self._settings.toolchain(name)
        known = self._settings.toolchain(name) if name in self._settings.toolchains else None
        base = known if known and known.kind != "host" else Toolchain()
        return base.model_copy(
            update={"builder": "container", "image": {ANY_ARCH: self._image}, "archs": [], "cannot_load": None}
        )
