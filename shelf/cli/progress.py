"""Shows cells as they run: a live table on a terminal, plain lines elsewhere."""

import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from shelf.building.results import CellResult, Report
from shelf.cli import output
from shelf.support.units import format_duration
from shelf.toolchains.steps import Step

# How often a plain log repeats a count, so that a CI job neither floods nor looks hung.
PLAIN_SECONDS = 30
_STYLES = {"built": "green", "reused": "green", "failed": "bold red", "wait": "dim", "queued": "dim"}


@dataclass
class _Row:
    phase: str = "wait"
    detail: str = ""
    started: float | None = None
    ended: float | None = None
    printed: tuple[str, str, float] = ("", "", 0)  # the last plain line, and when

    @property
    def elapsed(self) -> str:
        return "" if self.started is None else format_duration((self.ended or time.monotonic()) - self.started)

    def update(self, event: Step | CellResult) -> None:
        if isinstance(event, Step):
            self.phase, self.detail = event.phase, event.detail
            if self.started is None and event.phase not in ("resolve", "wait"):
                self.started = time.monotonic()
        else:
            self.phase, self.ended = event.status, time.monotonic()
            self.detail = f"in {event.failure.phase}" if event.failure else event.wheel or ""


@contextmanager
def showing(cells: Sequence[str]) -> Iterator[Report]:
    rows = {cell: _Row() for cell in cells}
    lock = threading.Lock()
    is_live = sys.stderr.isatty()

    def report(event: Step | CellResult) -> None:
        ids = event.cells if isinstance(event, Step) else [event.id]
        with lock:
            for cell in ids:
                rows.setdefault(cell, _Row()).update(event)
            if not is_live:
                _print_line(ids[0].ljust(max(map(len, rows))), rows[ids[0]])

    with _live_table(rows) if is_live else nullcontext():
        yield report


def _print_line(cell: str, row: _Row) -> None:
    phase, detail, at = row.printed
    is_count = row.detail.startswith("[") and time.monotonic() - at < PLAIN_SECONDS
    if row.phase != "resolve" and (row.phase != phase or (row.detail != detail and not is_count)):
        row.printed = row.phase, row.detail, time.monotonic()
        output.note(f"{cell}  {row.elapsed or '0s':>6}  {row.phase}  {row.detail}".rstrip())


@contextmanager
def _live_table(rows: dict[str, _Row]) -> Iterator[None]:

    def table() -> Table:
        drawn = Table(box=None, pad_edge=False)
        for title in ("CELL", "PHASE", "TIME"):
            drawn.add_column(title, no_wrap=True, justify="right" if title == "TIME" else "left")
        drawn.add_column("", overflow="ellipsis")
        for cell, row in list(rows.items()):
            phase = Text(row.phase, _STYLES.get(row.phase, "cyan"))
            drawn.add_row(Text(cell), phase, row.elapsed, Text(output.plain(row.detail), "dim", no_wrap=True))
        return drawn

    with Live(console=Console(stderr=True), get_renderable=table, transient=True, redirect_stdout=False):
        yield
