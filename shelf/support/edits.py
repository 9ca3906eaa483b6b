"""Tells whether somebody has worked in a build tree since shelf left it. Such a tree is theirs to remove."""

import os
import shlex
from pathlib import Path

_LEFT = "left-by-shelf"
EDITS = "edits"  # in a tree: the files that somebody had edited before its build ran again
RAN_AGAIN = "ran-again"  # touched as that run ends


def leave(tree: Path) -> None:
    if not (tree / _LEFT).exists():
        (tree / _LEFT).touch()


def left_at(tree: Path) -> int:
    """In nanoseconds."""
    return (tree / _LEFT).stat().st_mtime_ns


def last_built_at(tree: Path) -> int:
    """Only a person has changed its source since."""
    return (tree / RAN_AGAIN).stat().st_mtime_ns if (tree / RAN_AGAIN).exists() else left_at(tree)


def lines_that_keep_edits(tree: str, top: str) -> list[str]:
    """For a script that runs the build again, which may rewrite files of the source. The paths are as it sees them."""
    left, mark, edits = (shlex.quote(f"{tree}/{name}") for name in (_LEFT, RAN_AGAIN, EDITS))
    copy = f'find . -name .git -prune -o -type f -cnewer "$since" -exec cp --parents -t {edits} {{}} +'
    return [
        f"since={left}; [ ! -e {mark} ] || since={mark}",
        f"mkdir -p {edits}; (cd {shlex.quote(top)} && {copy})",
        f"trap {shlex.quote(f'touch {mark}')} EXIT; trap 'exit 130' INT",
    ]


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
