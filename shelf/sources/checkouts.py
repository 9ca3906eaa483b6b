"""What git knows of a source folder: builds take their version and their list of files from it.

The folder may be a clone, a worktree, a submodule, or lie deep in one of those. Its copy gets a repository of its own,
which holds what is described here and nothing else.
"""

import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from shelf.sources.git import keep_only, run_git, tags_up_to
from shelf.sources.ignoring import repository_around
from shelf_index.errors import Refused


@dataclass(frozen=True)
class Checkout:
    top: Path
    below: Path  # the source folder, from `top`. The other paths start there too
    commit: str
    branch: str
    tags: dict[str, str]
    tracked: frozenset[Path]
    ignored: frozenset[Path]  # files, and whole folders
    changed: frozenset[Path]  # since the commit

    def visible(self, left_out: Collection[Path]) -> list[object]:
        """All that a build can learn from the copy's repository."""
        changed = sorted(self.changed.difference(left_out))
        return [self.below, self.commit, self.branch, self.tags, changed, sorted(self.tracked.difference(left_out))]


def checkout_of(folder: Path) -> Checkout | None:
    """None unless git tracks a file in the folder, and has a commit."""
    folder = folder.resolve()
    top = repository_around(folder)
    if top is None:
        return None
    below = folder.relative_to(top)
    found = run_git(top, "rev-parse", "--verify", "--quiet", "HEAD")
    if found.stderr and top == folder:
        raise Refused(f"git cannot read {top}: {found.stderr.strip()}", "A build may take its version from there")
    commit = found.stdout.strip()
    tracked = _paths(top, below, "ls-files") if commit else frozenset()
    if not tracked:
        return None
    return Checkout(
        top=top,
        below=below,
        commit=commit,
        branch=run_git(top, "symbolic-ref", "--quiet", "HEAD").stdout.strip(),
        tags=tags_up_to(top, commit),
        tracked=tracked,
        ignored=_paths(top, below, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory"),
        changed=_paths(top, below, "diff", "--name-only", "--no-renames", "HEAD"),
    )


def copy_repository(checkout: Checkout, top: Path, left_out: Collection[Path]) -> None:
    """The folder has been copied to its place below `top`. It is as clean or as dirty there as where it came from."""
    _git(top, "init", "--quiet", "--template=")
    for objects in _object_folders(checkout.top):
        shutil.copytree(objects, top / ".git/objects", dirs_exist_ok=True, ignore=shutil.ignore_patterns("info"))
    shallow = _git_path(checkout.top, "shallow")
    if shallow.exists():
        shutil.copyfile(shallow, top / ".git/shallow")
    keep_only(top, checkout.tags)
    if checkout.branch:
        _git(top, "symbolic-ref", "HEAD", checkout.branch)
        _git(top, "update-ref", "HEAD", checkout.commit)
    else:
        _git(top, "update-ref", "--no-deref", "HEAD", checkout.commit)
    _git(top, "read-tree", "HEAD")

    changed = {checkout.below / path for path in checkout.changed.difference(left_out)}
    still_tracked = {checkout.below / path for path in checkout.tracked}
    _update_index(top, ["--add", "--remove"], changed & still_tracked)
    # What differs only in the copy: the rest of the repository, and links that have become files.
    run_git(top, "update-index", "-q", "--refresh")
    _update_index(top, ["--skip-worktree"], _paths(top, Path(), "diff-files", "--name-only") - changed)


def _update_index(top: Path, options: list[str], paths: Collection[Path]) -> None:
    _git(top, "update-index", *options, "-z", "--stdin", stdin="".join(f"{path}\0" for path in paths))


def _object_folders(top: Path) -> list[Path]:
    folders = [_git_path(top, "objects")]
    for line in _git(top, "-c", "core.quotePath=false", "count-objects", "--verbose").splitlines():
        if line.startswith("alternate: "):
            folders.append(Path(line.removeprefix("alternate: ")))
    return folders


def _git_path(top: Path, name: str) -> Path:
    return top / _git(top, "rev-parse", "--git-path", name).removesuffix("\n")


def _paths(top: Path, below: Path, *command: str) -> frozenset[Path]:
    options = "--literal-pathspecs", "--no-optional-locks"
    listing = _git(top, *options, *command, "-z", "--", os.fspath(below))
    return frozenset(Path(name).relative_to(below) for name in listing.split("\0") if name)


def _git(top: Path, *arguments: str, stdin: str = "") -> str:
    done = run_git(top, *arguments, stdin=stdin)
    if done.returncode:
        raise Refused(f"git failed in {top}: {done.stderr.strip()}", "Check that repository with `git status`")
    return done.stdout
