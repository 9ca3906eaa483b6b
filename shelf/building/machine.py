"""The cores, memory and GPUs that a run may really use on this machine, and how builds share them."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from shelf.config.recipe import Build
from shelf.gpu import Gpu
from shelf.support.units import parse_size
from shelf.toolchains.process import Stopped


@dataclass(frozen=True)
class Limits:
    cores: int
    memory: int

    def jobs(self, build: Build) -> int:
        """Zero where not even one fits."""
        return min(self.cores, self.memory // parse_size(build.memory_per_job), build.max_jobs or self.cores)


def machine_limits(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> Limits:
    cores = [len(os.sched_getaffinity(0))]
    memory = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _own_cgroups(cgroups, membership):
        memory += _numbers(folder / "memory.max") + _numbers(folder / "memory.limit_in_bytes")
        version_1 = _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        cores += [
            math.ceil(quota[0] / quota[1]) for quota in (_numbers(folder / "cpu.max"), version_1) if len(quota) == 2
        ]
    # A cluster without cgroups still expects a job to keep to what it was given.
    if cpus := _slurm_number("SLURM_CPUS_PER_TASK"):
        cores.append(cpus)
    megabytes = _slurm_number("SLURM_MEM_PER_NODE")
    megabytes = megabytes or _slurm_number("SLURM_MEM_PER_CPU") * (cpus or _slurm_number("SLURM_CPUS_ON_NODE"))
    if megabytes:
        memory.append(megabytes << 20)
    return Limits(min(cores), min(memory))


def _slurm_number(name: str) -> int:
    value = os.environ.get(name, "")
    return int(value) if value.isdigit() else 0


def _own_cgroups(root: Path, membership: Path) -> Iterator[Path]:
    """A limit on any ancestor binds too."""
    with suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            below = Path(path.lstrip("/"))
            yield from (root / controllers / folder for folder in (below, *below.parents))


def _numbers(file: Path) -> list[int]:
    try:
        return [int(word) for word in file.read_text().split() if word.isdigit()]
    except OSError:
        return []


class Budget:
    def __init__(self, limits: Limits) -> None:
        self.whole = self._free = limits
        self.stop = threading.Event()  # set when the run is interrupted
        self._changed = threading.Condition()

    @contextmanager
    def claim(self, build: Build, on_wait: Callable[[], None]) -> Iterator[int]:
        """Gives a build its job count, once at least half of what it could use is free: it keeps that for hours."""
        enough = math.ceil(self.whole.jobs(build) / 2)
        with self._changed:
            while self._free != self.whole and self._free.jobs(build) < max(enough, 1):
                if self.stop.is_set():
                    raise Stopped
                on_wait()
                self._changed.wait(0.2)
            jobs = max(self._free.jobs(build), 1)
            self._add(-jobs, build)
        try:
            yield jobs
        finally:
            with self._changed:
                self._add(jobs, build)
                self._changed.notify_all()

    def _add(self, jobs: int, build: Build) -> None:
        self._free = Limits(self._free.cores + jobs, self._free.memory + jobs * parse_size(build.memory_per_job))


@dataclass(frozen=True)
class Machine:
    budget: Budget
    gpus: Sequence[Gpu]
    run_gpu_tests: bool = True


def budget_for(jobs: int | None) -> Budget:
    limits = machine_limits()
    return Budget(replace(limits, cores=jobs or limits.cores))
