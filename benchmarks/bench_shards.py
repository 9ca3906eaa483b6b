"""flash-attn for gfx950 in shards: one real shard, and a projection from it. All of them would take days here."""

import math
import os
import shutil
import statistics
import tempfile
import tomllib
from pathlib import Path

import tomli_w

from benchmarks.harness import SHELF, Row, report
from benchmarks.timeline import Timeline
from tests.rig.images import rocm_torch_image

CELL = ["flash_attn", "--arch", "gfx950"]
SHARDS = 700  # of four units each
NODE_CORES, ALL_CORES = 16, (64, 128, 512)
RIG = Path(__file__).parents[1] / "tests/upstream/shelf.toml"


def run():
    rig_patches = tomllib.loads(RIG.read_text())["recipe"]["flash_attn"]["source"]["extra_patches"]
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        _configure(project, [patch for patch in rig_patches if "amdgpu" in patch["old"]])
        Timeline([SHELF, "fetch", *CELL], project)
        Timeline([SHELF, "plan", *CELL, f"--shards={SHARDS}", "--save=plan.json"], project)
        shard = _shard(project)
    _project(*shard)


def _configure(project, patches):
    toolchain = {"image": rocm_torch_image(), "engine": "podman"}
    recipe = {"source": {"extra_patches": patches}}
    settings = {"cache_dir": "cache", "default_toolchain": "rig", "toolchain": {"rig": toolchain}}
    (project / "shelf.toml").write_text(tomli_w.dumps(settings | {"recipe": {"flash_attn": recipe}}))


def _timeline(project, *arguments):
    shutil.rmtree(project / "cache/logs", ignore_errors=True)
    return Timeline([SHELF, "build", *arguments], project)


def _shard(project):
    """The number of units, the mean time of one, and the time that a node takes to list them."""
    shard = _timeline(project, "--plan=plan.json", f"--shard=1/{SHARDS}")
    steps = shard.moments(r"^\[\d+/\d+\]")
    (listed,) = shard.moments(r"^== .* compile \d+ units")
    times = [(match[1], float(match[2])) for _, match in shard.find(r"^shelf: \S*?([^/ ]+) took ([\d.]+) s")]
    before, listing, after = steps[0] - shard.start, steps[-1] - steps[0], listed - steps[-1]
    rows = [
        Row("units", len(steps), unit=""),
        Row("unpack, generate and hipify", before.wall),
        Row("list the units", listing.wall),
        Row("  its CPU time", listing.cpu),
        Row("the rest of that pass", after.wall),
        *(Row(f"compile {name[:32]}", seconds) for name, seconds in times),
    ]
    report(f"One of flash-attn's {SHARDS} shards, on {len(os.sched_getaffinity(0))} cores", rows)
    unit = statistics.mean(seconds for _, seconds in times)
    return len(steps), unit, before.wall + listing.cpu / NODE_CORES + after.wall


def _project(units, unit, listing):
    rows = [Row("a shard's listing", listing / 60, unit="min")]
    for cores in ALL_CORES:
        minutes = (listing + math.ceil(units / cores) * unit) / 60
        rows.append(Row(f"all shards, on {cores} cores", minutes, unit="min"))
    report(f"A projection, not a measurement: nodes of {NODE_CORES} such cores", rows)
