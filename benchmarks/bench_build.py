"""Real hipcc and nvcc builds: shelf beside bare `python -m build`, and what the compiler cache saves."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import tomli_w

from benchmarks import kernel_heavy
from benchmarks.harness import SHELF, Row, measure, report
from benchmarks.turns import in_slices
from tests.helpers.released import ReleasedShelf
from tests.rig import compilers, programs
from tests.rig.images import ROCM_PYTHONS, rocm_image
from tests.rig.minio import minio

KERNEL_FILES, EXTENSIONS = 50, 12
NO_SIGNALS = "--sig-proxy=false"  # podman fails if it passes on the signal for a turn as its container ends
FIRST, SECOND = ROCM_PYTHONS
FIRST_CELL = ("heavy", "--arch", "gfx950", "--python", FIRST)


def run():
    """PARTS="kernels nvcc" picks some."""
    parts = {"extensions": _many_extensions, "kernels": _many_kernels, "nvcc": _with_nvcc}
    for name in os.environ.get("PARTS", "").split() or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


def _configure(project, **toolchain):
    settings = {"cache_dir": "cache", "default_toolchain": "rig", "toolchain": {"rig": toolchain}}
    (project / "shelf.toml").write_text(tomli_w.dumps(settings))


def _many_extensions(project):
    _configure(project, image=rocm_image(), engine="podman", engine_args=[NO_SIGNALS])
    source = kernel_heavy.write(project / "recipes/heavy", EXTENSIONS, one_each=True)
    tools, cold, _, (bare, released) = _first_build(project, _bare_command(project, source), _released_command(project))
    _, warm = _build(project, "--python", FIRST, "--env", "AGAIN=1")
    with (source.parent / "recipe.toml").open("a") as recipe:
        recipe.write("toolchain.rig.build.survey = false\n")
    _, plain = _build(project, "--python", FIRST, "--env", "AGAIN=2")
    rows = [
        Row("installing the build tools, once for a cache", tools),
        Row("cold build", cold, bare, "python -m build", target=round(1 / 0.64, 2)),
        Row("cold build", cold, released, "at 4fb9e61", target=1),
        Row("the compile with a warm cache", warm["seconds"], plain["seconds"], "with survey = false"),
    ]
    report(f"Build of {EXTENSIONS} single-file extensions with hipcc, on {_cores()} cores", rows)


def _many_kernels(project):
    """With `network = true`, each build after the first is one to confirm."""
    source = kernel_heavy.write(project / "recipes/heavy", KERNEL_FILES)
    with (source.parent / "recipe.toml").open("a") as recipe:
        recipe.write("toolchain.rig.build.network = true\n")
    with minio() as server, patch.dict(os.environ, server.env, SHELF_STORE=f"s3://{server.new_bucket()}/shelf"):
        _configure(project, image=rocm_image(), engine="podman", engine_args=[NO_SIGNALS])
        tools, cold, first, (bare,) = _first_build(project, _bare_command(project, source))
        confirming, _ = _build(project, "--python", FIRST)
        second, _ = _build(project, "--python", SECOND)
        shutil.rmtree(project / "cache")
        fresh, carried = _build(project, "--python", FIRST)
        with (source / "kernel_0.hip").open("a") as kernel:
            kernel.write("__global__ void patched(float* x) { *x = 1; }\n")
        _, patched = _build(project, "--python", FIRST)
        _build(project, "--python", FIRST, "--env", "RUNTIME=nonesuch", status=1)
        _, retried = _build(project, "--python", FIRST, "--env", "RUNTIME=amdhip64")
    rows = [
        Row("installing the build tools, once for a cache", tools),
        Row("cold build", cold, bare, "python -m build", target=round(1 / 1.04, 3)),
        Row("  peak memory of the compile", first["peak_memory"] / 1e6, unit="MB"),
        Row("again, to confirm", confirming, cold, "the first", target=round(1 / 0.09, 2)),
        Row("a second Python, with its tools", second, tools + cold, "the first", target=round(1 / 0.09, 2)),
        Row("a fresh machine, with its tools", fresh, tools + cold, "the first", target=round(1 / 0.15, 2)),
        Row("  compiled there", carried["cache_misses"], target=0, unit="files"),
        Row("compiled after patching one file", patched["cache_misses"], target=1, unit="files"),
        Row("compiled after a failed link", retried["cache_misses"], target=0, unit="files"),
    ]
    report(f"Build of {KERNEL_FILES} kernel files with hipcc and MinIO, on {_cores()} cores", rows)


def _with_nvcc(project):
    path = f"{Path(compilers.nvcc()).parent}:{os.environ['PATH']}"
    _configure(project, python=[sys.executable, str(programs.other_python())], env={"PATH": path})
    kernel_heavy.write(project / "recipes/heavy", KERNEL_FILES, suffix="cu")
    cold, _ = _build(project, arch="sm90")
    warm, second = _build(project, "--python", programs.OTHER_PYTHON, arch="sm90")
    rows = [
        Row("a second Python", warm, cold, "the first", target=round(1 / 0.09, 2)),
        Row("  compiled for it", second["cache_misses"], unit="files"),
    ]
    report(f"Build of {KERNEL_FILES} kernel files with nvcc, on {_cores()} cores", rows)


def _cores():
    return len(os.sched_getaffinity(0))


def _build(project, *arguments, arch="gfx950", status=0):
    """The wall time of the whole command, and the usage of its compile."""
    started = time.perf_counter()
    argv = [SHELF, "build", "heavy", "--arch", arch, "--json", *arguments]
    done = subprocess.run(argv, cwd=project, capture_output=True, text=True)
    if done.returncode != status:
        raise SystemExit(done.stderr)
    return time.perf_counter() - started, json.loads(done.stdout)["cells"][0]["usage"]


def _first_build(project, *peers):
    """The time of shelf's fetch, the time and usage of its build, and the time of each peer's command."""
    tools = measure([SHELF, "fetch", *FIRST_CELL], repeat=1, cwd=project).wall
    (cold, printed), *theirs = in_slices([SHELF, "build", *FIRST_CELL, "--json"], *peers, cwd=project)
    return tools, cold, json.loads(printed)["cells"][0]["usage"], [seconds for seconds, _ in theirs]


def _released_command(project):
    """The last released shelf, with a copy of the project, and its tools fetched too."""
    copy = project / "released"
    shutil.copytree(project / "recipes", copy / "recipes")
    shutil.copy(project / "shelf.toml", copy)
    path = ReleasedShelf(project / "released-code", 2).path
    shelf = ["env", f"--chdir={copy}", f"PYTHONPATH={path}", sys.executable, "-m", "shelf"]
    subprocess.run([*shelf, "fetch", *FIRST_CELL], check=True, capture_output=True)
    return [*shelf, "build", *FIRST_CELL]


def _bare_command(project, source):
    """Like shelf's, its tools are installed before the clock starts."""
    bare = project / "bare"
    shutil.copytree(source, bare / "src")
    install = [sys.executable, "-m", "pip", "install", "--target", bare / "tools", "build", "setuptools"]
    subprocess.run(install, check=True, capture_output=True)
    variables = ("GPU_ARCH=gfx950", f"MAX_JOBS={_cores()}", "PYTHONPATH=/bare/tools")
    container = [
        "podman",
        "run",
        "--rm",
        NO_SIGNALS,
        "--network=none",
        f"--volume={bare}:/bare",
        *(f"--env={v}" for v in variables),
    ]
    return [*container, rocm_image(), "python", "-m", "build", "--wheel", "--no-isolation", "/bare/src"]
