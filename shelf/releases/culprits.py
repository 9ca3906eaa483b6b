"""The wheels that a withdrawn release brought in. One of them is the likely cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from shelf.channels.payloads import Contents, could_be_same
from shelf.releases.waivers import Reasons, flags_for
from shelf_index.channel import Channel, ChannelState, Entry
from shelf_index.state.records import Release


@dataclass
class Suspicion:
    findings: list[str] = field(default_factory=list)
    sound: dict[str, str] = field(default_factory=dict)  # the reasons that cleared a project
    warnings: list[str] = field(default_factory=list)  # about wheels that no recipe built


def new_in(channel: Channel, release: Release) -> list[Entry]:
    held = _held_before(channel.read(), release.tag)
    return [wheel for wheel in release.wheels if wheel.short_digest not in held]


def suspicion_of(contents: Contents, wheels: Sequence[Entry], sound: Reasons) -> Suspicion:
    suspicion, uncleared = Suspicion(), []
    for wheel, story in dict(_suspects(contents, wheels)).items():
        if reason := sound.of_wheel(wheel) or _cleared_before(contents.channel, wheel):
            suspicion.sound[wheel.project] = reason
        elif wheel.uploaded:
            suspicion.warnings.append(f"warning: {story}")
        else:
            suspicion.findings.append(story)
            uncleared.append(wheel.project)
    if uncleared:
        way_on = f"Mend the one at fault, and vouch for the others: {flags_for('--sound', uncleared)}"
        suspicion.findings[-1] += f"\n    {way_on}"
    return suspicion


def _suspects(contents: Contents, wheels: Sequence[Entry]) -> Iterator[tuple[Entry, str]]:
    channel = contents.channel
    state = channel.read()
    for withdrawn in channel.release_files.get_all(state, channel.withdrawn_tags()):
        held = _held_before(state, withdrawn.tag)
        reason = withdrawn.withdrawn.reason if withdrawn.withdrawn else ""
        fate = f"was new in {withdrawn.tag}, which was withdrawn{reason and ': '}{reason}"
        new = [wheel for wheel in withdrawn.wheels if wheel.short_digest not in held]
        for wheel in wheels:
            if wheel.short_digest in held:  # going back to it is a rollback
                continue
            for culprit in new:
                if wheel.sha256 == culprit.sha256:
                    yield wheel, f"{wheel.filename} {fate}"
                elif _is_same_code(contents, state, wheel, culprit):
                    yield wheel, f"{wheel.filename} is the same code as {culprit.filename}; that {fate}"


def _is_same_code(contents: Contents, state: ChannelState, wheel: Entry, culprit: Entry) -> bool:
    if not could_be_same(wheel.filename, culprit.filename):
        return False
    if any(entry.sha256 == culprit.sha256 and not entry.collecting for entry in state.files()):
        return contents.are_same_code(wheel, culprit)
    return wheel.key is not None and wheel.key == culprit.key  # its release was retired, and only the key is left


def _held_before(state: ChannelState, tag: str) -> set[str]:
    """The short digests in the release before it, or in the one before that if it is withdrawn too."""
    for other in reversed(state.tags[: state.tags.index(tag)]):
        if not state.releases[other].withdrawn:
            return set(state.releases[other].held.split())
    return set()


def _cleared_before(channel: Channel, wheel: Entry) -> str | None:
    """A reason holds for as long as the release that it was given for stands."""
    state = channel.read()
    for tag in reversed(state.holders([wheel])):
        release = channel.release_files.get(state, tag)
        if not release.withdrawn and wheel.project in release.sound:
            return release.sound[wheel.project]
    return None
