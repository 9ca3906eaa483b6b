"""Hands a job's folder to sbatch, through submitit."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from shelf.building.executors.slurm.cluster import overriding
from shelf.building.executors.slurm.worker import work


def submit(folder: Path, name: str, options: Mapping[str, str], after: Sequence[str], shards: int = 0) -> str:
    """Gives the id of the job, or of the array of shards. Raises RuntimeError if Slurm refuses it."""
    import submitit

    logging.getLogger("submitit").setLevel(logging.ERROR)
    executor = submitit.SlurmExecutor(folder)
    executor.update_parameters(
        job_name=name,
        comment=folder.name,
        time=None,
        wckey=None,
        dependency=f"afterany:{':'.join(after)}" if after else None,
        stderr_to_stdout=True,
        use_srun=True,
        srun_args=[f"--cpus-per-task={options['cpus-per-task']}"],
        array_parallelism=max(shards, 1),
        # submitit's own warning of the time limit, SIGUSR2, would kill the compilers early.
        additional_parameters={"no-requeue": True, "signal": "CONT@1", **options},
    )
    with overriding(options):
        if not shards:
            return str(executor.submit(work, str(folder)).job_id)
        tasks = executor.map_array(work, [str(folder)] * shards, range(1, shards + 1))
    return str(tasks[0].job_id).partition("_")[0]
