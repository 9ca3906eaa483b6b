"""Runs a build, and notes when each line of its log appeared and how much CPU time had been spent by then."""

import os
import re
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Moment:
    """All in seconds. One moment less another is what was spent between them."""

    wall: float
    cpu: float  # of the whole machine

    def __sub__(self, other):
        return Moment(self.wall - other.wall, self.cpu - other.cpu)


class Timeline:
    def __init__(self, argv, project):
        """The project's cache must be its folder `cache`, with no log in it."""
        self.start = self.end = Moment(time.monotonic(), _busy_seconds())
        self._lines = []
        with (project / "output").open("w") as output:
            process = subprocess.Popen(argv, cwd=project, stdout=output, stderr=output)
            read = 0
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(POLL_SECONDS)
                self.end = Moment(time.monotonic(), _busy_seconds())
                if log := next(project.glob("cache/logs/*/*/*.log"), None):
                    read += self._read(log, read)
        if process.returncode:
            raise SystemExit((project / "output").read_text()[-3000:])

    def find(self, pattern):
        """The moment and the match of each line that has the pattern."""
        return [(moment, match) for moment, line in self._lines if (match := re.search(pattern, line))]

    def moments(self, pattern):
        return [moment for moment, _ in self.find(pattern)]

    def _read(self, log, offset):
        with log.open("rb") as file:
            file.seek(offset)
            lines = [line for line in file if line.endswith(b"\n")]
        self._lines += [(self.end, line.decode(errors="replace")) for line in lines]
        return sum(map(len, lines))


def _busy_seconds():
    """This cgroup's, where it has one: /proc/stat would count the neighbours of a container."""
    if (own := Path("/sys/fs/cgroup/cpu.stat")).exists():
        return int(own.read_text().split()[1]) / 1e6
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")
