"""Sends a release on to another index, such as Artifactory or devpi."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shelf.channels.listing import channels
from shelf.channels.payloads import Contents
from shelf.channels.publish import upload_of
from shelf.releases.manage import find_usable_release
from shelf.releases.sending import cleared
from shelf.releases.waivers import Waivers
from shelf.support.extras import import_with_extra
from shelf.wheels.report import refusal
from shelf.wheels.scan import scan_wheel
from shelf_index.channel import Channel, Entry
from shelf_index.notify import Notify
from shelf_index.stores import Store


@dataclass(frozen=True)
class Forwarded:
    filename: str
    sha256: str
    new: bool  # False if the index listed these bytes already


@dataclass(frozen=True)
class _Wheel:
    entry: Entry
    home: Path | Channel

    def local_copy(self, scratch: Path) -> Path:
        if isinstance(self.home, Path):
            return self.home
        return self.home.download(self.entry, scratch)


def forward(store: Store, arguments: Sequence[str], url: str, waivers: Waivers, notify: Notify) -> list[Forwarded]:
    """Each argument is a wheel, or a release's tag or alias. What the index has is not sent again, nor replaced."""
    index = import_with_extra("shelf.releases.other_index", "twine", "Sending to another index").OtherIndex(url)
    wheels: dict[str, _Wheel] = {}
    for text in arguments:
        for wheel in _wheels_named_by(store, text, waivers, notify):
            wheels[wheel.entry.filename] = wheel

    listed: dict[str, str | None] = {}
    for project in sorted({wheel.entry.project for wheel in wheels.values()}):
        listed |= index.digests(project)
    differing = []
    for name, wheel in wheels.items():
        if listed.get(name) not in (None, wheel.entry.sha256):
            differing.append(name)
    if differing:
        raise index.clash(differing)

    forwarded = []
    for name, wheel in wheels.items():
        is_new = not listed.get(name)
        if is_new:
            notify(f"Sending {name}")
            with tempfile.TemporaryDirectory(prefix="shelf-forward-") as scratch:
                index.upload(wheel.local_copy(Path(scratch)))
        forwarded.append(Forwarded(name, wheel.entry.sha256, is_new))
    return forwarded


def _wheels_named_by(store: Store, text: str, waivers: Waivers, notify: Notify) -> list[_Wheel]:
    if text.endswith(".whl") or Path(text).is_file():
        return [_wheel_file(store, Path(text))]
    named, release = find_usable_release(store, text)
    cleared(named, release, waivers, notify, with_manifest=False)
    for entry in release.files:
        if entry.kind == "asset":
            notify(f"Leaving out {entry.filename}: an index takes only wheels")
    return [_Wheel(entry, named.channel) for entry in release.installable]


def _wheel_file(store: Store, path: Path) -> _Wheel:
    report = scan_wheel(path)
    errors = [finding for finding in report.findings if finding.severity == "error"]
    if errors:
        raise refusal(report.filename, errors)
    upload = upload_of(report)
    for channel in channels(store):
        if report.record is None or channel.name.endswith(f"-{report.record.arch}"):
            for yank in Contents(channel, [upload]).yanks([upload.entry]):
                raise yank
    return _Wheel(upload.entry, report.path)
