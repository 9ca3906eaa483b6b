"""Keeps shelf's own changes to a source from making it dirty, since builds take their version from git.

HEAD, the tags and the ignore rules stay as they are: a commit would change the version, and some back ends leave
ignored files out of the wheel.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shelf.sources.git import run_git
from shelf.support.programs import last_line
from shelf_index.errors import Refused

logger = logging.getLogger(__name__)

_PATHS_IN_A_COMMAND = 200
_UNTRACKED = "??"


@dataclass(frozen=True)
class _Dirt:
    changed: set[str]
    has_untracked: bool


@contextmanager
def kept_clean(tree: Path, paths: Iterable[Path]) -> Iterator[None]:
    """git overlooks what the block does to `paths`, which lie in `tree`. What was dirty before stays dirty."""
    before = {repository: _dirt(repository) for repository in _repositories(tree.resolve(), paths)}
    yield
    for repository, theirs in before.items():
        now = _dirt(repository)
        ours = sorted(now.changed - theirs.changed)
        for start in range(0, len(ours), _PATHS_IN_A_COMMAND):
            _git(repository, "update-index", "--skip-worktree", "--", *ours[start : start + _PATHS_IN_A_COMMAND])
        if now.has_untracked and not theirs.has_untracked:
            _git(repository, "config", "--local", "status.showUntrackedFiles", "no")


def _repositories(tree: Path, paths: Iterable[Path]) -> list[Path]:
    """The source itself, and the submodules and further sources on the way to these paths."""
    folders: set[Path] = set()
    for path in paths:
        folders.update(folder for folder in path.resolve().parents if folder.is_relative_to(tree))
    return [folder for folder in sorted(folders) if _is_own_repository(folder, tree)]


def _is_own_repository(folder: Path, tree: Path) -> bool:
    """A copied `.git` can lead back to the user's repository, which must not be changed."""
    if not (folder / ".git").exists():
        return False
    found = run_git(folder, "rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir")
    places = [(folder / line).resolve() for line in found.stdout.splitlines()]
    if found.returncode or not all(place.is_relative_to(tree) for place in places):
        logger.debug("%s is no repository of the tree's own, so git is told nothing there", folder)
        return False
    return True


def _dirt(repository: Path) -> _Dirt:
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty")
    changed = set()
    has_untracked = False
    for entry in _git(repository, "status", *options).split("\0"):
        if entry.startswith(_UNTRACKED):
            has_untracked = True
        elif entry:
            changed.add(entry[len("XY ") :])
    return _Dirt(changed, has_untracked)


def _git(repository: Path, *arguments: str) -> str:
    done = run_git(repository, *arguments)
    if done.returncode:
        raise Refused(
            f"git {arguments[0]} failed in {repository}: {last_line(done.stderr)}",
            "Check that `git status` works in the source, and that no other git command is running there",
        )
    return done.stdout
