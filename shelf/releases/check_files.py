"""The files with which a Dockerfile checks a release: the gate's script, and what that must know of the set."""

import glob
import json
from functools import cache
from importlib.resources import files

from shelf import inside
from shelf.evidence.results import CAUSE, LOAD_MINUTES, was_never_tried
from shelf.gpu import VENDORS
from shelf_index.checks import check_key, put_checks
from shelf_index.names import parse_tag
from shelf_index.state.pythons import dotted, exact_pythons, serving
from shelf_index.state.records import Entry, Release
from shelf_index.stores import Store


def check_files(release: Release) -> dict[str, bytes]:
    """By key, the script first. They follow from this shelf and the release's record alone."""
    if not release.installable or release.retired:
        return {}
    channel, script, spec = parse_tag(release.tag).channel, _script(), _spec(release)
    return {check_key(channel, script, ".py"): script, check_key(channel, spec, ".json"): spec}


def store_check_files(store: Store, release: Release) -> None:
    put_checks(store, check_files(release))


@cache
def _script() -> bytes:
    """As text, so that a checkout's line ends do not change its digest."""
    return files(inside).joinpath("check.py").read_text(encoding="utf-8").encode()


def _spec(release: Release) -> bytes:
    spec = {
        "wheels": [_describe(release, wheel) for wheel in release.wheels],
        "pythons": [dotted(python) for python in exact_pythons(release.wheels)],
        "torch": release.torch,
        "projects": sorted({entry.project for entry in release.installable}),
        "pip": ["-m", "pip"],
        "requirements_are_met": _requirements_are_met(release),
        "driver": [library for vendor in VENDORS for library in vendor.driver_libraries],
        "gpu_tests": [],
        "minutes": LOAD_MINUTES,
    }
    return (json.dumps(spec, indent=2) + "\n").encode()


def _describe(release: Release, wheel: Entry) -> dict[str, object]:
    """Where its toolchain can load no wheel, Docker may be unable to as well, and a load that fails only warns."""
    loads = [load for check in release.check or () for load in check.loads if load["sha256"] == wheel.sha256]
    results = [(load["load"], load["detail"], load.get(CAUSE)) for load in loads]
    if not results:
        results = [(each.status, each.detail, each.facts.get(CAUSE)) for each in wheel.evidence if each.kind == "load"]
    lenient = bool(results) and all(was_never_tried(*result) for result in results)
    skipped = sorted({glob.escape(path) for load in loads for path in load["skipped"]})
    described: dict[str, object] = {
        "name": wheel.project,
        "version": wheel.version,
        "unused": skipped or wheel.unused or (),
        "lenient": lenient,
    }
    rivals = [other for other in release.wheels if other.project == wheel.project]
    pythons = exact_pythons(release.wheels)
    served = [python for python in pythons if wheel in serving(rivals, python)]
    if served != pythons:
        return described | {"pythons": [dotted(python) for python in served]}
    return described


def _requirements_are_met(release: Release) -> bool:
    findings = [finding for check in release.check or () for finding in check.findings]
    return release.check is not None and not any(finding["code"] in ("requirement", "breaks") for finding in findings)
