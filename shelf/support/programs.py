"""Runs a program of this machine to its end."""

import logging
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

logger = logging.getLogger(__name__)

Completed = subprocess.CompletedProcess[str]


def run_program(
    argv: Sequence[str],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
    stdin: str = "",
) -> Completed:
    """Captures its output. The caller judges its exit status."""
    logger.debug("run %s", shlex.join(argv))
    done = subprocess.run(
        argv,
        cwd=cwd,
        env=env,
        timeout=timeout,
        input=stdin,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        logger.debug("%s ended with status %d: %s", argv[0], done.returncode, last_line(done.stderr))
    return done


def last_line(output: str) -> str:
    """Where most programs say why they failed."""
    return output.strip().rpartition("\n")[2]
