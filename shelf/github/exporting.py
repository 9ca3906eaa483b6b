"""Attaches a release's files to a GitHub release of the same tag. It stays a draft until they are all there."""

import hashlib
import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import requests
from msgspec.structs import replace

from shelf.channels.store import open_store
from shelf.config.settings import Settings
from shelf.github import names
from shelf.github.api import Asset, GitHubRelease, Repository
from shelf.github.transport import TOKEN_HINT, Rejected, Transient, retry
from shelf.releases import selection
from shelf.releases.manage import find_usable_release
from shelf.releases.notes import notes
from shelf.releases.sending import cleared
from shelf.releases.waivers import Waivers
from shelf_index.channel import ChannelState, Entry, now
from shelf_index.errors import Conflict, Refused, UsageError
from shelf_index.notify import Notify
from shelf_index.pages.locks import manifest
from shelf_index.state.pythons import dotted, exact_pythons
from shelf_index.state.records import Release
from shelf_index.state.verdict import tests_that

SIZE_LIMIT = 2 << 30
MOST_ASSETS = 1000


_LONGEST_NOTES = 125_000  # GitHub's limit, in characters


@dataclass(frozen=True)
class Export:
    name: str  # a tag or an alias
    repository: str
    python: str | None = None
    latest: bool = False
    dry_run: bool = False
    waivers: Waivers = field(default_factory=Waivers)


@dataclass(frozen=True)
class Attached:
    filename: str
    sha256: str
    new: bool  # False if GitHub had these bytes already


@dataclass(frozen=True)
class Exported:
    tag: str
    url: str | None  # None in a dry run that found no release
    files: list[Attached]


def export_release(settings: Settings, request: Export, notify: Notify) -> Exported:
    repository = Repository(request.repository, notify)
    named, release = find_usable_release(open_store(settings), request.name)
    release = cleared(named, release, request.waivers, notify, with_manifest=True)
    files = _own_files(release, request.python)
    files = [_with_failures(named.state, entry, release) for entry in files]
    described, description = _manifest(release, files)
    files.append(described)  # last, so that it shows an export to be whole
    _require_fit(files)
    if not (repository.http.has_token or request.dry_run):
        raise UsageError("Exporting needs a token for GitHub", TOKEN_HINT)

    target = _existing(repository, release.tag)
    assets = repository.assets(target) if target else []
    there = _already_there(repository, assets, files, notify)
    missing = [entry for entry in files if entry.filename not in there]
    if not request.dry_run:
        target = target or _new_draft(repository, release.tag, notes(named, release, None)[:_LONGEST_NOTES])
        _delete_half_made(repository, assets, files)
        for entry in missing:
            notify(f"Uploading {entry.filename}")
            with tempfile.TemporaryDirectory(prefix="shelf-export-") as scratch:
                if entry is described:
                    path = Path(scratch, entry.filename)
                    path.write_bytes(description)
                else:
                    path = named.channel.download(entry, Path(scratch))
                retry(partial(_attach, repository, target, entry, path))
        if target.draft or request.latest:
            target = repository.publish(target, latest=request.latest)
    attached = [Attached(entry.filename, entry.sha256, entry in missing) for entry in files]
    return Exported(release.tag, target.html_url if target else None, attached)


def _own_files(release: Release, python: str | None) -> list[Entry]:
    """Without dependencies, which an image that installs from GitHub gets elsewhere."""
    files = [entry for entry in release.files if entry.kind != "dependency"]
    if python:
        files = selection.one_for_each_python(files, [python])
        served = {entry.project for entry in files}
        if unserved := sorted({wheel.project for wheel in release.wheels} - served):
            raise Refused(
                f"{release.tag} has no wheel of {', '.join(unserved)} for Python {dotted(python)}",
                f"If that is meant, export what `shelf release create NEW --from TAG --python {dotted(python)}` makes",
            )
    wheels = Counter(entry.project for entry in files if entry.kind == "wheel")
    several = [project for project, count in wheels.items() if count > 1]
    if several:
        choices = " or ".join(map(dotted, exact_pythons(release.wheels))) or "VERSION"
        raise UsageError(
            f"{release.tag} has several wheels of {', '.join(several)}, and images install assets by a glob",
            f"Choose with --python {choices}",
        )
    return files


