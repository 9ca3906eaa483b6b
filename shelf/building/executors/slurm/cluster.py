"""What to ask of Slurm, and what it says. Without slurmdbd only squeue knows a job's state, so squeue is asked."""

import getpass
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec

from shelf.building.plan.cell import Cell
from shelf.config.settings import SlurmRequest
from shelf.support.programs import run_program
from shelf.support.units import parse_size
from shelf_index.errors import StoreError, UsageError

# A whole node can queue for longer than it saves.
DEFAULT_MOST_CPUS = 32
_INHERITED = re.compile(
    r"SLURM_(MEM_PER_.*|CPUS_PER_TASK|TRES_PER_TASK|CPU_BIND.*|NTASKS.*|NPROCS|ARRAY_.*|GPUS.*)"
    r"|SBATCH_(ARRAY_INX|JOB_NAME|OUTPUT|ERROR|OPEN_MODE|SIGNAL|REQUEUE|WAIT|EXPORT)|SQUEUE_.*|SINFO_.*"
)
_PRESETS = {
    "partition": ["SBATCH_PARTITION"],
    "account": ["SBATCH_ACCOUNT"],
    "qos": ["SBATCH_QOS"],
    "time": ["SBATCH_TIMELIMIT"],
    "constraint": ["SBATCH_CONSTRAINT"],
    "mem": ["SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"],
    # A job asks for a GPU only where shelf says so.
    "cpus-per-task": [
        "SBATCH_GRES",
        "SBATCH_GPUS",
        "SBATCH_GPUS_PER_NODE",
        "SBATCH_GPUS_PER_TASK",
        "SBATCH_CPUS_PER_GPU",
    ],
}
_ENDED = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)


@dataclass(frozen=True)
class Queued:
    id: str
    state: str
    reason: str
    comment: str

    @property
    def ended(self) -> bool:
        return self.state in _ENDED


def require_slurm() -> None:
    if find_spec("submitit") is None:
        raise UsageError("--executor slurm needs submitit", "Install shelf with its extra [slurm] or [all]")
    if not shutil.which("sbatch"):
        raise UsageError("sbatch is not on PATH", "Run this on the cluster's login node")


def clear_environment() -> None:
    """SBATCH_* would override the script's options, and SLURM_MEM_PER_* from a job around us would break its srun.

    What a site presets for the options that shelf leaves open still holds.
    """
    for name in list(os.environ):
        if _INHERITED.fullmatch(name):
            del os.environ[name]


@contextmanager
def overriding(options: Mapping[str, str]) -> Iterator[None]:
    """Hides the presets for these options of sbatch."""
    names = [name for option in options for name in _PRESETS.get(option, ())]
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def queue() -> dict[str, Queued]:
    # Without these, squeue leaves out hidden partitions, and folds an array's tasks into one line.
    whole = "--all", "--array", "--states=all"
    listing = _ask("squeue", "--noheader", *whole, f"--user={getpass.getuser()}", "--format=%i|%T|%r|%k")
    jobs = (Queued(*line.split("|", 3)) for line in listing.splitlines() if line.count("|") >= 3)
    return {job.id: job for job in jobs}


def cancel(ids: list[str]) -> None:
    if ids:
        run_program(["scancel", *ids])


def options_for(cell: Cell, wanted: SlurmRequest, gpu: bool, compiles: bool) -> dict[str, str]:
    """sbatch's options, by their long names."""
    partition = wanted.partition or os.environ.get("SBATCH_PARTITION")
    listing = _ask(
        "sinfo", "--noheader", "--Node", f"--partition={partition}" if partition else "--all", "--format=%P|%c|%f"
    )
    nodes = [line.split("|") for line in listing.splitlines()]
    # With no default partition, the site's own rules choose one.
    nodes = [node for node in nodes if partition or node[0].endswith("*")] or nodes
    largest = max((int(cpus) for _, cpus, _ in nodes), default=1)
    has_feature = any(cell.environment.arch in features.split(",") for _, _, features in nodes)
    cpus = min(wanted.cpus or min(largest, DEFAULT_MOST_CPUS), cell.recipe.build.max_jobs or 1 << 20) if compiles else 1
    options = {
        "partition": wanted.partition,
        "account": wanted.account,
        "qos": wanted.qos,
        "time": wanted.time,
        "constraint": wanted.constraint or (cell.environment.arch if gpu and has_feature else None),
        "gres": (wanted.gres or "gpu:1") if gpu else None,
        "cpus-per-task": str(cpus),
        "mem": f"{parse_size(wanted.memory) >> 20}M" if wanted.memory else None,
    }
    return {name: value for name, value in options.items() if value}


def refusal(options: dict[str, str]) -> str | None:
    """Why the cluster could never run such a job. Some clusters would queue it for ever instead."""
    flags = [f"--{name}={value}" for name, value in options.items()]
    with overriding(options):
        done = run_program(["sbatch", "--test-only", "--nodes=1", *flags, "--wrap=true"])
    return " ".join(done.stderr.replace("sbatch: error: ", "").split()) if done.returncode else None


def _ask(*argv: str) -> str:
    done = run_program(argv)
    if done.returncode:
        raise StoreError(f"{argv[0]} failed: {done.stderr.strip()}", "Check that Slurm's controller is up")
    return done.stdout
