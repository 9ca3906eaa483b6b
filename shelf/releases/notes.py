"""A release's notes, in Markdown. Text from users and recipes stays text."""

import re
import shlex
from collections.abc import Iterator, Sequence

from shelf.channels.listing import objections_to
from shelf.releases.diff import Difference, diff, shown_fields, shown_kernels
from shelf_index.channel import ChannelState, Named
from shelf_index.pages.locks import EXACT_INSTALL
from shelf_index.state.evidence import deciding, suite_lines
from shelf_index.state.records import Release
from shelf_index.state.verdict import check_summary, waivers


def changes_since_previous(named: Named, release: Release) -> tuple[str | None, list[Difference]]:
    """The tag before it, and the differences. A retired release's files may be gone, so it is passed over."""
    before = named.channel.release_before(release.tag)
    while before and before.retired:
        before = named.channel.release_before(before.tag)
    if before is None or release.retired:
        return None, []
    return before.tag, diff(Named(before.tag, named.channel, named.state), named)


def suite_notes(state: ChannelState, release: Release) -> list[str]:
    lines = []
    for wheel in map(state.up_to_date, release.wheels):
        if result := deciding(wheel.evidence, "suite", release.image):
            lines += [f"{wheel.project}: {line}" for line in suite_lines(result)]
    return list(dict.fromkeys(lines))


def notes(named: Named, release: Release, base_url: str | None) -> str:
    """Without `base_url`, the lines to install are for files that lie in the current folder."""
    before, differences = changes_since_previous(named, release)
    parts = [f"# {release.tag}", _text(release.created.reason)]
    for fate, action in (("Withdrawn", release.withdrawn), ("Retired", release.retired)):
        parts += [f"**{fate}** on {action.at[:10]}. {_text(action.reason)}"] if action else []
    if before:
        parts += [f"## Changes since {before}", "\n".join(_changes(differences)) or "None: it holds the same files."]
    parts += ["## Evidence", f"Gate: {_text(check_summary(release))}.", "\n".join(_evidence(named.state, release))]
    waived = [f"Released with {waiver.flag}: {waiver.reason}" for waiver in waivers(release)]
    if remarks := [*waived, *objections_to(named.state, release), *suite_notes(named.state, release)]:
        parts += ["## Waivers and known failures", "\n".join(f"- {_text(line)}" for line in remarks)]
    parts += ["## Install", "\n".join(f"    {line}" for line in _install(release, base_url))]
    return "\n\n".join(filter(None, parts)) + "\n"


def _changes(differences: Sequence[Difference]) -> Iterator[str]:
    for difference in differences:
        yield f"- {difference.change.capitalize()}: {_code(difference.new or difference.old or '')}"
        for name, (old, new) in shown_fields(difference).items():
            yield f"  - {_text(name)}: {_code(old)} → {_code(new)}"
        yield from (f"  - gained {_code(op)}" for op in difference.ops_added)
        yield from (f"  - lost {_code(op)}" for op in difference.ops_removed)
        for fate, kernels in shown_kernels(difference).items():
            yield f"  - {fate}: {_code(kernels)}"


def _evidence(state: ChannelState, release: Release) -> Iterator[str]:
    yield "| file | load | GPU test | suite | sha256 |"
    yield "|---|---|---|---|---|"
    gated = {load["sha256"]: load["load"] for check in release.check or () for load in check.loads}
    for entry in map(state.up_to_date, release.files):
        tests = ["", "", ""]
        if entry.kind == "wheel":
            load, suite = (deciding(entry.evidence, kind, release.image) for kind in ("load", "suite"))
            tests[0] = gated.get(entry.sha256) or (load.status if load else "not run")
            tests[1] = entry.gpu_test_in(release.image)
            tests[2] = f"{suite.status}: {suite.detail}" if suite else entry.suite_in(release.image)
        cells = [_code(entry.filename).replace("|", "\\|"), *map(_text, tests), _code(entry.sha256)]
        yield f"| {' | '.join(cells)} |"


def _install(release: Release, base_url: str | None) -> list[str]:
    exports = [f"export {name}={shlex.quote(value)}" for name, value in release.runtime_env.items()]
    if base_url is None:
        return ["pip install --no-index --no-deps --force-reinstall ./*.whl", *exports]
    return [
        shlex.join(["pip", "install", *EXACT_INSTALL, "-r", f"{base_url}/{release.tag}/requirements.txt"]),
        *exports,
    ]


def _text(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]<>&|~#!@$])|^([-+=])", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)


def _code(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{' '.join(text.split())}{padding}{fence}"
