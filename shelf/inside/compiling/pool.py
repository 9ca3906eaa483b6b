"""pool UNITS: compiles the units that UNITS/order.json names into the compiler cache, side by side.

Their objects are thrown away with the tree: a wheel only ever comes from a real build, which finds them in the cache.
"""

import json
import marshal
import math
import os
import re
import subprocess
import sys
import threading
import time
from collections import deque
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any

from shelf.inside.compiling.arguments import DEVICE_SOURCES, option, source_of
from shelf.inside.compiling.files import in_direct_mode, names_in
from shelf.inside.compiling.snapshot import restore_snapshot

UNIT_ENDED = "shelf: unit: "
_GUARD = "shelf-guard"  # ccache starts the compiler through it
# If ccache has logged a result by then, it has refused to cache the unit, which the real build must compile in any
# case. A unit that does not preprocess is compiled all the same, for its error.
_GUARD_SCRIPT = """\
#!/bin/sh
if [ -s "$CCACHE_STATSLOG" ] && ! grep -qx preprocessor_error "$CCACHE_STATSLOG"; then exit 0; fi
exec "$@"
"""
_KILLED = re.compile(r"Killed|signal 9|out of memory|memory exhausted|Cannot allocate memory|std::bad_alloc")


def was_killed(status: int, output: str) -> bool:
    """Where the compiler's own process is killed, ccache fails without a word."""
    return status in (-9, 137) or bool(status and (not output or _KILLED.search(output)))


class Pool:
    def __init__(self, units: Path) -> None:
        self.order = json.loads((units / "order.json").read_text())
        self.units = units
        self.kernels = set(filter(self.is_kernel, self.order["units"]))  # that have not ended
        self.waiting = deque(sorted(self.order["units"], key=self.likely_cost, reverse=True))
        self.jobs = self.order["jobs"]
        (units / "bin").mkdir(exist_ok=True)
        (units / "bin" / _GUARD).write_text(_GUARD_SCRIPT)
        (units / "bin" / _GUARD).chmod(0o755)
        restore_snapshot(str(units.parent / "source"), str(units))
        self.names = names_in(str(units.parent / "source"))
        self.running: dict[str, float] = {}  # when each started
        self.changed = threading.Condition()
        self.objects: dict[str, threading.Lock] = {}  # two units can have one object path

    def recorded(self, unit: str) -> Any:
        return marshal.loads((self.units / "recorded" / unit).read_bytes())

    def is_kernel(self, unit: str) -> bool:
        argv = self.recorded(unit)["argv"]
        return source_of(argv).endswith(DEVICE_SOURCES) or option(argv, "-x") in ("hip", "cuda", "cu")

    def likely_cost(self, unit: str) -> tuple[float, bool]:
        """The longest start first, so that none ends alone. With no time to go by, kernels are taken to be longer."""
        return self.order["seconds"].get(unit, math.inf), unit in self.kernels

    def work(self) -> None:
        while True:
            with self.changed:
                self.changed.wait_for(lambda: not self.running or (self.waiting and len(self.running) < self.jobs))
                if not self.waiting:
                    return
                unit, beside = self.waiting.popleft(), self.jobs
                self.running[unit] = time.monotonic()
            result = self.compile(unit)
            with self.changed:
                del self.running[unit]
                self.end(result, beside)
                self.changed.notify_all()

    def end(self, result: dict[str, Any], beside: int) -> None:
        if beside > 1 and was_killed(result["status"], result["output"]):
            self.jobs = min(self.jobs, beside // 2)
            self.waiting.appendleft(result["id"])
            print(f"shelf: {result['source']} ran out of memory; going on with {self.jobs} at a time", flush=True)
            return
        is_kernel = result["id"] in self.kernels
        self.kernels.discard(result["id"])
        running = [time.monotonic() - started for started in self.running.values()]
        ended = {"unit": result, "is_kernel": is_kernel, "kernels_left": len(self.kernels), "running": running}
        print(f"{UNIT_ENDED}{json.dumps(ended)}", flush=True)

    def environment(self, unit: str, recorded: dict[str, str]) -> dict[str, str]:
        env = in_direct_mode(recorded, self.order["run"], self.names)
        env["CCACHE_STATSLOG"] = str(self.units / "stats" / unit)
        Path(env["CCACHE_STATSLOG"]).unlink(missing_ok=True)  # of a try that was killed
        env["CCACHE_IGNOREHEADERS"] = ":".join(self.order["steady"])
        env["PATH"] = f"{env.get('PATH', os.defpath)}:{self.units}/bin"
        env["CCACHE_PREFIX"] = _GUARD
        return env

    def compile(self, unit: str) -> dict[str, Any]:
        recorded = self.recorded(unit)
        argv, folder = recorded["argv"], recorded["cwd"]
        source = os.path.normpath(Path(folder, source_of(argv))).removeprefix(f"{self.units.parent}/source/")
        result = {"id": unit, "source": source, "status": 0, "seconds": 0, "output": ""}
        if "CCACHE_NODIRECT" not in recorded["env"]:
            return {**result, "refusal": "its compiler does not say what it runs"}
        env = self.environment(unit, recorded["env"])
        with self.objects.setdefault(os.path.normpath(Path(folder, option(argv, "-o"))), threading.Lock()):
            started = time.monotonic()
            try:
                done = subprocess.run(argv, cwd=folder, env=env, stdout=PIPE, stderr=STDOUT, check=False)
                status, output = done.returncode, done.stdout.decode(errors="replace")
            except OSError as error:
                status, output = 127, str(error)
        seconds = round(time.monotonic() - started, 2)
        return {**result, "status": status, "seconds": seconds, "output": output if status else ""}


def main() -> int:
    pool = Pool(Path(sys.argv[1]))
    for _ in range(min(pool.jobs, len(pool.waiting))):
        threading.Thread(target=pool.work).start()
    return 0
