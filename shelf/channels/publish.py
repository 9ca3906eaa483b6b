"""Checks wheels and publishes them to a channel."""

import dataclasses
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import BuildTag, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from shelf.channels.names import split_channel, stored_channel
from shelf.channels.payloads import Contents
from shelf.channels.stamping import conflict_over_name, stamped_copy
from shelf.channels.store import absence
from shelf.channels.trails import Trail
from shelf.channels.user import current_user
from shelf.signing.files import signed_uploads
from shelf.signing.provenance import Making
from shelf.signing.trust import require_key
from shelf.wheels.kernels.table import kernel_table
from shelf.wheels.record import BuildRecord
from shelf.wheels.report import WheelReport
from shelf.wheels.scan import scan_wheel
from shelf.wheels.verify import require_sound
from shelf_index.blobs import TRAIL, Upload, of_the_build
from shelf_index.channel import Channel, Entry, Evidence, Require, now
from shelf_index.errors import Refused, UsageError
from shelf_index.notify import Notify, silent
from shelf_index.state import changes
from shelf_index.state.evidence import with_evidence
from shelf_index.state.records import DebugFile
from shelf_index.stores import Store
from shelf_index.stores.base import sha256_of

# PEP 508's names. Any other could read as an option in a requirements file: `_r` normalises to `-r`.
_FILENAME = re.compile(r"[A-Za-z0-9](?:[\w.]*[A-Za-z0-9])?-[\w.+!-]+", re.ASCII)


@dataclass(frozen=True)
class Built:
    """What a build adds to its files."""

    record: BuildRecord
    trail: Trail
    plan: str
    log: bytes | None


@dataclass(frozen=True)
class Published:
    entry: Entry
    new: bool  # False if the channel had these bytes already


def publish_report(
    store: Store,
    channel: str,
    report: WheelReport,
    evidence: Iterable[Evidence] = (),
    *,
    unused: Sequence[str] = (),
    debug: Mapping[DebugFile, Path] | None = None,
    require: Require | None = None,
    built: Built | None = None,
) -> Entry:
    """Publishes a wheel that has been verified, with the debug files that were split from it."""
    upload = upload_of(report, evidence, unused=unused, debug=debug, arch=split_channel(channel)[1])
    target = Channel(store, channel)
    return target.publish(_completed(target, [upload], built)[0], require)[0]


def publish_assets(
    store: Store, channel: str, paths: Sequence[Path], record: BuildRecord, built: Built | None = None
) -> list[Entry]:
    """Publishes the files of one build of an asset recipe. They become that recipe's current ones."""
    uploads = []
    for path in paths:
        entry = _built(asset_entry(path), record)
        uploads.append(Upload(entry, path, record=record.model_dump_json(indent=2).encode()))
    target = Channel(store, channel)
    return target.publish_assets(_completed(target, uploads, built))


def _completed(channel: Channel, uploads: Sequence[Upload], built: Built | None) -> list[Upload]:
    """With their trail, their log and their signatures."""
    if built is None:
        return signed_uploads(channel, uploads, current_user())
    trail, project = built.trail.packed(), built.trail.facts.project
    with_trails = []
    for upload in uploads:
        attached = {of_the_build(upload.entry, TRAIL): trail}
        with_trails.append(dataclasses.replace(upload, attached=attached, log=built.log))
    materials = {name: sha256_of([content]) for name, content in built.trail.files.items()}
    making = Making(
        built.record, built.plan, materials, project.commit if project else None, bool(project and project.has_changes)
    )
    return signed_uploads(channel, with_trails, current_user(), making)


def asset_entry(path: Path) -> Entry:
    """A file that a release can hold, but installers do not see."""
    if not path.name.isprintable() or re.search(r"^\.|\\", path.name):
        hint = "Use no leading dot, backslash or control character"
        raise UsageError(f"{path.name!r} cannot be an asset's name", hint)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return Entry(path.name, digest, path.stat().st_size, now(), kind="asset", by=current_user())


def publish_file(store: Store, channel: str, path: Path, by: str | None = None, *, jit: bool = False) -> Published:
    """`by` is the name of the token that sent it. It stays unsigned: a writer to the store can make a token."""
    return publish_files(store, channel, [path], by=by, jit=jit, sign=False)[0]


