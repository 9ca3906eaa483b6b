"""The time in a wheel's version. Wheels from one source and settings share it, so that a lock file holds them all."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from shelf.building.plan.cell import Cell
from shelf.building.plan.key import OF_ONE_PYTHON, OF_THE_ENVIRONMENT, shared_inputs
from shelf.building.plan.request import STAMP_FORMAT
from shelf.signing.files import believed_record
from shelf.signing.trust import Unsigned
from shelf.wheels.record import BuildRecord
from shelf.wheels.stamp import Stamp
from shelf_index.channel import Channel, Entry
from shelf_index.state.pythons import fits

_TIME = re.compile(r"(?<!\d)2\d{13}(?!\d)")


def stamp_for(wanted: str, cells: Sequence[Cell], record: BuildRecord, channel: Channel) -> str:
    """That of its twins for other Pythons, or else the request's. Installers replace a wheel only with a higher one."""
    first, state = cells[0], channel.read()
    rivals = []
    for wheel in state.wheels():
        if wheel.recipe == first.recipe.name and any(fits(wheel, cell.environment.facts.python) for cell in cells):
            rivals.append(wheel)
    latest = max(map(time_of, rivals), default="")
    twins = [time_of(wheel) for wheel, _ in _twins(channel, record.model_copy(update=first.checks))]
    if max(twins, default="") > latest:
        return max(twins)
    if latest < wanted:
        return wanted
    return (datetime.strptime(latest, STAMP_FORMAT) + timedelta(seconds=1)).strftime(STAMP_FORMAT)


def stamped(record: BuildRecord, channel: str, time: str) -> Stamp:
    if record.inputs.get("stamp") == "build-tag":
        return Stamp(record, build_tag=time + re.sub(r"[^a-z0-9]", "", channel), pin_torch=record.torch)
    return Stamp(record, local_label=re.sub(r"[^a-z0-9]+", ".", f"{channel}.{time}"), pin_torch=record.torch)


def _twins(channel: Channel, record: BuildRecord) -> Iterator[tuple[Entry, BuildRecord]]:
    """The current wheels that differ from a build in no more than their Python."""
    for wheel in channel.read().current():
        if wheel.recipe != record.recipe:
            continue
        try:
            other = BuildRecord.model_validate(believed_record(channel, wheel))
        except Unsigned:
            continue
        if _settings(other) == _settings(record):
            yield wheel, other


def _settings(record: BuildRecord) -> object:
    """A wheel that stayed when the image changed still names the old one."""
    inputs = shared_inputs(record.inputs, (*OF_ONE_PYTHON, *OF_THE_ENVIRONMENT))
    checks = record.expect, record.runtime_env, record.smoke, record.suite
    return inputs, record.upstream_version.partition("+")[0], checks


def time_of(wheel: Entry) -> str:
    times = _TIME.findall(wheel.filename)
    return times[-1] if times else ""
