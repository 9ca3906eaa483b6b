"""A release's notes, in Markdown. Text from users and recipes stays text."""

import re
import shlex
from collections.abc import Iterator, Sequence

from shelf.signing.audit import require_as_signed
from shelf_index.accounts.changes import Comparison, Row
from shelf_index.accounts.results import results_of, suite_notes
from shelf_index.accounts.soundness import VERDICTS, Soundness, soundness_of
from shelf_index.channel import ChannelState, Named
from shelf_index.pages.locks import EXACT_INSTALL
from shelf_index.state.records import Release


def notes(named: Named, release: Release, base_url: str | None) -> str:
    """Without `base_url`, the lines to install are for files that lie in the current folder."""
    require_as_signed(named.channel, release)
    state = named.state
    parts = [f"# {release.tag}", _text(release.created.reason), *_soundness(soundness_of(state, release))]
    if comparison := named.channel.changes(state, release.tag):
        parts += [f"## Changes since {comparison.old}", "\n".join(_changes(comparison))]
    parts += ["## Evidence", "\n".join(_evidence(state, release))]
    parts.append("\n".join(f"- {_text(line)}" for line in suite_notes(state, release)))
    if release.installable and not release.retired:
        parts += ["## Install", "\n".join(f"    {line}" for line in _install(release, base_url))]
    return "\n\n".join(filter(None, parts)) + "\n"


def _soundness(soundness: Soundness) -> list[str]:
    lines = []
    for fact in soundness.facts:
        mark = f"**{_text(fact.mark)}**: " if fact.mark else ""
        lines.append(f"- {mark}{_text(fact.text)}")
    return [f"**Verdict: {VERDICTS[soundness.verdict]}**", "\n".join(lines)]


def _changes(comparison: Comparison) -> Iterator[str]:
    if comparison.remark:
        yield comparison.remark
    yield from _rows(comparison.rows, "")
    for difference in comparison.differences:
        yield f"- {difference.change.capitalize()}: {_code(difference.new or difference.old or '')}"
        yield from (f"  - {remark}" for remark in difference.remarks)
        yield from _rows(difference.rows, "  ")


def _rows(rows: Sequence[Row], indent: str) -> Iterator[str]:
    for row in rows:
        old = "" if row.old is None else f"{_code(row.old)} → "
        yield f"{indent}- {_text(row.title)}: {old}{_code(row.new)}"


def _evidence(state: ChannelState, release: Release) -> Iterator[str]:
    yield "| file | load | GPU test | suite | sha256 |"
    yield "|---|---|---|---|---|"
    for entry in map(state.up_to_date, release.files):
        tests = ["", "", ""]
        if entry.kind == "wheel":
            results = results_of(entry, release)
            tests = [result.status for result in results.values()]
            if (suite := results["suite"].evidence) and suite.detail:
                tests[-1] += f": {suite.detail}"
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
