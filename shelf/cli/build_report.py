"""Prints a plan, and the end of a build."""

import html
import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from shelf.building.results import CellResult, Failure
from shelf.building.run import Run
from shelf.channels.addresses import install_command
from shelf.cli import output
from shelf.support.groups import grouped
from shelf.support.units import format_duration, format_size
from shelf.wheels.record import Usage
from shelf_index.channel import Channel

_HEADER = ("cell", "status", "compile", "cache hits", "load", "gpu test", "suite", "wheel")


def print_plan(run: Run) -> None:
    rows = []
    for cell in run.plan.cells:
        decision = run.decisions[cell.id]
        order = f"; after {', '.join(sibling.recipe.name for sibling in cell.siblings)}" if cell.siblings else ""
        rows.append((cell.id, decision.status, _estimate(decision.estimate), decision.reason + order))
    output.table(("cell", "status", "last compile", "why"), rows)


def print_table(results: Sequence[CellResult]) -> None:
    output.table(_HEADER, map(_row, results))


def print_results(run: Run, results: Sequence[CellResult]) -> None:
    print_table(results)
    sound = [result for result in results if result.wheel and not result.failure]
    # Files have no markers, so each Python gets its own line.
    for channel_results in grouped(
        sound, lambda result: result.channel if run.plan.request.publish else result.id.partition("/")[2]
    ):
        output.result()
        output.result(shlex.join(_install(run, channel_results)))


def print_troubles(results: Sequence[CellResult], flags: Sequence[str]) -> None:
    """Last, so that the cause of a failure is what stays on the screen."""
    notes = [(note, result.id) for result in results for note in result.notes]
    for same in grouped(notes, lambda pair: pair[0]):
        output.note(f"note: {', '.join(cell for _, cell in same)}: {same[0][0]}")
    for same_cause in grouped(filter(lambda r: r.failure, results), lambda r: (r.key, r.failure and r.failure.message)):
        result = same_cause[0]
        assert result.failure
        output.note(f"\n{', '.join(each.id for each in same_cause)} failed in {_heading(result.failure)}")
        for line in _explanation(result, result.failure, flags):
            output.note(f"  {line}".rstrip())


def write_job_summary(results: Sequence[CellResult]) -> None:
    if not (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        return

    # As HTML with no blank line, which is the one way to keep Markdown from reading a compiler's output.
    def cells(tag: str, texts: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(text)}</{tag}>' for text in texts)}</tr>"

    parts = ["<h3>shelf build</h3><table>", cells("th", _HEADER), *(cells("td", _row(r)) for r in results), "</table>"]
    for result in results:
        if result.failure:
            text = html.escape("\n".join(_explanation(result, result.failure, ()))).replace("\n", "&#10;")
            parts.append(
                f"<h4>{html.escape(f'{result.id} failed in {_heading(result.failure)}')}</h4><pre>{text}</pre>"
            )
    with Path(path).open("a", encoding="utf-8") as summary:
        summary.write("\n".join(parts) + "\n\n")


def _estimate(usage: Usage | None) -> str:
    if usage is None:
        return ""
    memory = f", {format_size(usage.peak_memory)}" if usage.peak_memory else ""
    cached = ", cached" if usage.cache_hits > usage.cache_misses else ""
    return f"{format_duration(usage.seconds)} at -j{usage.jobs}{memory}{cached}"


def _row(result: CellResult) -> list[str]:
    usage = result.usage
    compiles = usage.cache_hits + usage.cache_misses if usage else 0
    return [
        result.id,
        result.status,
        format_duration(usage.seconds) if usage else "-",
        f"{usage.cache_hits}/{compiles}" if usage and compiles else "-",
        result.load,
        result.gpu_test,
        result.suite,
        result.wheel or " ".join(result.files) or "-",
    ]


def _install(run: Run, results: Sequence[CellResult]) -> list[str]:
    if not run.plan.request.publish:
        paths = dict.fromkeys(os.path.relpath(result.path) for result in results if result.path)
        return ["pip", "install", "--no-deps", "--force-reinstall", *paths]
    state = Channel(run.store, results[0].channel).read()
    wheels = (state.find(name) for name in dict.fromkeys(result.wheel or "" for result in results))
    return install_command(run.settings, state.name, filter(None, wheels))


def _heading(failure: Failure) -> str:
    return failure.phase if failure.kind in ("other", failure.phase) else f"{failure.phase}: {failure.kind}"


def _explanation(result: CellResult, failure: Failure, flags: Sequence[str]) -> list[str]:
    steps = {
        "try": failure.hint,
        "log": result.log,
        "shell": failure.tree and f"shelf shell {result.id}",
        "continue": failure.command and shlex.join([*failure.command, *flags]),
    }
    return [
        *(f"| {line}" for line in failure.excerpt),
        *f"cause:    {failure.message}".splitlines(),
        *(f"{name + ':':<10}{text}" for name, text in steps.items() if text),
    ]
