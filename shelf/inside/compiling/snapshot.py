"""Holds on to the files that recorded units may read. Some builds delete their sources or build folder as they end.

Each file gets a hard link, which costs no space. A file that cannot be held only leaves its units to the real build.
"""

import marshal
import os
import time

from shelf.inside.compiling.files import could_be_header, is_searched
from shelf.inside.compiling.identity import hold

SNAPSHOT = "snapshot"  # in the units' folder
_CLOCK_STEP = 2 * 10**9  # in nanoseconds. A folder can change again within this, and keep its time


def take_snapshot(tree: str, units: str) -> None:
    """Adds what is new since the last unit. Only folders that have changed are listed."""
    os.makedirs(f"{units}/{SNAPSHOT}", exist_ok=True)
    with open(f"{units}/{SNAPSHOT}/lock", "a") as lock:
        hold(lock.fileno())
        memo = f"{units}/{SNAPSHOT}/folders"
        times: dict[str, int | None] = {"": None}
        if os.path.exists(memo):
            with open(memo, "rb") as file:
                times = marshal.loads(file.read())
        _link_changed_folders(tree, f"{units}/{SNAPSHOT}/tree", times)
        with open(f"{memo}.{os.getpid()}", "wb") as partial:
            partial.write(marshal.dumps(times))
        os.replace(partial.name, memo)


def restore_snapshot(tree: str, units: str) -> None:
    """Puts back what the build has deleted."""
    pending = [""] if os.path.isdir(f"{units}/{SNAPSHOT}/tree") else []
    while pending:
        folder = pending.pop()
        for name in _link_folder(f"{units}/{SNAPSHOT}/tree{folder}", f"{tree}{folder}", replaces=False):
            pending.append(f"{folder}/{name}")


def _link_changed_folders(tree: str, snapshot: str, times: dict[str, int | None]) -> None:
    pending = list(times)
    while pending:
        folder = pending.pop()
        try:
            changed = os.stat(f"{tree}{folder}").st_ctime_ns
        except OSError:
            continue
        if changed == times[folder]:
            continue
        times[folder] = changed if time.time_ns() - changed > _CLOCK_STEP else None
        for name in _link_folder(f"{tree}{folder}", f"{snapshot}{folder}", replaces=True):
            if f"{folder}/{name}" not in times:
                times[f"{folder}/{name}"] = None
                pending.append(f"{folder}/{name}")


def _link_folder(source: str, target: str, replaces: bool) -> list[str]:
    """Links its files. Gives the names of its folders."""
    try:
        entries = list(os.scandir(source))
        os.makedirs(target, exist_ok=True)
        present = {entry.name: entry.inode() for entry in os.scandir(target)}
    except OSError:  # the build goes on meanwhile
        return []
    folders = []
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            folders.append(entry.name)
            continue
        is_there = present.get(entry.name) == entry.inode() if replaces else entry.name in present
        if not is_there and could_be_header(entry.name):
            _link(entry.path, f"{target}/{entry.name}")
    return list(filter(is_searched, folders))


def _link(source: str, target: str) -> None:
    try:
        if os.path.lexists(target):
            os.unlink(target)
        os.link(source, target, follow_symlinks=False)
    except OSError:
        return
