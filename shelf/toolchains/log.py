"""Each cell's log: written here as it grows, and left in the store for other machines to read."""

import gzip
import logging
import re
import shlex
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from shelf.support.cache import Cache, Kind
from shelf.support.secrets import scrub
from shelf.toolchains.process import Watch
from shelf.toolchains.steps import Step
from shelf.toolchains.time_left import Sample, TimeLeft
from shelf_index.blobs import put_small
from shelf_index.errors import StoreError
from shelf_index.stores import Store
from shelf_index.stores.base import PRIVATE

logger = logging.getLogger(__name__)

STORED_LOGS = f"{PRIVATE}logs/"
_KEPT_BYTES = 32 << 20  # of each end of a log, in the store
_COUNT = re.compile(r"\s*\[ *(\d+/\d+|\d+%)\]")


def log_path(cache: Cache, cell: str) -> Path:
    return cache.folder(Kind.LOGS) / f"{cell}.log"


class BuildLog:
    """Follows one build through its phases. Nothing is written until there is output, so a reuse keeps the old log."""

    def __init__(
        self, cache: Cache, cells: Sequence[str], report: Callable[[Step], None], stop: threading.Event
    ) -> None:
        self.cells = list(cells)  # those that the present phase is for
        self.phase = "resolve"
        self.tree: Path | None = None  # once there is one to enter
        self.watch = Watch(self.write, stop, lambda argv: self.write(f"$ {shlex.join(argv)}"))
        self._paths = {cell: log_path(cache, cell) for cell in cells}
        self.path = self._paths[cells[0]]
        self._report = report
        self._file: TextIO | None = None
        self._counting: tuple[int, int, float] | None = None  # the total, and the last count with its time
        self._steps = Sample()

    @property
    def written(self) -> bool:
        return self._file is not None

    def restart(self) -> None:
        for path in self._paths.values():
            path.unlink(missing_ok=True)

    def enter(self, phase: str, detail: str = "", logged: bool = True) -> None:
        self.phase, self._counting = phase, None
        self.show(detail)
        if logged:
            self.write(f"== {time.strftime('%Y-%m-%d %H:%M:%S')} {phase} {detail}".rstrip())

    def show(self, detail: str) -> None:
        self._report(Step(cells=self.cells, phase=self.phase, detail=scrub(detail)))

    def write(self, line: str) -> None:
        with suppress(OSError):  # a full disk is the build's to report, with its cause
            if self._file is None:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._file = self.path.open("a", buffering=1, encoding="utf-8", errors="replace")
            self._file.write(scrub(line) + "\n")
        if count := _COUNT.match(line):
            done, _, total = count[1].partition("/")
            if total:
                self.count(int(done), int(total), self._time_left(int(done), int(total)))
            else:
                self.show(f"[{done}]")

    def count(self, done: int, total: int, time_left: TimeLeft | None, what: str = "") -> None:
        details = [what] if what else []
        if time_left:
            details.append(str(time_left))
        self.show(f"[{done}/{total}] {', '.join(details)}".rstrip())

    def _time_left(self, done: int, total: int) -> TimeLeft | None:
        """Of a count that the build prints itself, at its pace so far."""
        now = time.monotonic()
        if self._counting is None or self._counting[0] != total or done < self._counting[1]:
            self._counting, self._steps = (total, done, now), Sample()
        _, before, since = self._counting
        if before < done:
            self._counting = total, done, now
            self._steps.add((now - since) / (done - before))
        return self._steps.predict(total - done) if done < total else None

    def packed(self) -> bytes:
        """As far as it has come, gzipped. Of a long one, only the two ends."""
        return gzip.compress(_both_ends(self.path) if self.path.exists() else b"", compresslevel=3)

    def close(self, store: Store | None = None) -> None:
        if self._file is None:
            return
        # A log that cannot be copied must not hide the build's own result.
        try:
            self._file.close()
            for path in set(self._paths.values()) - {self.path}:
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.path, path)
            if store:
                packed = self.packed()
                for key in map(log_key, self._paths):
                    put_small(store, key, packed)
        except (OSError, StoreError) as error:
            logger.warning("the log %s was not copied: %s", self.path, error)


def log_key(cell: str) -> str:
    return f"{STORED_LOGS}{cell}.log.gz"


def _both_ends(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(_KEPT_BYTES)
        skipped = path.stat().st_size - 2 * _KEPT_BYTES
        if skipped <= 0:
            return start + file.read()
        file.seek(skipped, 1)
        return start + f"\n[{skipped} bytes left out]\n".encode() + file.read()