def publish_files(
    store: Store,
    channel: str,
    paths: Sequence[Path],
    notify: Notify = silent,
    exclude: Sequence[str] = (),
    unused: Sequence[str] = (),
    by: str | None = None,
    *,
    jit: bool = False,
    stamp_in: Path | None = None,
    sign: bool = True,
) -> list[Published]:
    """Checks every file against the channel's arch, and publishes none unless all pass.

    Of several versions of a project, the highest goes last and so ends up current, in whatever order they are given.
    With `stamp_in`, a wheel whose name is taken is published as a copy with a build tag, made in that folder.
    """
    target = Channel(store, stored_channel(store, channel), notify)
    state = target.read()  # a store that cannot be reached is reported before gigabytes are read
    if sign:
        require_key(store, "publish")
    arch, is_new = split_channel(channel)[1], not state.generation
    uploads, planned = [], state
    for path in dict.fromkeys(paths):
        upload = upload_of(checked(path, arch, exclude, unused, notify, jit=jit), unused=unused, jit=jit, by=by)
        if conflict := conflict_over_name(planned, upload.entry):
            if stamp_in is None:
                raise conflict
            copy = stamped_copy(planned, upload.entry, path, stamp_in)
            notify(f"The name {path.name} is taken, so it is stamped as {copy.name}")
            upload = upload_of(checked(copy, arch, exclude, unused, jit=jit), unused=unused, jit=jit, by=by)
        if len(paths) > 1:
            planned = changes.add_wheel(planned, upload.entry)
        uploads.append(upload)
    # A file that the channel has already changes nothing, or mends a damaged copy.
    arriving = [upload.entry for upload in uploads if state.find(upload.entry.filename) is None]
    for refusal in Contents(target, uploads).yanks(arriving):
        raise refusal
    if is_new and (notice := absence(store, target.name)):
        notify(f"{notice}. Starting a new channel")
    if sign:
        uploads = signed_uploads(target, uploads, current_user())
    results = {}
    for upload in sorted(uploads, key=_rank):
        results[upload.path] = Published(*target.publish(upload))
    return [results[upload.path] for upload in uploads]


def _rank(upload: Upload) -> tuple[Version, BuildTag]:
    _, version, build_tag, _ = parse_wheel_filename(upload.entry.filename)
    return version, build_tag


def checked(
    path: Path,
    arch: str,
    exclude: Sequence[str] = (),
    unused: Sequence[str] = (),
    notify: Notify = silent,
    *,
    jit: bool = False,
) -> WheelReport:
    if not path.is_file():
        raise UsageError(f"{path} is not a file", "Name the wheels to publish, as in dist/*.whl")
    if path.suffix != ".whl":
        raise Refused(
            f"{path.name} is not a wheel", "Other files join a release: `shelf release create TAG --asset FILE`"
        )
    report = scan_wheel(path, [arch])
    for warning in require_sound(report, arch, None, exclude, unused, jit=jit):
        notify(f"warning: {report.filename}: {warning}")
    return report


def upload_of(
    report: WheelReport,
    evidence: Iterable[Evidence] = (),
    *,
    unused: Sequence[str] = (),
    jit: bool = False,
    by: str | None = None,
    debug: Mapping[DebugFile, Path] | None = None,
    arch: str | None = None,
) -> Upload:
    """The table of kernels is for `arch`, else for those that the wheel was scanned for."""
    debug = debug or {}
    if not _FILENAME.fullmatch(report.filename):
        hint = "A project's name starts and ends with an ASCII letter or digit, and tags hold no spaces or signs"
        raise Refused(f"Installers cannot ask for a wheel called {report.filename!r}", hint)
    results: tuple[Evidence, ...] = ()
    for result in evidence:
        results = with_evidence(results, replace(result, at=result.at or now()))
    entry = Entry(
        filename=report.filename,
        sha256=report.sha256,
        size=report.size,
        published_at=now(),
        project=report.name,
        version=report.version,
        requires_python=report.requires_python,
        metadata_sha256=hashlib.sha256(report.metadata).hexdigest(),
        targets=report.targets,
        torch=_pinned_torch(report.requires_dist),
        evidence=results,
        unused=tuple(unused),
        jit=jit,
        by=by or current_user(),
        debug=tuple(debug),
    )
    debug_paths = {file.build_id: path for file, path in debug.items()}
    kernels = kernel_table(report, [arch] if arch else report.kernel_archs) if report.targets else None
    if report.record is None:
        return Upload(entry, report.path, report.metadata, debug=debug_paths, kernels=kernels)
    expect = report.record.expect
    entry = replace(entry, unused=(*expect.unused, *unused), jit=jit or expect.jit)
    record = report.record.model_dump_json(indent=2).encode()
    return Upload(_built(entry, report.record), report.path, report.metadata, record, debug_paths, kernels)


def _built(entry: Entry, record: BuildRecord) -> Entry:
    return replace(
        entry,
        key=record.key,
        recipe=record.recipe,
        torch=record.torch,
        gpu_runtime=record.gpu_runtime,
        commit=record.source.digest if record.source.kind == "git" else None,
        has_gpu_test=record.has_gpu_test,
        has_suite=record.suite is not None,
    )


def _pinned_torch(requires_dist: Iterable[str]) -> str | None:
    for line in requires_dist:
        try:
            required = Requirement(line)
        except InvalidRequirement:
            continue
        if canonicalize_name(required.name) == "torch" and not required.marker:
            return next((s.version for s in required.specifier if s.operator == "==" and "*" not in s.version), None)
    return None
