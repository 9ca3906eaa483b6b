"""The gate for a release that leaves the store, where no yank, withdrawal or failed test can follow it."""

from dataclasses import replace as changed

from msgspec.structs import replace

from shelf.channels.listing import cautions
from shelf.channels.payloads import Contents
from shelf.releases import gate
from shelf.releases.waivers import Waivers, names_of
from shelf_index.channel import Named
from shelf_index.notify import Notify
from shelf_index.state.records import Release
from shelf_index.state.verdict import failed_load


def cleared(named: Named, release: Release, waivers: Waivers, notify: Notify, *, with_manifest: bool) -> Release:
    """The release with the waivers under which it goes.

    Its own for a failed test holds only where its manifest goes along: a bare index offers the wheel to everyone.
    """
    wheels = [named.state.up_to_date(wheel) for wheel in release.wheels]
    waivers.require_among(names_of(wheels))
    allowed = waivers.failed
    if with_manifest:
        allowed = changed(allowed, by_name={**allowed.by_name, **release.allow_failed})
    findings, reasons = gate.failures(wheels, release.image, allowed)
    findings += map(str, Contents(named.channel).yanks(release.installable))
    for wheel in wheels:
        findings += [f"{line}: make a new release" for line in failed_load(release, wheel)]
    if wheels and release.check is None and release.unchecked is None:
        release = replace(release, unchecked=waivers.unchecked)
        if waivers.unchecked is None:
            findings.append(
                "it was never checked in its image: make a release that is, with `shelf release create NEW --from "
                f"{release.tag}`, or pass --unchecked REASON"
            )
    if findings:
        raise gate.refusal(f"{release.tag} cannot be sent on", findings)
    release = replace(release, allow_failed=release.allow_failed | reasons)
    for caution in cautions(named.state, release):
        notify(caution)
    return release
