"""Tells whether somebody has worked in a build tree since shelf left it. Such a tree is theirs to remove."""

import os
from pathlib import Path

_LEFT = "left-by-shelf"


def leave(tree: Path) -> None:
    if not (tree / _LEFT).exists():
        (tree / _LEFT).touch()


def left_at(tree: Path) -> int:
    """In nanoseconds."""
    return (tree / _LEFT).stat().st_mtime_ns


def is_edited(tree: Path) -> bool:
    try:
        left = left_at(tree)
        for folder, folders, files in os.walk(tree / "source"):
            # Just looking, with `git status`, writes there.
            folders[:] = [name for name in folders if name != ".git"]
            for name in (".", *files):
                if Path(folder, name).lstat().st_ctime_ns > left:
                    return True
    except (FileNotFoundError, NotADirectoryError):
        return False
    return False
