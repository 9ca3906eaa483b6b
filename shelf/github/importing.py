"""Makes a release of the files that a GitHub release has, with their bytes unchanged."""

import glob
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import structs

from shelf.channels.names import parse_name, split_channel
from shelf.channels.publish import checked, upload_of
from shelf.channels.store import open_store
from shelf.config.settings import Settings
from shelf.github import names, provenance
from shelf.github.exported import ExportedFile, exported_files
from shelf.github.sources import Offered, Source, open_source
from shelf.releases import create, selection
from shelf.releases.waivers import Reasons, Waivers, flags_for
from shelf.signing.releases import proof_of_release
from shelf.wheels.report import WheelReport, a_few
from shelf_index.blobs import Upload
from shelf_index.channel import Channel
from shelf_index.errors import Conflict, Refused, UsageError, did_you_mean
from shelf_index.names import is_name, is_tag, next_revision, parse_tag
from shelf_index.notify import Notify
from shelf_index.state.records import Release

Content = set[tuple[str, str]]  # filenames and digests


@dataclass(frozen=True)
class Import:
    source: str
    source_tag: str
    tag: str | None = None  # where it differs from the source's
    drop: Sequence[str] = ()
    exclude: Sequence[str] = ()
    unused: Sequence[str] = ()
    jit: bool = False
    waivers: Waivers = field(default_factory=Waivers)
    allow_lacking: Reasons = field(default_factory=Reasons)
    dependencies: bool = True
    dry_run: bool = False


def import_release(settings: Settings, request: Import, notify: Notify) -> create.Outcome:
    tag = _tag_of(request)
    channel = Channel(open_store(settings), parse_tag(tag).channel, notify)
    state = channel.read()  # a store that cannot be reached is reported before anything is downloaded
    with open_source(request.source, request.source_tag, settings.cache, notify) as source:
        files, described = _wanted(source, request.drop)
        if known := channel.taken(tag):
            proof_of_release(channel, known)
            _require_no_drift(channel, known, source, {(file.name, file.sha256()) for file in files})
            if not request.dry_run:
                channel.update(lambda state: state)  # an earlier run may have died before its pages
            outcome = create.Outcome(known, "exists", state)
        else:
            with tempfile.TemporaryDirectory(prefix="shelf-import-") as scratch:
                outcome = _Intake(settings, request, tag, Path(scratch), notify).release(source, files, described)
        if not request.dry_run:
            source.discard_downloads()
    return outcome


def _tag_of(request: Import) -> str:
    text = (request.tag or request.source_tag).strip()
    tag = parse_name(text) if is_name(text) else ""
    if not is_tag(tag):
        raise UsageError(
            f"{text!r} is not of the form CHANNEL-vNUMBER", "Name it with --as, like rocm10-gfx950-v0.5.18"
        )
    split_channel(parse_tag(tag).channel)
    return tag


def _wanted(source: Source, drop: Sequence[str]) -> tuple[list[Offered], list[ExportedFile]]:
    """The files, and what the manifest of an export says of them. That describes a release and is no part of it."""
    files, described, absent = [], [], dict(source.absent)
    for file in source.files:
        listed = exported_files(file.fetch()) if file.name in names.MANIFEST_NAMES else None
        if listed is None:
            files.append(file)
        else:
            described += listed
    present = {names.mangled(file.name) for file in files}
    for each in described:
        if names.mangled(each.filename) not in present:
            absent.setdefault(each.filename, "its manifest lists it, but it is not there")
    for pattern in drop:
        if not any(fnmatchcase(name, pattern) for name in (*absent, *(f.name for f in source.files))):
            hint = did_you_mean(pattern, (file.name for file in files))
            raise UsageError(f"{source.title} has no {pattern} to drop", hint)
    for name, why in absent.items():
        if not _is_dropped(name, drop):
            hint = f"Put it in place, or leave it out with {shlex.join(['--drop', glob.escape(name)])}"
            raise Refused(f"{source.title} lacks {name}: {why}", hint)
    files = [file for file in files if not _is_dropped(file.name, drop)]
    if not files:
        raise Refused(f"{source.title} has no files to import")
    return files, described


def _is_dropped(name: str, drop: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in drop)


def _require_no_drift(channel: Channel, known: Release, source: Source, offered: Content) -> None:
    if drift := list(_drift(set(known.content), offered)):
        state, number = channel.read(), parse_tag(known.tag).number
        revisions = channel.release_files.get_all(state, (tag for tag in state.tags if parse_tag(tag).number == number))
        same = next((other.tag for other in revisions if not any(_drift(set(other.content), offered))), None)
        way_out = f"{same} holds the new content" if same else f"add --as {next_revision(known.tag, state.releases)}"
        heading = f"{source.title} has drifted from the release {known.tag}:"
        raise Conflict("\n  - ".join([heading, *drift]) + f"\nA release never changes: {way_out}")


