"""What a stamp changes: the wheel's name and the files of its .dist-info."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from shelf.wheels.dist_info import DistInfo, WheelName
from shelf.wheels.record import RECORD_FILE, BuildRecord
from shelf.wheels.sbom import SBOM_FILE, render_sbom
from shelf_index.errors import UsageError

_BUILD_TAG = re.compile(r"[0-9][A-Za-z0-9_.]*")
_FIELD = re.compile(rb"([\x21-\x39\x3b-\x7e]+):([^\n]*(?:\n[ \t][^\n]*)*)(?:\n|\Z)")


@dataclass(frozen=True)
class Stamp:
    """With a label or a build tag, whatever label and build tag the wheel had before are dropped."""

    record: BuildRecord
    local_label: str | None = None
    build_tag: str | None = None
    pin_torch: str | None = None
    dist_info_files: Mapping[str, bytes] = field(default_factory=dict)


def stamped_name(name: WheelName, stamp: Stamp | None) -> WheelName:
    name = name.for_plain_linux()
    if stamp is None or not (stamp.local_label or stamp.build_tag):
        return name
    if stamp.build_tag and not _BUILD_TAG.fullmatch(stamp.build_tag):
        raise UsageError(f"{stamp.build_tag!r} is not a build tag", "Start with a digit; use letters, digits, . and _")
    try:
        version = Version("+".join(filter(None, (name.version.public, stamp.local_label))))
    except InvalidVersion:
        raise UsageError(
            f"{stamp.local_label!r} is not a local version label", "Use letters, digits and dots"
        ) from None
    return replace(name, version=version, build_tag=stamp.build_tag or None)


def stamped_files(
    info: DistInfo, name: WheelName, stamp: Stamp | None, grafted: Mapping[str, bytes]
) -> dict[str, bytes]:
    """The files of .dist-info to write anew, RECORD aside, for a wheel that is now called `name`."""
    wheel = _replace_fields(info.wheel, "Tag", sorted(map(str, name.tags)))
    files = {"WHEEL": _replace_fields(wheel, "Build", filter(None, [name.build_tag]))}
    if info.name.tag.endswith("-any") and not name.tag.endswith("-any"):
        files["WHEEL"] = _replace_fields(files["WHEEL"], "Root-Is-Purelib", ["false"])
    if stamp is None:
        return files
    metadata = _replace_fields(info.metadata, "Version", [str(name.version)])
    if stamp.pin_torch:
        metadata = _replace_fields(metadata, "Requires-Dist", [f"torch=={stamp.pin_torch}"], only=_is_plain_torch)
        if info.field("Metadata-Version") in (["1.0"], ["1.1"]):  # these know no Requires-Dist
            metadata = _replace_fields(metadata, "Metadata-Version", ["1.2"])
    earlier = info.record.upstream_version if info.record else ""
    upstream_version = stamp.record.upstream_version or earlier or str(info.name.version)
    record = stamp.record.model_copy(update={"upstream_version": upstream_version})
    return {
        **stamp.dist_info_files,
        **files,
        "METADATA": metadata,
        RECORD_FILE: record.model_dump_json(indent=2).encode() + b"\n",
        SBOM_FILE: render_sbom(name, record, grafted),
    }


def with_build_field(wheel_file: bytes, build_tag: str) -> bytes:
    return _replace_fields(wheel_file, "Build", [build_tag])


def _is_plain_torch(value: str) -> bool:
    """A requirement of torch that holds without any extra."""
    try:
        requirement = Requirement(" ".join(value.split()))
    except InvalidRequirement:
        return False
    return requirement.name.lower() == "torch" and not re.search(r"\bextra\b", str(requirement.marker))


def _replace_fields(
    document: bytes, name: str, values: Iterable[str], only: Callable[[str], bool] = lambda _: True
) -> bytes:
    """Put `values` where the first replaced field was, or after the last field. All other bytes stay as they are."""
    newline = b"\r\n" if document.partition(b"\n")[0].endswith(b"\r") else b"\n"
    kept: list[bytes] = []
    position, place = 0, None
    while match := _FIELD.match(document, position):
        position = match.end()
        if match[1].lower() == name.lower().encode() and only(match[2].decode(errors="replace")):
            place = len(kept) if place is None else place
        else:
            kept.append(match[0] if match[0].endswith(b"\n") else match[0] + newline)
    kept.insert(len(kept) if place is None else place, b"".join(f"{name}: {v}".encode() + newline for v in values))
    return b"".join(kept) + document[position:]
