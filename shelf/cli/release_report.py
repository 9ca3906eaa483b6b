"""Releases and their differences, as text."""

import shlex

from shelf.channels.addresses import index_url, release_command
from shelf.cli import output
from shelf.config.settings import Settings
from shelf.releases.diff import Difference, shown_fields, shown_kernels
from shelf.releases.notes import suite_notes
from shelf.support.units import format_size
from shelf_index.channel import ChannelState, Entry, Named
from shelf_index.state.records import Action, Release
from shelf_index.state.verdict import check_summary, waivers

_LABELS = {
    "--allow-untested": "Untested",
    "--allow-failed": "Failed",
    "--allow-lacking": "Lacking",
    "--unchecked": "Unchecked",
    "--sound": "Sound",
    "--jit": "JIT",
}


def print_release(settings: Settings, named: Named, release: Release) -> None:
    state, alias = named.state, named.state.aliases.get(named.name)
    facts = {
        "Release": release.tag,
        "Created": signature(release.created),
        "Withdrawn": release.withdrawn and signature(release.withdrawn),
        "Retired": release.retired and signature(release.retired),
        "Gate": check_summary(release),
        "Torch": release.torch,
        "GPU runtime": release.gpu_runtime,
        "Run-time env": " ".join(f"{name}={value}" for name, value in release.runtime_env.items()),
        "Aliases": ", ".join(state.aliases_of(release.tag)),
    }
    waived = [(_LABELS[waiver.flag], waiver.reason) for waiver in waivers(release)]
    output.result("".join(f"{label + ':':14}{value}\n" for label, value in (*facts.items(), *waived) if value))
    print_files(state, release)
    if alias:
        output.result(f"\n{named.name} {'follows its series' if alias.follows else 'is pointed by hand'}:")
        for move in reversed(alias.history):
            output.result(f"  {move.tag}  {signature(move.action)}")
            for warning in move.warnings:
                output.result(f"    despite: {warning}")
        output.result(f"  Its index: {index_url(settings, named.name)}")
    print_install(settings, release)


def signature(action: Action) -> str:
    return f"{action.at} by {action.by}{': ' if action.reason else ''}{action.reason}"


def print_files(state: ChannelState, release: Release) -> None:
    output.table(
        ["file", "kind", "size", "commit", "gpu test", "suite"],
        (
            [entry.filename, entry.kind, format_size(entry.size), (entry.commit or "-")[:12], *_tests(entry, release)]
            for entry in map(state.up_to_date, release.files)
        ),
    )
    for line in suite_notes(state, release):
        output.result(line)


def _tests(entry: Entry, release: Release) -> list[str]:
    return [entry.gpu_test_in(release.image), entry.suite_in(release.image)] if entry.kind == "wheel" else ["-", "-"]


def print_install(settings: Settings, release: Release) -> None:
    output.result(f"\nIndex: {index_url(settings, release.tag)}")
    output.result(f"Install all of it, over any earlier copy:\n  {shlex.join(release_command(settings, release.tag))}")
    output.result(f"For an image:\n  shelf release dockerfile {release.tag}")


def print_difference(difference: Difference) -> None:
    if difference.change != "changed":
        output.result(f"+ {difference.new}" if difference.new else f"- {difference.old}")
        return
    output.result(f"~ {difference.name} {difference.python}".rstrip())
    for name, pair in shown_fields(difference).items():
        output.result(f"    {name}: {' → '.join(pair)}")
    for sign, ops in (("+", difference.ops_added), ("-", difference.ops_removed)):
        for op in ops:
            output.result(f"    {sign} {op}")
    for fate, kernels in shown_kernels(difference).items():
        output.result(f"    {fate}: {kernels}")
