"""What runs on a compute node. It reports through a file in the job's folder, which the login node follows."""

import os
import re
import signal
import threading
from pathlib import Path

from pydantic import BaseModel

from shelf.building.executors.local import run_here
from shelf.building.executors.shards import run_shard
from shelf.building.parallel.shard import Shard
from shelf.building.plan.saved import SavedPlan, restore
from shelf.building.results import CellResult, Failure, failed
from shelf.building.run import Run
from shelf.config.settings import load_settings
from shelf.gpu import detect_gpus
from shelf.signing.trust import require_key
from shelf.sources.cache import SourceCache
from shelf.support.files import write_whole
from shelf.support.locks import using
from shelf.toolchains.diagnosis import OTHER
from shelf.toolchains.steps import Step
from shelf_index.errors import ShelfError
from shelf_index.notify import silent

ORDER = "order.json"
EVENTS = "events.jsonl"
SIGNAL_SECONDS = 1
_COUNT = re.compile(r"\[(\d+)/(\d+)\] units")


class Order(BaseModel):
    plan: SavedPlan
    cwd: str
    store: str
    holds_gpu: bool
    run_gpu_tests: bool
    jobs: int | None


def shard_counts(folder: Path) -> list[tuple[int, int]]:
    """For each shard that has started to compile: its units that are done, and all of them."""
    counts = (_COUNT.match(file.read_text()) for file in folder.glob("shard-*.count"))
    return [(int(count[1]), int(count[2])) for count in counts if count]


def work(folder: str, shard: int | None = None) -> None:
    ending = threading.Event()

    def end(*_: object) -> None:
        ending.set()
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, end)  # submitit would ignore it
    order = Order.model_validate_json(Path(folder, ORDER).read_bytes())
    os.chdir(order.cwd)
    lock = threading.Lock()

    def report(event: Step | CellResult) -> None:
        if shard:  # it has no result of its own: the last job meets whatever stopped it
            if isinstance(event, Step) and _COUNT.match(event.detail):
                write_whole(Path(folder, f"shard-{shard}.count"), event.detail)
            return
        # Slurm signals the compilers too. Their death is no result: the login node asks Slurm what happened.
        if isinstance(event, CellResult) and event.failure and ending.wait(SIGNAL_SECONDS):
            return
        with lock, Path(folder, EVENTS).open("a", encoding="utf-8") as events:
            events.write(event.model_dump_json() + "\n")

    try:
        settings = load_settings(order.store)
        sources = SourceCache(settings.cache, offline=True)
        run = Run(settings, sources, restore(settings, order.plan, (), sources, silent))
        if run.plan.request.publish:
            require_key(run.store, "publish from this node")
    except ShelfError as error:
        failure = Failure(
            phase="resolve", kind=OTHER, message=error.message, hint=error.hint, exit_code=error.exit_code
        )
        for cell in order.plan.cells:
            report(failed(cell.id, f"{cell.toolchain}-{cell.arch}", cell.key, failure))
        return
    # A node may show GPUs that Slurm has given to others.
    gpus = detect_gpus() if order.holds_gpu else ()
    with using(settings.cache.root):
        if shard and run.plan.request.shards:
            run_shard(run, Shard(shard, run.plan.request.shards), order.jobs, report)
        else:
            run_here(run, run.plan.builds, report, gpus, order.jobs, order.run_gpu_tests)
