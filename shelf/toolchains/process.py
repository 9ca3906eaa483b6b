"""Runs a launcher on this machine, streams its output, and stops it when told."""

import contextlib
import os
import re
import select
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from shelf.inside.launch import PEAK_MEMORY
from shelf.support.secrets import redact

GRACE_SECONDS = 15
LONGEST_LINE = 1 << 22
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,32}[mK]")


class Stopped(Exception):
    """The user interrupted the run."""


@dataclass(frozen=True)
class Watch:
    """Where a command's lines go, and how it learns that it must stop."""

    on_line: Callable[[str], None]
    stop: threading.Event = field(default_factory=threading.Event)
    on_command: Callable[[Sequence[str]], None] = lambda _: None  # as each starts

    def also(self, reader: Callable[[str], None]) -> "Watch":
        def both(line: str) -> None:
            reader(line)
            self.on_line(line)

        return replace(self, on_line=both)


@dataclass(frozen=True)
class Outcome:
    status: int
    peak_memory: int = 0
    timed_out: bool = False


def run_launcher(
    argv: Sequence[str],
    env: Mapping[str, str] | None,
    spec: str,
    watch: Watch,
    timeout: float | None,
    force_stop: Callable[[], None],
) -> Outcome:
    """Hands `spec` to inside/launch.py, which ends the command when its stdin closes."""
    if watch.stop.is_set():
        raise Stopped
    pipe = subprocess.PIPE
    # Its own session keeps the terminal's Ctrl-C from cutting the orderly stop short.
    process = subprocess.Popen(
        argv, env=env, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, bufsize=0, start_new_session=True
    )
    assert process.stdin and process.stdout
    deadline = time.monotonic() + (timeout or float("inf"))
    peak, timed_out = 0, False
    try:
        with contextlib.suppress(BrokenPipeError):  # it could not start, and its output says why
            process.stdin.write(spec.encode() + b"\n")
        for line in _lines(process.stdout.fileno()):
            if line and line.startswith(PEAK_MEMORY):
                peak = int(line.removeprefix(PEAK_MEMORY))
            elif line:
                watch.on_line(redact(without_colour(line)))
            if watch.stop.is_set():
                raise Stopped
            if timed_out := time.monotonic() > deadline:
                break
    finally:
        try:
            process.communicate(timeout=GRACE_SECONDS)  # closes stdin
        except subprocess.TimeoutExpired:
            force_stop()
            process.kill()
            process.wait()
    return Outcome(process.returncode, peak, timed_out)


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def _lines(descriptor: int) -> Iterator[str | None]:
    """The lines of a pipe, and None several times a second while it is quiet."""
    pending = b""
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    while True:
        if not poll.poll(200):
            yield None
            continue
        chunk = os.read(descriptor, 1 << 16)
        *lines, pending = (pending + chunk).replace(b"\r", b"\n").split(b"\n")
        if not chunk or len(pending) > LONGEST_LINE:
            lines, pending = [*lines, pending], b""
        yield from (line.decode(errors="replace") for line in lines)
        if not chunk:
            return
