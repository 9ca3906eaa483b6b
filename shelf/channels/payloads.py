"""Finds a payload among a channel's wheels, without downloading them."""

import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from packaging.utils import canonicalize_name

from shelf.wheels.payload import Payload, payload_of
from shelf_index import blobs
from shelf_index.channel import Channel, Entry
from shelf_index.errors import Refused


class Yanked(Refused):
    def __init__(self, channel: str, yanked: Entry, subject: str = "it") -> None:
        reason = f": {yanked.yanked}" if yanked.yanked else ""
        super().__init__(
            f"{subject} is the same code as {yanked.filename}, which was yanked{reason}",
            f"Change the source or the recipe. If the yank was wrong: shelf yank --undo -c {channel} {yanked.filename}",
        )


class Contents:
    """Reads wheels that are in a channel, or on their way to it."""

    def __init__(self, channel: Channel, uploads: Iterable[blobs.Upload] = ()) -> None:
        self.channel = channel
        self._local = {upload.entry.sha256: upload.path for upload in uploads}
        self._payloads: dict[str, Payload] = {}

    @contextmanager
    def open(self, wheel: Entry) -> Iterator[zipfile.ZipFile]:
        if wheel.sha256 in self._local:
            with zipfile.ZipFile(self._local[wheel.sha256]) as archive:
                yield archive
            return
        store, name = self.channel.store, self.channel.name
        with blobs.open_zip(store, name, wheel) as archive:
            try:
                yield archive
            except (KeyError, IndexError, ValueError) as error:
                raise blobs.damaged(store, wheel.path(name)) from error

    def payload(self, wheel: Entry) -> Payload:
        if wheel.sha256 not in self._payloads:
            with self.open(wheel) as archive:
                self._payloads[wheel.sha256] = payload_of(archive)
        return self._payloads[wheel.sha256]

    def are_same_code(self, one: Entry, other: Entry) -> bool:
        if one.sha256 == other.sha256:
            return True
        return could_be_same(one.filename, other.filename) and self.payload(one).code == self.payload(other).code

    def yanks(self, wheels: Iterable[Entry]) -> Iterator[Yanked]:
        """A refusal for each wheel whose code is yanked, under whatever stamp."""
        yanked = _yanked_wheels(self.channel)
        for wheel in wheels:
            for other in yanked:
                if self.are_same_code(wheel, other):
                    yield Yanked(self.channel.name, other, wheel.filename)
                    break


def local_payload(wheel: Path) -> Payload:
    with zipfile.ZipFile(wheel) as archive:
        return payload_of(archive)


def stored_payload(channel: Channel, wheel: Entry) -> Payload:
    return Contents(channel).payload(wheel)


def refuse_yanked(channel: Channel, filename: str, payload: Payload) -> None:
    """For a new build, which has no entry yet."""
    for wheel in _yanked_wheels(channel):
        if could_be_same(wheel.filename, filename) and stored_payload(channel, wheel).code == payload.code:
            raise Yanked(channel.name, wheel)


def could_be_same(filename: str, other: str) -> bool:
    """Whether the names differ in no more than a stamp."""
    return _unstamped(filename) == _unstamped(other)


def _yanked_wheels(channel: Channel) -> list[Entry]:
    return [wheel for wheel in channel.read().wheels() if wheel.yanked is not None]


def _unstamped(filename: str) -> list[str]:
    project, version, *rest = filename.split("-")
    return [canonicalize_name(project), version.partition("+")[0], *rest[-3:]]
