"""Finds, with pip inside the toolchain, what it lacks for some requirements. Its torch is never touched."""

import json
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from shelf.gpu import is_image_distribution
from shelf.toolchains.environment import Environment
from shelf.toolchains.facts import Facts
from shelf.toolchains.pip import Pip
from shelf.toolchains.process import Watch
from shelf_index.errors import Refused


@dataclass(frozen=True)
class Choice:
    """A package that pip chose."""

    name: str  # normalised
    version: str
    pin: str  # the requirement that gets just this: name==version, or name @ URL
    required_by: tuple[str, ...] = ()  # projects, among the chosen and the local ones


@dataclass(frozen=True)
class Dependency:
    path: Path
    name: str
    version: str
    required_by: tuple[str, ...]  # empty if only the caller's own requirements name it


def applying(facts: Facts, lines: Iterable[str], extras: Collection[str] = ()) -> list[Requirement]:
    """The requirements whose markers hold in the toolchain, without those markers."""
    found = []
    for line in lines:
        requirement = Requirement(line)
        marker, requirement.marker = requirement.marker, None
        if marker is None or any(marker.evaluate({**facts.markers, "extra": extra}) for extra in ("", *extras)):
            found.append(requirement)
    return found


def project_names(lines: Iterable[str]) -> set[str]:
    return {canonicalize_name(Requirement(line).name) for line in lines}


def unmet(
    facts: Facts, requirements: Iterable[str], supplied: Iterable[str] = (), constraints: Iterable[str] = ()
) -> list[str]:
    """The requirements that the toolchain may not meet, less those that only an image can."""
    ours = set(map(canonicalize_name, supplied))
    limits = applying(facts, constraints)
    wanted = set()
    for requirement in applying(facts, requirements):
        name = canonicalize_name(requirement.name)
        if name in ours or is_image_distribution(name):
            continue
        installed = facts.distributions.get(name)
        if (
            requirement.extras
            or requirement.url
            or not installed
            or not allows([requirement, *limits], name, installed)
        ):
            wanted.add(str(requirement))
    return sorted(wanted)


def allows(requirements: Iterable[Requirement], name: str, version: str) -> bool:
    """Whether none of the requirements rules out this version of a project."""
    for requirement in requirements:
        if canonicalize_name(requirement.name) != name or not requirement.specifier:
            continue
        if not requirement.specifier.contains(version, prereleases=True):
            return False
    return True


class Needs:
    """Some requirements, with those of the local wheels. A local wheel stands for its project: no index is asked."""

    def __init__(
        self,
        environment: Environment,
        requirements: Iterable[str],
        supplied: Iterable[str] = (),
        local: Sequence[Path] = (),
    ) -> None:
        self._environment = environment
        self._wheels: dict[str, Path] = {}
        self._requires: dict[str, list[str]] = {}
        for wheel in local:
            name, lines = _read_wheel(wheel)
            self._requires[name] = lines
            self._wheels[name] = wheel
        self._supplied = {*map(canonicalize_name, supplied), *self._wheels}
        self._asked = applying(environment.facts, requirements)
        self.lines = set(map(str, self._asked))
        for required in self._graph(self._requires).values():
            self.lines.update(map(str, required))
        self.wanted = unmet(environment.facts, self.lines, self._supplied, environment.builder.toolchain.constraints)

    @property
    def supplied(self) -> list[str]:
        return sorted(self._supplied)

    def allowed(self, pins: Mapping[str, str]) -> list[str]:
        """Those of an earlier resolution's pins that no requirement or constraint rules out."""
        limits = applying(self._environment.facts, [*self.lines, *self._environment.builder.toolchain.constraints])
        allowed = []
        for name, pin in pins.items():
            _, is_version, version = pin.partition("==")
            if is_version and allows(limits, name, version):
                allowed.append(pin)
        return allowed

    def resolve(self, pip: Pip, pins: Sequence[str] = ()) -> list[Choice]:
        """`pins` are further constraints."""
        constraints = pip.write("constraints.txt", [*self._constraints(pip), *pins])
        report = pip.write("report.json", [])
        pip.run("install", "--dry-run", "--report", report, "-c", constraints, *self.wanted)
        items = {}
        requires = dict(self._requires)
        for item in json.loads((pip.work.path / "report.json").read_text("utf-8"))["install"]:
            name = canonicalize_name(item["metadata"]["name"])
            if not is_image_distribution(name) and name not in self._supplied:
                items[name] = item
                requires[name] = item["metadata"].get("requires_dist", [])
        requirers: dict[str, set[str]] = {}
        for project, required in self._graph(requires).items():
            for requirement in required:
                requirers.setdefault(canonicalize_name(requirement.name), set()).add(project)
        return [_choice(name, item, requirers.get(name, set())) for name, item in sorted(items.items())]

    def _constraints(self, pip: Pip) -> list[str]:
        facts = self._environment.facts
        lines = list(self._environment.builder.toolchain.constraints)
        for name, version in facts.distributions.items():
            if is_image_distribution(name):
                lines.append(f"{name}=={version}")
        # What the toolchain meets already must stay met.
        for requirement in map(Requirement, sorted(self.lines)):
            name = canonicalize_name(requirement.name)
            if requirement.specifier and name not in self._supplied and not is_image_distribution(name):
                lines.append(f"{name}{requirement.specifier}")
        for name, wheel in self._wheels.items():
            folder = pip.mount(f"local-{name}", wheel.parent)
            lines.append(f"{name} @ {Path(folder, wheel.name).as_uri()}")
        return lines

    def _graph(self, requires: dict[str, list[str]]) -> dict[str, list[Requirement]]:
        """What each of these projects requires, with the extras that anyone asks of it."""
        extras: dict[str, set[str]] = {name: set() for name in requires}
        graph = {name: applying(self._environment.facts, lines) for name, lines in requires.items()}
        pending = list(self._asked)
        for required in graph.values():
            pending += required
        while pending:
            requirement = pending.pop()
            name = canonicalize_name(requirement.name)
            if name in requires and not requirement.extras <= extras[name]:
                extras[name] |= requirement.extras
                graph[name] = applying(self._environment.facts, requires[name], extras[name])
                pending += graph[name]
        return graph


