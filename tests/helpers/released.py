"""The last shelf that wrote each store format, taken from this repository's history."""

import io
import os
import subprocess
import sys
from pathlib import Path

from shelf.support.tar import tarfile

COMMITS = {1: "cc35773b2ea20f1c64a06caca21d2ababba6c78c", 2: "4fb9e61f09dfff69aec865ca3ddfa502454c63a4"}
ROOT = Path(__file__).parents[2]


class ReleasedShelf:
    def __init__(self, folder, store_format=1):
        commit = COMMITS[store_format]
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit, "shelf", "index", "recipes"])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        self.path = f"{folder}{os.pathsep}{folder / 'index'}"

    def __call__(self, *arguments, code=0):
        argv = [sys.executable, "-m", "shelf", *map(str, arguments)]
        done = subprocess.run(argv, env={**os.environ, "PYTHONPATH": self.path}, capture_output=True, text=True)
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done
