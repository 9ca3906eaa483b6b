"""A plan as the `strategy.matrix` of a GitHub Actions job."""

from typing import Any

from shelf.building.executors.shards import sharded_builds
from shelf.building.parallel.shard import Shard
from shelf.building.plan.planning import Build
from shelf.building.run import Run


def github_matrix(run: Run) -> dict[str, Any]:
    return {"include": [_job(run, builds) for builds in _independent_groups(run)]}


def github_shards(run: Run) -> dict[str, Any]:
    """A job for each shard. A build that must wait for a sibling gets none."""
    count, jobs = run.plan.request.shards or 0, []
    for build in sharded_builds(run):
        if not any(map(run.compiles, run.plan.waits_for(build))):
            jobs += [_job(run, [build]) | {"shard": str(Shard(number, count))} for number in range(1, count + 1)]
    return {"include": jobs}


def _independent_groups(run: Run) -> list[list[Build]]:
    """The builds still to be made. A matrix's jobs cannot wait for each other, so builds that must share a job."""
    groups: list[list[Build]] = []
    for build in filter(run.compiles, run.plan.builds):
        awaited = run.plan.waits_for(build)
        joined: list[Build] = []
        for group in list(groups):
            if any(earlier in awaited for earlier in group):
                groups.remove(group)
                joined += group
        groups.append([*joined, build])
    return groups


def _job(run: Run, builds: list[Build]) -> dict[str, Any]:
    last = builds[-1][0]
    cells: list[str] = []
    for build in builds:
        cells += [cell.id for cell in build]
    arch = last.environment.arch
    return {
        "id": last.id,
        "only": ",".join(cells),
        "channel": last.environment.channel,
        "arch": arch,
        "runner": run.settings.file.github.runners.get(arch, ["self-hosted", arch]),
    }
