"""Gets the ready wheels that a toolchain's `include` names."""

import shutil
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from shelf.config.includes import Include, WheelUrl, parse_wheel
from shelf.config.settings import Settings
from shelf.sources.downloads import cached_file
from shelf.support.cache import Kind
from shelf.support.files import filling
from shelf.support.hashing import file_digest
from shelf.support.secrets import secret_file_in
from shelf.toolchains.environment import Environment
from shelf.toolchains.requirements import applying
from shelf_index.errors import UsageError
from shelf_index.wheel_names import is_wheel_name, split_wheel_name


def includes_for(environment: Environment) -> list[Include]:
    """Those whose archs and markers hold in an environment."""
    found = []
    for include in environment.builder.toolchain.include:
        requirement = requirement_of(include)
        if include.archs and environment.arch not in include.archs:
            continue
        if requirement is None or applying(environment.facts, [str(requirement)]):
            found.append(include)
    return found


def requirement_of(include: Include) -> Requirement | None:
    wheel = parse_wheel(include.wheel)
    if isinstance(wheel, WheelUrl):
        return wheel.requirement
    return wheel if isinstance(wheel, Requirement) else None


def project_of(include: Include) -> str:
    wheel = parse_wheel(include.wheel)
    if isinstance(wheel, Requirement):
        return canonicalize_name(wheel.name)
    filename = wheel.filename if isinstance(wheel, WheelUrl) else wheel.name
    if not is_wheel_name(filename):
        hint = "Restore its name: NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
        raise UsageError(f"`include` names {filename}, which is not named like a wheel", hint)
    return canonicalize_name(split_wheel_name(filename).project)


def named_file(settings: Settings, include: Include, offline: bool = False) -> Path | None:
    """The wheel at a path or a URL. None for a requirement, for which pip chooses one."""
    wheel = parse_wheel(include.wheel)
    if isinstance(wheel, Requirement):
        return None
    if isinstance(wheel, Path):
        path = settings.root / wheel.expanduser()
        if not path.is_file():
            raise UsageError(f"`include` names {path}, and there is no such file", "A path is relative to shelf.toml")
        is_beside_key = secret_file_in(path.resolve().parent)  # a container is given a wheel's whole folder
        return _alone(settings, path, file_digest(path), path.name) if is_beside_key else path
    download = cached_file(wheel.url, wheel.sha256, settings.cache.folder(Kind.SOURCES), offline)
    return _alone(settings, download, wheel.sha256, wheel.filename)


def _alone(settings: Settings, file: Path, sha256: str, filename: str) -> Path:
    """A copy under its own name, in a folder of its own."""
    folder = settings.cache.folder(Kind.REQUIREMENTS) / f"included-{sha256[:24]}"
    if not (folder / filename).is_file():
        shutil.rmtree(folder, ignore_errors=True)
        with filling(folder) as partial:
            shutil.copyfile(file, partial / filename)
    return folder / filename
