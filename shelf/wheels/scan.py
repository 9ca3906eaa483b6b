"""One pass over a wheel: its hash, its members' hashes, and every binary in it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from shelf.wheels.archive import Archive
from shelf.wheels.dist_info import MAX_METADATA, DistInfo, find_dist_info
from shelf.wheels.members import Scanned, map_members, open_member, threads
from shelf.wheels.record_file import check_record
from shelf.wheels.report import Finding, WheelReport
from shelf.wheels.unpacking import check_unpacking
from shelf.wheels.zip_format import Member


def scan_wheel(path: Path, archs: Sequence[str] | None = None) -> WheelReport:
    """Raises `Refused` for an archive that cannot be read or is over a limit; all else becomes a finding.

    `archs` saves time: only their kernels are read, so the report can be verified for no other arch.
    """
    with Archive(path) as archive, threads(archive) as pool:
        info = DistInfo(archive)

        def scan(member: Member) -> Scanned:
            with open_member(archive, member, archs) as (scanned, _):
                return scanned

        sha256 = pool.submit(archive.sha256)
        scanned = map_members(pool, scan, archive.files)
        report = make_report(archive, info, scanned, sha256.result())
        archive.require_unchanged()
        return report if archs is None else replace(report, kernel_archs=tuple(archs))


def read_member(path: Path, name: str, limit: int = MAX_METADATA) -> bytes:
    """A member by its full name, or a file of .dist-info by its own. Raises `Refused` if there is none."""
    with Archive(path) as archive:
        in_dist_info = f"{find_dist_info(archive)}/{name}"
        return archive.read(in_dist_info if in_dist_info in archive.members else name, limit)


def make_report(archive: Archive, info: DistInfo, scanned: Mapping[str, Scanned], sha256: str) -> WheelReport:
    binaries = [binary for name in sorted(scanned) if (binary := scanned[name].binary)]
    return WheelReport(
        path=archive.path,
        name=info.name.project,
        version=str(info.name.version),
        build_tag=info.name.build_tag,
        tags=info.name.tags,
        sha256=sha256,
        size=archive.size,
        dist_info=info.folder,
        metadata=info.metadata,
        requires_python=next(iter(info.field("Requires-Python")), None) or None,
        requires_dist=tuple(info.field("Requires-Dist")),
        members=tuple(member.name for member in archive.files),
        binaries=tuple(binaries),
        record=info.record,
        findings=(
            *info.findings(),
            *check_unpacking(archive, info),
            *check_record(archive, info.folder, scanned),
            *(Finding("damaged", f"is damaged: {binary.damage}", binary.path) for binary in binaries if binary.damage),
        ),
    )