def _with_failures(state: ChannelState, entry: Entry, release: Release) -> Entry:
    """The manifest keeps its bytes from one export to the next, unless a test has failed since the release."""
    today = state.up_to_date(entry)
    return replace(entry, evidence=today.evidence) if tests_that("failed", today, release.image) else entry


def _manifest(release: Release, files: Sequence[Entry]) -> tuple[Entry, bytes]:
    data = (json.dumps(manifest(replace(release, files=tuple(files))), indent=2) + "\n").encode()
    name, spare_name = names.MANIFEST_NAMES
    if any(entry.filename == name for entry in files):
        name = spare_name
    return Entry(name, hashlib.sha256(data).hexdigest(), len(data), now(), kind="asset"), data


def _require_fit(files: Sequence[Entry]) -> None:
    faults = []
    for entry in files:
        if entry.size >= SIZE_LIMIT:
            faults.append(f"{entry.filename} is not under 2 GiB")
        if not names.survives(entry.filename):
            faults.append(f"GitHub would rename {entry.filename}")
    if len(files) > MOST_ASSETS:
        faults.append(f"{len(files)} files are more than {MOST_ASSETS}")
    if faults:
        raise Refused(
            f"The release does not fit GitHub's limits: {'; '.join(faults)}",
            "Make one that does with `shelf release create NEW --from TAG --drop NAME`",
        )


def _existing(repository: Repository, tag: str) -> GitHubRelease | None:
    published = repository.published(tag)
    if published:
        return published
    for release in repository.releases():
        if release.tag_name == tag:
            return release
    return None


def _new_draft(repository: Repository, tag: str, note: str) -> GitHubRelease:
    # GitHub allows any number of drafts for a tag, and one may have been made though its reply was lost.
    return retry(lambda: _existing(repository, tag) or repository.create_draft(tag, note))


def _delete_half_made(repository: Repository, assets: list[Asset], files: Sequence[Entry]) -> None:
    ours = {entry.filename for entry in files}
    for asset in assets:
        if asset.name in ours and not asset.is_whole:
            repository.delete(asset)


def _already_there(repository: Repository, assets: list[Asset], files: Sequence[Entry], notify: Notify) -> set[str]:
    """A Conflict unless the files can join what is there."""
    ours = {names.package_of(entry.filename): entry for entry in files}
    there, clashes = set(), []
    for asset in assets:
        if not asset.is_whole:
            continue
        entry = ours.get(names.package_of(asset.name))
        if entry is None:
            notify(f"warning: GitHub's release also has {asset.name}, which stays")
        elif asset.name != entry.filename:
            clashes.append(f"{asset.name} in place of {entry.filename}")
        elif not _holds(repository, asset, entry):
            clashes.append(f"other bytes under the name {asset.name}")
        else:
            there.add(asset.name)
    if clashes:
        raise Conflict(
            f"That release of {repository.name} already has {'; '.join(clashes)}",
            "shelf never replaces an asset: export a release with another tag",
        )
    return there


def _attach(repository: Repository, target: GitHubRelease, entry: Entry, path: Path) -> None:
    try:
        asset = repository.upload(target, path)
    except (Transient, Rejected) as error:
        may_be_there = isinstance(error, Transient) or error.status == requests.codes.unprocessable
        if may_be_there and _arrived(repository, target, entry):
            return
        raise
    if asset.name != entry.filename:
        repository.delete(asset)  # it is this run's own
        raise Refused(f"GitHub renamed {entry.filename} to {asset.name}, so it was removed again")
    if not _holds(repository, asset, entry):
        repository.delete(asset)
        raise Transient(f"{entry.filename} reached GitHub with another digest", "Check the network and any proxy")


def _arrived(repository: Repository, target: GitHubRelease, entry: Entry) -> bool:
    """After a failed upload: whether the file is there all the same. A half-made asset is cleared away."""
    assets = {asset.name: asset for asset in repository.assets(target)}
    asset = assets.get(entry.filename)
    if asset is None:
        return False
    if not asset.is_whole:
        repository.delete(asset)
        return False
    if not _holds(repository, asset, entry):
        raise Conflict(f"Other bytes have just been uploaded as {asset.name}", "shelf never replaces an asset")
    return True


def _holds(repository: Repository, asset: Asset, entry: Entry) -> bool:
    if asset.sha256 or asset.size != entry.size:
        return asset.sha256 == entry.sha256
    with tempfile.TemporaryDirectory(prefix="shelf-export-") as scratch:
        return repository.download(asset, Path(scratch, "asset")) == entry.sha256
