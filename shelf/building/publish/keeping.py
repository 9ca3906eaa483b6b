"""Finds what is published already and equals a new build. It stays, with its version and its evidence."""

from shelf.building.plan.cell import Cell
from shelf.building.reuse.builds import Compiled, Stored
from shelf.channels.payloads import could_be_same, stored_payload
from shelf.support.groups import grouped
from shelf.support.hashing import file_digest
from shelf.wheels.payload import Payload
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
        stored = _as_stored(channel, (wheel,), compiled)
        is_alike = stored.serves(cell) and _relied_on(stored.record) == _relied_on(compiled.record)
        if is_alike and stored_payload(channel, wheel) == payload:
            return stored
    return None


def same_assets(channel: Channel, cell: Cell, compiled: Compiled) -> Stored | None:
    made = {(path.name, file_digest(path)) for path in compiled.assets}
    assets = [asset for asset in channel.read().built_assets() if asset.recipe == cell.recipe.name and asset.usable]
    for files in grouped(newest_first(assets), lambda asset: asset.key):
        if {(asset.filename, asset.sha256) for asset in files} == made:
            return _as_stored(channel, tuple(files), compiled)
    return None


def _as_stored(channel: Channel, files: tuple[Entry, ...], compiled: Compiled) -> Stored:
    return Stored(channel, files, BuildRecord.model_validate(channel.build_record(files[0])), compiled.made)


def _relied_on(record: BuildRecord) -> object:
    """What the gate and later checks read from a wheel's record. If that differs, the wheel needs the new one."""
    return record.torch, record.gpu_runtime, record.image_libraries, record.inputs.get("stamp"), record.native
