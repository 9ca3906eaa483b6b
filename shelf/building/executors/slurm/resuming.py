"""After a lost login, the same command goes on with the same plan, so what its jobs built is not confirmed."""

import time
from pathlib import Path

from shelf.building.run import Run
from shelf.support.cache import Kind
from shelf.support.files import write_whole
from shelf.support.hashing import digest_of

_MOST_SECONDS = 7 * 24 * 3600


def resumed(run: Run) -> Run:
    file = _file(run)
    if not file.exists() or time.time() - file.stat().st_mtime > _MOST_SECONDS:
        return run
    plan_id, stamp = file.read_text().split()
    return run.with_request(id=plan_id, stamp=stamp)


def remember_run(run: Run) -> None:
    write_whole(_file(run), f"{run.plan.request.id} {run.plan.request.stamp}")


def forget_run(run: Run) -> None:
    _file(run).unlink(missing_ok=True)


def _file(run: Run) -> Path:
    request = run.plan.request
    cells = [(cell.id, cell.key) for cell in run.plan.cells]
    identity = [run.settings.store, request.publish, request.rebuild, request.upgrade_requirements, cells]
    return run.settings.cache.folder(Kind.SLURM) / f"plan-{digest_of(identity)[:20]}"
