"""The toolchain that a command means when it names none."""

from shelf.config.settings import Settings
from shelf_index.errors import UsageError


def declaring_toolchains(settings: Settings) -> list[str]:
    return [name for name, toolchain in settings.toolchains.items() if toolchain.recipes or toolchain.include]


def project_toolchain(settings: Settings, asked: str | None = None) -> str | None:
    """The default of shelf.toml, or else the only one that declares a set."""
    if asked:
        settings.toolchain(asked)
        return asked
    if settings.file.default_toolchain:
        return settings.file.default_toolchain
    declaring = declaring_toolchains(settings)
    return declaring[0] if len(declaring) == 1 else None


def toolchain_with_set(settings: Settings, asked: str | None) -> str:
    """For a command that works on a whole set."""
    declaring = declaring_toolchains(settings)
    default = settings.file.default_toolchain
    name = asked or (default if default in declaring else None)
    if name is None and len(declaring) > 1:
        raise UsageError(f"several toolchains declare a set: {', '.join(declaring)}", "Choose one with --toolchain")
    name = name or next(iter(declaring), None)
    if name:
        settings.toolchain(name)
    if name is None or name not in declaring:
        what = f"toolchain {name} declares no set" if name else "no toolchain declares a set"
        raise UsageError(what, f'In shelf.toml, add recipes = ["NAME"] and archs under [toolchain.{name or "NAME"}]')
    return name
