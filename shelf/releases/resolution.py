"""The dependencies that a release carries, so that a bare install from it needs no other index."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from shelf.channels.publish import upload_of
from shelf.gpu import is_image_distribution
from shelf.toolchains.environment import Environment
from shelf.toolchains.process import Watch
from shelf.toolchains.requirements import download
from shelf.wheels.scan import scan_wheel
from shelf_index.blobs import Upload
from shelf_index.errors import Refused
from shelf_index.state.pythons import fits, serving
from shelf_index.state.records import Entry, Release

Requirements = Mapping[Entry, Sequence[Requirement]]


logger = logging.getLogger(__name__)


def requirements_in(wheel: Entry, metadata: bytes) -> list[Requirement]:
    """Without those of extras."""
    try:
        required = [Requirement(line) for line in parse_email(metadata)[0].get("requires_dist", [])]
    except InvalidRequirement as error:
        raise Refused(f"{wheel.filename} has a requirement that pip cannot read: {error}", "Drop the wheel") from error
    return [requirement for requirement in required if "extra ==" not in str(requirement.marker)]


def wanted_by_python(requirements: Requirements, pythons: Sequence[str], extras: Sequence[str]) -> dict[str, list[str]]:
    """What the set requires of others. The empty name stands for the toolchain's own Python."""
    wanted = {}
    for python in pythons or [""]:
        wheels = [wheel for wheel in requirements if not python or fits(wheel, python)]
        supplied = {wheel.project for wheel in wheels}
        lines = set(extras)
        for requirement in (requirement for wheel in wheels for requirement in requirements[wheel]):
            name = canonicalize_name(requirement.name)
            if (name not in supplied or requirement.extras) and not is_image_distribution(name):
                lines.add(str(requirement))
        wanted[python] = sorted(lines)
    return wanted


def asked_of(wanted: Mapping[str, Sequence[str]]) -> tuple[str, ...]:
    return tuple(f"{python}: {line}" if python else line for python, lines in wanted.items() for line in lines)


def carried_from(base: Release | None, wheels: Iterable[Entry]) -> list[Entry]:
    supplied = {wheel.project for wheel in wheels}
    return (
        [entry for entry in base.files if entry.kind == "dependency" and entry.project not in supplied] if base else []
    )


def lacking_wheels(
    environments: Sequence[Environment],
    wheels: Sequence[Entry],
    extras: Sequence[str],
    local_copy: Callable[[Entry], Path],
    scratch: Path,
) -> list[Upload]:
    """What each environment lacks for the wheels that serve its Python."""
    lacking: dict[str, list[Path]] = {}
    for environment in environments:
        python = environment.facts.python
        local = [local_copy(wheel) for wheel in serving(wheels, python)]
        found = download(
            environment, extras, (), scratch / python, Watch(lambda line: logger.debug("pip: %s", line)), local=local
        )
        lacking[python] = [dependency.path for dependency in found]

    paths = {path.name: path for found in lacking.values() for path in found}
    uploads = []
    for name, path in sorted(paths.items()):
        upload = upload_of(scan_wheel(path))
        pythons = tuple(python for python, found in lacking.items() if any(other.name == name for other in found))
        entry = replace(upload.entry, kind="dependency", only_for=pythons if len(pythons) < len(lacking) else ())
        uploads.append(Upload(entry, path, upload.metadata, upload.record))
    return uploads
