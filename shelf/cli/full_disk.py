"""Says which disk is full. The error of a failed write names no file."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from shelf.config.settings import load_settings
from shelf.support.units import format_size
from shelf_index.errors import ShelfError


def explain(error: OSError) -> str:
    lines = [f"{error}. These are the folders that shelf writes to, the fullest first:"]
    rooms = {place: _room(folder) for place, folder in _places().items()}
    for place in sorted(rooms, key=rooms.__getitem__):
        lines.append(f"  {format_size(rooms[place])} free in {place}")
    lines.append("Free some space, as `shelf clean` does, or set the variable to a folder on another disk")
    return "\n".join(lines)


def _places() -> dict[str, Path]:
    folders = {}
    with suppress(ShelfError):  # not every command needs settings that can be read
        cache = load_settings().cache
        folders["the cache, SHELF_CACHE_DIR"] = cache.root
        folders["build trees, SHELF_WORK_DIR"] = cache.work
        folders["the compiler cache, SHELF_COMPILER_CACHE_DIR"] = cache.compiler
    folders["temporary files, TMPDIR"] = Path(os.environ.get("TMPDIR") or "/tmp").absolute()
    folders["the current folder"] = Path.cwd()
    return {f"{folder} ({role})": folder for role, folder in folders.items()}


def _room(folder: Path) -> int:
    """On first use there may have been no room even for the folder."""
    for place in (folder, *folder.parents):
        with suppress(OSError):
            return shutil.disk_usage(place).free
    return 0
