"""What a wheel says about itself: its filename, METADATA, WHEEL and build record."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from email.message import Message
from email.parser import HeaderParser
from functools import cached_property
from typing import Self

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version
from pydantic import ValidationError

from shelf.wheels.archive import Archive
from shelf.wheels.record import RECORD_FILE, BuildRecord
from shelf.wheels.report import Finding
from shelf_index.errors import Refused

MAX_METADATA = 10 << 20


@dataclass(frozen=True)
class WheelName:
    distribution: str  # as the filename spells it
    version: Version
    build_tag: str | None
    tag: str  # py2.py3-none-any

    @classmethod
    def parse(cls, filename: str) -> Self:
        try:
            _, version, _, _ = parse_wheel_filename(filename)
        except ValueError as error:
            raise Refused(
                f"{filename} is not named like a wheel ({error})",
                "Restore its name: NAME-VERSION-PYTHON-ABI-PLATFORM.whl",
            ) from None
        parts = filename.removesuffix(".whl").split("-")
        return cls(parts[0], version, parts[2] if len(parts) == 6 else None, "-".join(parts[-3:]))

    @property
    def project(self) -> str:
        return canonicalize_name(self.distribution)

    @property
    def tags(self) -> frozenset[Tag]:
        return parse_tag(self.tag)

    @property
    def stem(self) -> str:
        """Of the .dist-info and .data folders."""
        return f"{self.distribution}-{self.version}"

    def for_plain_linux(self) -> Self:
        """With `linux_x86_64` for any manylinux tag: a wheel that leans on its image keeps no such promise."""
        start, _, platforms = self.tag.rpartition("-")
        plain = (
            f"linux_{machine}" if name.startswith("manylinux") and (machine := linux_machine(name)) else name
            for name in platforms.split(".")
        )
        return replace(self, tag=f"{start}-{'.'.join(dict.fromkeys(plain))}")

    def __str__(self) -> str:
        return "-".join(filter(None, (self.stem, self.build_tag, self.tag))) + ".whl"


def linux_machine(platform: str) -> str | None:
    """`x86_64` for `linux_x86_64`, `manylinux2014_x86_64` and `manylinux_2_28_x86_64`."""
    kind, *rest = platform.split("_")
    if "linux" not in kind:
        return None
    return "_".join(rest[2:] if kind in ("manylinux", "musllinux") else rest)


def find_dist_info(archive: Archive) -> str:
    tops = {name.partition("/")[0] for name in archive.members if "/" in name}
    found = sorted(top for top in tops if top.endswith(".dist-info"))
    if len(found) != 1:
        raise Refused(
            f"{archive.path.name} must hold one .dist-info folder, but holds {', '.join(found) or 'none'}",
            "Build the wheel again from a clean tree",
        )
    return found[0]


class DistInfo:
    def __init__(self, archive: Archive) -> None:
        self.name = WheelName.parse(archive.path.name)
        self.folder = find_dist_info(archive)
        self.metadata = archive.read(f"{self.folder}/METADATA", MAX_METADATA)
        self.wheel = archive.read(f"{self.folder}/WHEEL", MAX_METADATA)
        record = f"{self.folder}/{RECORD_FILE}"
        self._record = archive.read(record, MAX_METADATA) if record in archive.members else None
        self._fields = _headers(self.metadata)

    def field(self, name: str) -> list[str]:
        """Every value of a METADATA field, each on one line."""
        return [" ".join(value.split()) for value in self._fields.get_all(name, [])]

    @cached_property
    def record(self) -> BuildRecord | None:
        try:
            return None if self._record is None else BuildRecord.model_validate_json(self._record)
        except ValidationError:
            return None

    def findings(self) -> Iterator[Finding]:
        yield from self._check_identity()
        yield from self._check_syntax("Requires-Dist", Requirement)
        yield from self._check_syntax("Requires-Python", SpecifierSet)
        yield from self._check_wheel_file()
        if self._record is not None and self.record is None:
            yield Finding("build-record", "is not a valid build record", f"{self.folder}/{RECORD_FILE}")

    def _check_identity(self) -> Iterator[Finding]:
        said = f"the filename says {self.name.distribution} {self.name.version}"
        names, versions = self.field("Name"), self.field("Version")
        if len(names) != 1 or len(versions) != 1:
            yield Finding("identity", "must have one Name and one Version", f"{self.folder}/METADATA")
        elif not self._is_self(names[0], versions[0]):
            yield Finding("identity", f"{said}, but METADATA says {names[0]} {versions[0]}")
        name, _, version = self.folder.removesuffix(".dist-info").rpartition("-")
        if not self._is_self(name, version):
            yield Finding("identity", f"{said}, but the metadata folder is {self.folder}")

    def _is_self(self, name: str, version: str) -> bool:
        try:
            return canonicalize_name(name) == self.name.project and Version(version) == self.name.version
        except ValueError:
            return False

    def _check_syntax(self, field: str, parse: Callable[[str], object]) -> Iterator[Finding]:
        for value in self.field(field):
            try:
                parse(value)
            except (ValueError, RecursionError):
                yield Finding("metadata", f"installers cannot read {field}: {value[:200]}", f"{self.folder}/METADATA")

    def _check_wheel_file(self) -> Iterator[Finding]:
        fields, path = _headers(self.wheel), f"{self.folder}/WHEEL"
        if not fields.get("Wheel-Version", "").strip().startswith("1."):
            yield Finding("metadata", "has no Wheel-Version of 1.x", path)
        stated = {tag.strip().lower() for tag in fields.get_all("Tag", [])}
        if stated not in ({str(tag) for tag in self.name.tags}, {self.name.tag}):
            listed = ", ".join(sorted(stated)) or "none"
            message = f"lists the tags {listed}, but installers go by the filename's, {self.name.tag}"
            yield Finding("tags", message, path, "warning")


def _headers(data: bytes) -> Message:
    return HeaderParser().parsestr(data.decode(errors="replace"))
