"""Where the user's pip looks for packages."""

import ast
import functools
import os
import sys
from collections.abc import Mapping

from shelf.support.programs import run_program
from shelf.support.secrets import SHORTEST_SECRET, remember, secrets_in
from shelf_index.errors import UsageError

PipSettings = Mapping[str, str]

_SECTIONS = ("global", "download", "install", ":env:")
_KEYS = (
    "index-url",
    "extra-index-url",
    "find-links",
    "no-index",
    "trusted-host",
    "cert",
    "client-cert",
    "proxy",
    "timeout",
    "default-timeout",
    "retries",
)


def pip_settings() -> dict[str, str]:
    """By option name, from pip's files and variables."""
    settings = dict(_listed(frozenset(os.environ.items())))
    for value in settings.values():
        remember(secrets_in(value), SHORTEST_SECRET)
    return settings


@functools.cache
def _listed(environment: object) -> dict[str, str]:
    """Once for each environment, since pip is slow to start."""
    listed = run_program([sys.executable, "-m", "pip", "config", "list"])
    if listed.returncode:
        raise UsageError(f"cannot read pip's settings: {listed.stderr.strip()}", "See `pip config debug`")
    quoted_values = {}
    for line in listed.stdout.splitlines():
        name, _, quoted = line.partition("=")
        quoted_values[name] = quoted
    settings = {}
    for section in _SECTIONS:  # a later one wins
        for key in _KEYS:
            if quoted := quoted_values.get(f"{section}.{key}", ""):
                settings[key] = ast.literal_eval(quoted)
    return settings
