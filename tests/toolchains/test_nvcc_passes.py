"""What ccache hashes for a compile by real nvcc."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from shelf.inside import compiler
from shelf.inside.compiling.files import USUAL_PATH

ARCHS = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in (80, 86, 90)]
# As long as a torch extension's commands can get. Threads cut into such lines.
FOLDERS = [f"-I/an/include/folder/with/a/long/name/{number}" for number in range(300)]


def preprocess(nvcc, *flags):
    """The word incbin has it print the whole text, and not only its digest."""
    Path("k.cu").write_text("int mark = __CUDA_ARCH__ + MARK;\nint incbin;\n")
    script = [sys.executable, "-I", compiler.__file__, "bytecode", "preprocess"]
    argv = [*script, str(nvcc), *ARCHS, *FOLDERS, *flags, "-E", "k.cu"]
    env = {**os.environ, "CCACHE_BASEDIR": str(Path.cwd()), USUAL_PATH: str(Path.cwd())}
    return subprocess.run(argv, env=env, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("flags", "appended"), [("--threads 4", ""), ("-t=0", ""), ("--options-file options", ""), ("", "--threads 4")]
)
def test_threads_change_neither_the_passes_nor_their_order(nvcc, monkeypatch, flags, appended):
    Path("options").write_text("--threads 4\n")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-DMARK=7 {appended}")

    lines = preprocess(nvcc, *flags.split()).stdout.splitlines()

    marks = [line for line in lines if line.startswith("int mark")]
    assert marks == [f"int mark = {arch} + 7;" for arch in ("__CUDA_ARCH__", 800, 860, 900)]


def test_a_listing_that_threads_wrote_is_not_used(nvcc):
    stand_in = Path("nvcc").absolute()  # for an old nvcc, which does not read that variable
    stand_in.write_text(f'#!/bin/sh\nunset NVCC_APPEND_FLAGS\nexec "{nvcc}" "$@"\n')
    stand_in.chmod(0o755)

    serial, threaded = preprocess(stand_in), preprocess(stand_in, "--threads", "4")

    assert (serial.returncode, threaded.returncode, threaded.stdout) == (0, 1, "")
