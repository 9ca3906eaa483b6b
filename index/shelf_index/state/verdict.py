"""Which of a wheel's results count against it. The gate and the account of a release both read this."""

from shelf_index.state.evidence import TITLES, Evidence, Status, deciding
from shelf_index.state.records import Entry, Release


def tests_that(status: Status, wheel: Entry, image: str | None) -> list[str]:
    """A line for each of a wheel's tests that failed, or has not run, in an image."""
    verb = "failed" if status == "failed" else "has not run"
    return [f"the {title} of {wheel.filename} {verb}" for title, its in wheel.tests_in(image).items() if its == status]


def outlives_gate(load: Evidence, released_at: str, was_checked: bool) -> bool:
    """The gate loads each wheel again, so of the other loads only a later one counts."""
    return load.status != "not run" and (not was_checked or load.at > released_at)


def failed_load(release: Release, wheel: Entry) -> list[str]:
    load = deciding(wheel.evidence, "load", release.image)
    if load and load.status == "failed" and outlives_gate(load, release.created.at, release.check is not None):
        return [f"the {TITLES['load']} of {wheel.filename} failed: {load.detail}"]
    return []