def download(
    environment: Environment,
    requirements: Iterable[str],
    supplied: Iterable[str],
    into: Path,
    watch: Watch,
    *,
    local: Sequence[Path] = (),
) -> list[Dependency]:
    """Puts into a folder the wheels that the toolchain lacks for the requirements and for the `local` wheels.

    `supplied` names more projects that are never fetched. `project[extra]` among the requirements turns on an extra
    of a local wheel. The toolchain's constraints bind.
    """
    needs = Needs(environment, requirements, supplied, local)
    if not needs.wanted:
        return []
    with environment.scratch() as work:
        pip = Pip(environment, work, watch, needs.wanted)
        choices = needs.resolve(pip)
        if not choices:
            return []
        folder = environment.builder.where(work, "wheels")
        pip.run("wheel", "--wheel-dir", folder, "--no-deps", *(choice.pin for choice in choices))
        wheels = _move_wheels(work.path / "wheels", into)
    return [Dependency(wheels[each.name], each.name, each.version, each.required_by) for each in choices]


def fetch_wheel(environment: Environment, requirement: str, into: Path, watch: Watch) -> Path | None:
    """The ready wheel of one requirement, even if the toolchain has it. None if its marker does not hold there."""
    applies = applying(environment.facts, [requirement])
    if not applies:
        return None
    with environment.scratch() as work:
        pip = Pip(environment, work, watch, [requirement])
        constraints = pip.write("constraints.txt", environment.builder.toolchain.constraints)
        folder = environment.builder.where(work, "wheels")
        pip.run("download", "--dest", folder, "--no-deps", "--only-binary=:all:", "-c", constraints, str(applies[0]))
        wheels = _move_wheels(work.path / "wheels", into)
    if not wheels:
        raise Refused(f"{requirement} is not a wheel", "Name a wheel, or write a recipe for it")
    return next(iter(wheels.values()))


def _move_wheels(folder: Path, into: Path) -> dict[str, Path]:
    """By project."""
    into.mkdir(parents=True, exist_ok=True)
    wheels: dict[str, Path] = {}
    for wheel in folder.glob("*.whl"):
        name, _ = _read_wheel(wheel)
        wheels[name] = Path(shutil.move(wheel, into / wheel.name))
    return wheels


def _read_wheel(wheel: Path) -> tuple[str, list[str]]:
    """Its project and its requirements."""
    for distribution in metadata.distributions(path=[str(wheel)]):
        try:
            lines = [str(Requirement(line)) for line in distribution.requires or ()]
        except InvalidRequirement as error:
            raise Refused(f"{wheel.name} has a requirement that pip cannot read: {error}", "Drop the wheel") from None
        return canonicalize_name(distribution.name), lines
    raise Refused(f"{wheel.name} has no METADATA", "See what `shelf verify` says of it")


def _choice(name: str, item: dict[str, Any], requirers: set[str]) -> Choice:
    """`item` is an entry of pip's installation report."""
    version, origin = item["metadata"]["version"], item["download_info"]
    pin = f"{name}=={version}"
    if item.get("is_direct"):
        pin = f"{name} @ {origin['url']}"
        if vcs := origin.get("vcs_info"):
            pin = f"{name} @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
        if "subdirectory" in origin:
            pin += f"#subdirectory={origin['subdirectory']}"
    return Choice(name, version, pin, tuple(sorted(requirers - {name})))
