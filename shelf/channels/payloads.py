"""Finds a payload among a channel's wheels, without downloading them."""

import zipfile
from pathlib import Path

from shelf.wheels.payload import Payload, payload_of
from shelf_index import blobs
from shelf_index.channel import Channel, Entry
from shelf_index.errors import Refused


class Yanked(Refused):
    def __init__(self, channel: str, yanked: Entry) -> None:
        reason = f": {yanked.yanked}" if yanked.yanked else ""
        super().__init__(
            f"it is the same code as {yanked.filename}, which was yanked{reason}",
            f"Change the source or the recipe. If the yank was wrong: shelf yank --undo -c {channel} {yanked.filename}",
        )


def local_payload(wheel: Path) -> Payload:
    with zipfile.ZipFile(wheel) as archive:
        return payload_of(archive)


def stored_payload(channel: Channel, wheel: Entry) -> Payload:
    with blobs.open_zip(channel.store, channel.name, wheel) as archive:
        try:
            return payload_of(archive)
        except (KeyError, IndexError, ValueError) as error:
            raise blobs.damaged(channel.store, wheel.path(channel.name)) from error


def refuse_yanked(channel: Channel, filename: str, payload: Payload) -> None:
    """A yank is about the code, under whatever stamp."""
    for wheel in channel.read().wheels():
        is_candidate = wheel.yanked is not None and wheel.recipe and could_be_same(wheel.filename, filename)
        if is_candidate and stored_payload(channel, wheel).members == payload.members:
            raise Yanked(channel.name, wheel)


def could_be_same(filename: str, other: str) -> bool:
    """Whether the names differ in no more than a stamp."""
    return _unstamped(filename) == _unstamped(other)


def _unstamped(filename: str) -> list[str]:
    project, version, *rest = filename.split("-")
    return [project.lower(), version.partition("+")[0], *rest[-3:]]
