"""Runs shelf's code in a process that the kernel ends when it takes too much memory or time."""

import subprocess
import sys

from tests.helpers.stores import BIN

_SHOW_REFUSAL = """
import sys
from pathlib import Path
from shelf_index.errors import ShelfError
try:
    exec(sys.argv[1])
except ShelfError as error:
    print(error, file=sys.stderr)
    sys.exit(error.exit_code)
"""


def capped(*command, code, megabytes=500, seconds=10):
    """Gives what it wrote to stderr. The seconds are of CPU time, so a busy machine changes nothing."""
    limits = ["prlimit", f"--as={megabytes << 20}", f"--cpu={seconds}"]
    done = subprocess.run([*limits, *map(str, command)], capture_output=True, text=True)
    assert done.returncode == code and "Traceback" not in done.stderr, f"exit {done.returncode}\n{done.stderr}"
    return done.stderr


def capped_shelf(*arguments, **options):
    return capped(BIN / "shelf", *arguments, **options)


def capped_python(source, **options):
    return capped(sys.executable, "-c", _SHOW_REFUSAL, source, **options)