def _drift(held: Content, offered: Content) -> list[str]:
    drift = []
    gone = _only_in(held, offered)
    for name, digest in _only_in(offered, held):
        for old_name, old_digest in gone:
            if names.package_of(old_name) == names.package_of(name):
                gone.remove((old_name, old_digest))
                drift.append(f"changed: {old_name} (sha256 {old_digest[:12]}) is now {name} (sha256 {digest[:12]})")
                break
        else:
            drift.append(f"added: {name}")
    for name, _ in gone:
        drift.append(f"removed: {name}")
    return drift


def _only_in(one: Content, other: Content) -> list[tuple[str, str]]:
    shared = {(names.mangled(name), digest) for name, digest in other}
    return [(name, digest) for name, digest in sorted(one) if (names.mangled(name), digest) not in shared]


class _Intake:
    """Checks every file, and reports all that are refused at once."""

    def __init__(self, settings: Settings, request: Import, tag: str, scratch: Path, notify: Notify) -> None:
        self._settings, self._request, self._tag, self._scratch, self._notify = settings, request, tag, scratch, notify
        self._toolchain, self._arch = split_channel(parse_tag(tag).channel)
        self._renamed: dict[str, str] = {}
        self._provenance: dict[str, dict[str, str]] = {}
        self._lacking: dict[str, str] = {}

    def release(self, source: Source, files: Sequence[Offered], described: Sequence[ExportedFile]) -> create.Outcome:
        failures = {file.sha256: file.failures for file in described}
        uploads, refusals = [], []
        for file in files:
            try:
                upload = self._take(file)
                entry = structs.replace(upload.entry, evidence=failures.get(upload.entry.sha256, ()))
                uploads.append(replace(upload, entry=entry))
            except Refused as refusal:
                refusals.append(str(refusal))
        kept = selection.one_for_each_python([upload.entry for upload in uploads], ())
        for upload in uploads:
            entry = upload.entry
            if entry not in kept:
                refusals.append(f"{entry.filename} is a second wheel of {entry.project} for the same Python")
        if refusals:
            raise Refused("\n".join(refusals) + "\nNothing was imported. Leave a file out with --drop NAME")
        request = create.ReleaseRequest(
            self._tag,
            wheels=(),
            uploads=uploads,
            waivers=self._request.waivers,
            allow_lacking=self._lacking,
            dependencies=self._request.dependencies,
            dry_run=self._request.dry_run,
            origin={**source.origin, "renamed": self._renamed, "provenance": self._provenance},
        )
        return create.create_release(self._settings, request, self._notify)

    def _take(self, file: Offered) -> Upload:
        if "/" in file.name or file.name.startswith(".") or not file.name.isprintable():
            raise Refused(f"{file.name!r} cannot be a file's name")
        path = self._named(file.name, file.fetch())
        if path.suffix != ".whl":
            return create.asset(path)
        name = names.restored_name(file.name, path)
        if name != file.name:
            self._notify(f"The name {file.name} is mangled, and no installer takes it; restoring {name}")
            self._renamed[name] = file.name
            path = self._named(name, path)
        request = self._request
        report = checked(path, self._arch, request.exclude, request.unused, self._notify, jit=request.jit)
        upload = upload_of(report, unused=request.unused, jit=request.jit)
        if report.record is not None:
            return upload
        facts = self._ask_recipe(report)
        if facts:
            self._provenance[report.filename] = facts
            # Only the commit: upstream records versions too roughly to pin an image's torch by.
            return replace(upload, entry=structs.replace(upload.entry, commit=facts.get("commit")))
        return upload

    def _ask_recipe(self, report: WheelReport) -> dict[str, str]:
        recipe = provenance.recipe_for(report.name, self._settings, self._toolchain, self._arch)
        if recipe is None:
            return {}
        if lacking := provenance.unmet_expectations(report, recipe, self._arch, self._request.unused):
            reason = self._request.allow_lacking.of(report.name, recipe.name)
            if reason is None:
                raise Refused(
                    f"{report.filename} lacks what the recipe {recipe.name} expects: {a_few(lacking)}",
                    "If it was built with other options, set those in shelf.toml, or pass "
                    + flags_for("--allow-lacking", [report.name]),
                )
            self._lacking[report.name] = reason
        return provenance.recover(report, recipe)

    def _named(self, name: str, path: Path) -> Path:
        link = Path(tempfile.mkdtemp(dir=self._scratch), name)
        link.symlink_to(path)
        return link
