"""What stands against a release, as it is today. Aliases, forwarding, export and the pages all read this."""

from collections.abc import Iterable
from typing import NamedTuple

from shelf_index.state.evidence import TITLES, Status, deciding
from shelf_index.state.records import Entry, Release


def tests_that(status: Status, wheel: Entry, image: str | None) -> list[str]:
    """A line for each of a wheel's tests that failed, or has not run, in an image."""
    verb = "failed" if status == "failed" else "has not run"
    return [f"the {title} of {wheel.filename} {verb}" for title, its in wheel.tests_in(image).items() if its == status]


def untested(wheels: Iterable[Entry], image: str | None) -> list[str]:
    """The tests that have not passed in an image."""
    found = []
    for wheel in wheels:
        found += tests_that("failed", wheel, image) + tests_that("not run", wheel, image)
    return found


def failed_load(release: Release, wheel: Entry) -> list[str]:
    """Unless the gate has loaded the wheel since."""
    load = deciding(wheel.evidence, "load", release.image)
    if load and load.status == "failed" and (release.check is None or load.at > release.created.at):
        return [f"the {TITLES['load']} of {wheel.filename} failed: {load.detail}"]
    return []


def objections(release: Release, wheels: Iterable[Entry]) -> list[str]:
    """`wheels` are the release's, with what has become known since."""
    wheels, found = list(wheels), []
    for wheel in wheels:
        if wheel.yanked is not None:
            found.append(f"{wheel.filename} was yanked{wheel.yanked and ': '}{wheel.yanked}")
        found += failed_load(release, wheel)
    for wheel in wheels:
        for line in tests_that("failed", wheel, release.image):
            found.append(_waived(line, release.allow_failed.get(wheel.project)))
        for line in tests_that("not run", wheel, release.image):
            found.append(_waived(line, release.allow_untested))
    if release.unchecked:
        found.append(_waived(f"{release.tag} was not wholly checked in its image", release.unchecked))
    return found


def _waived(objection: str, reason: str | None) -> str:
    return f"{objection} (waived: {reason})" if reason else objection


class Waiver(NamedTuple):
    flag: str
    title: str
    reason: str  # after PROJECT=, where it is for one project


def waivers(release: Release) -> list[Waiver]:
    found = []
    for flag, title, reasons in (
        ("--allow-failed", "Released with a failed test", release.allow_failed),
        ("--allow-lacking", "Released without all that its recipe expects", release.allow_lacking),
        ("--sound", "Released again after a withdrawal", release.sound),
    ):
        found += [Waiver(flag, title, f"{project}={reason}") for project, reason in reasons.items()]
    if release.unchecked:
        found.append(Waiver("--unchecked", "Released without the whole check", release.unchecked))
    if release.allow_untested:
        found.append(Waiver("--allow-untested", "Released without every GPU test", release.allow_untested))
    for wheel in release.wheels:
        if wheel.jit:
            found.append(Waiver("--jit", "May need JIT for its arch", wheel.filename))
    return found


def check_summary(release: Release) -> str:
    """What the gate found when the release was made."""
    if release.check is None:
        return "not checked in its image"
    pythons = ", ".join(check.python for check in release.check)
    if release.unchecked:
        return f"checked in {release.image} only for {pythons}"
    if all(check.status == "passed" for check in release.check):
        return f"passed: installed and loaded in {release.image}, for {pythons}"
    return f"installed in {release.image}, for {pythons}, but not all of it could be loaded there"
