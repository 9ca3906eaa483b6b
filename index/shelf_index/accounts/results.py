"""How a wheel's load, GPU test and suite stand."""

from typing import NamedTuple

from shelf_index.state.channel_state import ChannelState
from shelf_index.state.evidence import Evidence, Kind, deciding, suite_lines
from shelf_index.state.records import Entry, Release, Tested
from shelf_index.state.verdict import outlives_gate

CHECKED: tuple[Kind, ...] = ("load", "gpu", "suite")  # the kinds that each wheel has a result for


class Result(NamedTuple):
    status: Tested
    evidence: Evidence | None = None  # None if nothing has run, or the gate's own load decides


def results_of(wheel: Entry, release: Release | None = None) -> dict[Kind, Result]:
    """In a release, only its image counts. Outside one, a failure in any image does."""
    image = release.image if release else None
    return {
        "load": _load(wheel, release),
        "gpu": Result(wheel.gpu_test_in(image), deciding(wheel.evidence, "gpu", image)),
        "suite": Result(wheel.suite_in(image), deciding(wheel.evidence, "suite", image)),
    }


def suite_notes(state: ChannelState, release: Release) -> list[str]:
    """What people must know of a release's suites beyond their status."""
    lines = []
    for wheel in map(state.up_to_date, release.wheels):
        if result := deciding(wheel.evidence, "suite", release.image):
            lines += [f"{wheel.project}: {line}" for line in suite_lines(result)]
    return list(dict.fromkeys(lines))


def _load(wheel: Entry, release: Release | None) -> Result:
    load = deciding(wheel.evidence, "load", release.image if release else None)
    if release and not (load and outlives_gate(load, release.created.at, release.check is not None)):
        at_gate = []
        for check in release.check or ():
            at_gate += [each["load"] for each in check.loads if each["sha256"] == wheel.sha256]
        if at_gate:
            return Result(min(at_gate, key=lambda status: status == "passed"))
    return Result(load.status, load) if load else Result("not run")
