"""Building a matrix of 16 cells again when nothing has changed."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

from benchmarks.harness import Row, in_turn, measure, report
from tests.helpers.projects import write_recipe, write_settings
from tests.helpers.released import ReleasedShelf
from tests.rig.images import ROCM_PYTHONS, rocm_image
from tests.rig.minio import minio

RECIPES = ("one", "two", "three", "four")
AXES = ("--arch", "gfx950,gfx942", "--python", ",".join(ROCM_PYTHONS))
BUILD = (sys.executable, "-m", "shelf", "build", *RECIPES, *AXES)


def run():
    image, rows = rocm_image(), []
    with tempfile.TemporaryDirectory() as folder, chdir(folder), minio() as server:
        write_settings({"image": image, "engine": "podman"}, cache_dir="cache")
        for name in RECIPES:
            write_recipe(name)
        released = {**os.environ, **server.env, "PYTHONPATH": ReleasedShelf(Path("released").absolute(), 2).path}
        env = {**os.environ, **server.env}
        for place, store in (("a folder", "store"), ("MinIO", f"s3://{server.new_bucket()}/shelf")):
            ours = partial(measure, [*BUILD, "--store", store], repeat=1, env=env)
            theirs = partial(measure, [*BUILD, "--store", f"{store}-released"], repeat=1, env=released)
            ours()
            theirs()
            again, before = in_turn(ours, theirs, repeat=21)
            rows += [
                Row(f"in {place}", again.wall, before.wall, "at 4fb9e61", target=1),
                Row("  containers started", _containers_started([*BUILD, "--store", store], env), target=0, unit=""),
            ]
    report("An unchanged matrix of 16 cells", rows)


def _containers_started(argv, env):
    """Counted by a podman in front of the real one."""
    calls, spy = Path("calls").absolute(), Path("spy/podman").absolute()
    spy.parent.mkdir(exist_ok=True)
    spy.write_text(f'#!/bin/sh\necho "$1" >> "{calls}"\nexec "{shutil.which("podman")}" "$@"\n')
    spy.chmod(0o755)
    subprocess.run(argv, env={**env, "PATH": f"{spy.parent}:{env['PATH']}"}, check=True, capture_output=True)
    return sum(verb in ("run", "create") for verb in calls.read_text().split())
