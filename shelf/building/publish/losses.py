"""Refuses a wheel that lacks a binary of the one before it. Many builds go on without what fails to compile."""

import re
from pathlib import Path

from shelf.building.plan.cell import Cell
from shelf.building.results import BuildFailed
from shelf.signing.files import is_reusable
from shelf.wheels.libraries import installed_path
from shelf.wheels.report import WheelReport
from shelf.wheels.scan import scan_wheel
from shelf_index.channel import Channel
from shelf_index.state.pythons import fits
from shelf_index.state.records import newest_first

LOST_BINARY = "lost binary"
# What differs between Pythons and versions, in the name of what is still one binary.
_TAGS = re.compile(r"\.(cpython-[^./]+|abi3)(?=\.so$)|(?<=\.so)(\.\d+)+$|(?<![a-z])(cp|py|python)3\.?\d+t?")
_GRAFTED = re.compile(r"[^/]+\.libs/")


def refuse_lost_binaries(report: WheelReport, cell: Cell, channel: Channel, scratch: Path) -> None:
    """The wheel before it is the recipe's current one for this Python, or else for any."""
    built = newest_first(wheel for wheel in channel.read().current() if wheel.recipe == cell.recipe.name)
    earlier = [wheel for wheel in built if fits(wheel, cell.environment.facts.python)] or built
    if not earlier or not is_reusable(channel, earlier[:1]):
        return
    folder = scratch / "before"
    folder.mkdir()
    now = _binaries(report)
    before = _binaries(scan_wheel(channel.download(earlier[0], folder), archs=()))
    if lost := [path for name, path in before.items() if name not in now]:
        raise BuildFailed(
            f"it lacks {len(lost)} of the {len(before)} binaries in {earlier[0].filename}",
            "Search the log for a compile that failed. If the loss is meant, pass --accept-loss",
            LOST_BINARY,
            [f"lost: {path}" for path in lost],
        )


def _binaries(report: WheelReport) -> dict[str, str]:
    paths = [installed_path(binary.path) for binary in report.binaries]
    return {_TAGS.sub("", path): path for path in paths if not _GRAFTED.match(path)}
