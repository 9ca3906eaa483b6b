"""Finds what is published already and equals a new build. It stays, with its version and its evidence."""

from contextlib import suppress

from shelf.building.plan.cell import Cell
from shelf.building.reuse.builds import Compiled, Stored
from shelf.channels.payloads import could_be_same
from shelf.signing.files import believed_record, believed_zip, reusable
from shelf.signing.trust import Unsigned
from shelf.support.groups import grouped
from shelf.support.hashing import file_digest
from shelf.wheels.payload import Payload, payload_of
from shelf.wheels.record import BuildRecord
from shelf_index.channel import Channel, Entry
from shelf_index.state.records import newest_first

_MOST_COMPARED = 10


def same_wheel(channel: Channel, cell: Cell, compiled: Compiled, filename: str, payload: Payload) -> Stored | None:
    wheels = []
    for wheel in newest_first(channel.read().wheels()):
        if wheel.recipe == cell.recipe.name and wheel.usable and could_be_same(wheel.filename, filename):
            wheels.append(wheel)
    wheels.sort(key=lambda wheel: wheel.key != cell.key)
    for wheel in wheels[:_MOST_COMPARED]:
        try:
            stored = _as_stored(channel, (wheel,), compiled)
        except Unsigned:
            continue
        if stored.serves(cell) and _relied_on(stored.record) == _relied_on(compiled.record):
            with believed_zip(channel, wheel) as archive:
                if payload_of(archive) == payload:
                    return stored
    return None


def same_assets(channel: Channel, cell: Cell, compiled: Compiled) -> Stored | None:
    made = {(path.name, file_digest(path)) for path in compiled.assets}
    assets = [asset for asset in channel.read().built_assets() if asset.recipe == cell.recipe.name and asset.usable]
    for files in grouped(newest_first(assets), lambda asset: asset.key):
        if {(asset.filename, asset.sha256) for asset in files} == made:
            with suppress(Unsigned):
                return _as_stored(channel, tuple(files), compiled)
    return None


def _as_stored(channel: Channel, files: tuple[Entry, ...], compiled: Compiled) -> Stored:
    record = BuildRecord.model_validate(believed_record(channel, files[0]))
    return Stored(channel, reusable(channel, files), record, compiled.made)


def _relied_on(record: BuildRecord) -> object:
    """What the gate and later checks read from a wheel's record. If that differs, the wheel needs the new one."""
    return record.torch, record.gpu_runtime, record.image_libraries, record.inputs.get("stamp"), record.native
