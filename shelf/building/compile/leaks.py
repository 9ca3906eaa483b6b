"""Refuses what a build made if it holds a secret that the build was given."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from shelf.building.results import BuildFailed
from shelf.support.searching import first_found
from shelf.support.secrets import SHORTEST_SECRET

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".tgz": gzip.open, ".xz": lzma.open, ".bz2": bz2.open}
_HINT = "Keep the build from writing that variable into what it makes"


def findable(secrets: Mapping[str, str]) -> dict[bytes, str]:
    """Each variable's name, by the bytes to look for."""
    found = {}
    for name, value in secrets.items():
        if len(value) >= SHORTEST_SECRET:
            found[value.encode(errors="surrogateescape")] = name
    return found


def refuse_leaks(output: Path | Sequence[Path], secrets: Mapping[str, str]) -> None:
    """`output` is a wheel, or assets."""
    wanted = findable(secrets)
    if not wanted:
        return
    if not isinstance(output, Path):
        for asset in output:
            with _OPENERS.get(asset.suffix, open)(asset, "rb") as file:
                if value := first_found(file, wanted):
                    raise BuildFailed(f"{asset.name} holds the value of {wanted[value]}", _HINT)
        return
    with zipfile.ZipFile(output) as wheel:
        for member in wheel.namelist():
            with wheel.open(member) as file:
                if value := first_found(file, wanted):
                    raise BuildFailed(f"{member} in the wheel holds the value of {wanted[value]}", _HINT)
