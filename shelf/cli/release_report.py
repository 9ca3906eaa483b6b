"""Releases and their differences, as text."""

import shlex
from collections.abc import Sequence

from shelf.channels.addresses import index_url, release_command
from shelf.cli import output
from shelf.config.settings import Settings, load_settings
from shelf.support.units import format_size
from shelf_index.accounts.changes import Comparison, Row
from shelf_index.accounts.results import results_of, suite_notes
from shelf_index.accounts.soundness import VERDICTS, Soundness, judge_of, soundness_of
from shelf_index.channel import ChannelState, Entry, Named
from shelf_index.state.records import Action, Release


def print_release(settings: Settings, named: Named, release: Release) -> None:
    state, alias = named.state, named.state.aliases.get(named.name)
    facts = {
        "Release": release.tag,
        "Created": signature(release.created),
        "Torch": release.torch,
        "GPU runtime": release.gpu_runtime,
        "Run-time env": " ".join(f"{name}={shlex.quote(value)}" for name, value in release.runtime_env.items()),
        "Aliases": ", ".join(state.aliases_of(release.tag)),
    }
    output.result("\n".join(f"{label + ':':14}{value}" for label, value in facts.items() if value))
    print_soundness(soundness_of(state, release))
    output.result()
    print_files(state, release)
    if alias:
        output.result(f"\n{named.name} {'follows its series' if alias.follows else 'is pointed by hand'}:")
        judge, summaries = judge_of(state), named.channel.with_terms(state).releases
        for move in reversed(alias.history):
            output.result(f"  {move.tag} ({judge.soundness(summaries[move.tag])})  {signature(move.action)}")
            for warning in move.warnings:
                output.result(f"    despite: {warning}")
        if release.withdrawn:
            output.result("  Installing from it fails while it points at a withdrawn release")
            return
        output.result(f"  Its index: {index_url(settings, named.name)}")
    if not state.releases[release.tag].doubt:
        print_install(settings, release)


def print_soundness(soundness: Soundness) -> None:
    output.result(f"{'Today:':14}{VERDICTS[soundness.verdict]}")
    for fact in soundness.facts:
        output.result(f"  {fact.mark}: {fact.text}" if fact.mark else f"  {fact.text}")


def signature(action: Action) -> str:
    return f"{action.at} by {action.by}{': ' if action.reason else ''}{action.reason}"


def print_files(state: ChannelState, release: Release) -> None:
    output.table(
        ["file", "kind", "size", "commit", "load", "gpu test", "suite"],
        (
            [entry.filename, entry.kind, format_size(entry.size), (entry.commit or "-")[:12], *_tests(entry, release)]
            for entry in map(state.up_to_date, release.files)
        ),
    )
    for line in suite_notes(state, release):
        output.result(line)


def _tests(entry: Entry, release: Release) -> list[str]:
    if entry.kind != "wheel":
        return ["-", "-", "-"]
    return [result.status for result in results_of(entry, release).values()]


def print_install(settings: Settings, release: Release) -> None:
    if release.retired:
        return
    output.result(f"\nIndex: {index_url(settings, release.tag)}")
    output.result(f"Install all of it, over any earlier copy:\n  {shlex.join(release_command(settings, release.tag))}")
    elsewhere = ["--store", settings.store] if settings.store != load_settings().store else []
    output.result(f"For an image:\n  {shlex.join(['shelf', 'release', 'dockerfile', release.tag, *elsewhere])}")


def print_comparison(comparison: Comparison) -> None:
    if comparison.remark:
        output.result(comparison.remark)
    _print_rows(comparison.rows, "")
    for difference in comparison.differences:
        if difference.change != "changed":
            output.result(f"+ {difference.new}" if difference.new else f"- {difference.old}")
            continue
        output.result(f"~ {difference.name} {difference.python}".rstrip())
        for remark in difference.remarks:
            output.result(f"    {remark}")
        _print_rows(difference.rows, "    ")


def _print_rows(rows: Sequence[Row], indent: str) -> None:
    for row in rows:
        old = "" if row.old is None else f"{row.old} → "
        output.result(f"{indent}{row.title}: {old}{row.new}")
