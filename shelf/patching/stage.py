"""A scratch copy of a tree, where patches are applied as a build applies them. The user's files are never used."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shelf.config.recipe import Patch, Recipe
from shelf.patching.repository import Repository
from shelf.sources.cache import SourceCache
from shelf.sources.patches import Outcome, apply_patch
from shelf.support.secrets import redact
from shelf_index.notify import silent


class Stage:
    def __init__(self, repository: Repository, scratch: Path) -> None:
        self._repository = repository
        self._scratch = scratch
        self.files = scratch / "files"
        self._staged = Repository(repository.folder, self.files, scratch / "index")
        self._tree = ""  # the one that the files are

    def import_source(self, recipe: Recipe, sources: SourceCache, with_history: bool) -> str:
        """Gives a commit with all that a build sees before the patches. Submodules are plain folders in it."""
        pinned = sources.pin(recipe)
        shutil.rmtree(self.files, ignore_errors=True)
        (self._scratch / "index").unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            top = sources.lay_out(recipe, pinned, Path(folder, "source"))
            sources.lay_out_extra(recipe, top)
            top.rename(self.files)
        parent = ""
        if recipe.source.git and with_history:
            self._take_history(recipe.source.git)
            parent = pinned.digest
        _remove_repositories(self.files)
        title = " ".join(filter(None, [pinned.location, pinned.rev]))
        return self._repository.make_commit(self.snapshot(), parent, f"The source as a build sees it: {title}")

    def apply(self, patch: Patch, tree: str) -> tuple[Outcome, str]:
        """Gives the tree that results too."""
        self.move_to(tree)
        outcome = apply_patch(patch.model_copy(update={"optional": True}), self.files, silent)
        return outcome, self.snapshot() if outcome == "applied" else tree

    def move_to(self, tree: str) -> None:
        if tree != self._tree:
            self.files.mkdir(exist_ok=True)
            self._staged.git("read-tree", "--reset", "-u", tree)
            self._tree = tree

    def snapshot(self) -> str:
        self._staged.git("add", "--all", "--force")
        self._tree = self._staged.git("write-tree")
        return self._tree

    def _take_history(self, remote: str) -> None:
        """For `git log`, `git blame`, and `git cherry-pick` of upstream's commits."""
        theirs, ours = self.files / ".git", self._repository.git_dir
        settings = {"url": redact(remote), "fetch": "+refs/heads/*:refs/remotes/origin/*"}
        for file in sorted(theirs.glob("objects/*/*")):
            target = ours / file.relative_to(theirs)
            if file.parent.name != "info" and not target.exists():
                target.parent.mkdir(exist_ok=True)
                file.rename(target)
            if file.suffix == ".promisor":
                settings |= {"promisor": "true", "partialCloneFilter": "blob:none"}
        if (theirs / "shallow").exists():
            with (ours / "shallow").open("ab") as shallow:
                shallow.write((theirs / "shallow").read_bytes())
        for key, value in settings.items():
            self._repository.git("config", "--replace-all", f"remote.origin.{key}", value)


@contextmanager
def staging(repository: Repository) -> Iterator[Stage]:
    with tempfile.TemporaryDirectory(dir=repository.own, prefix="stage-") as scratch:
        yield Stage(repository, Path(scratch))


def _remove_repositories(top: Path) -> None:
    for folder, folders, _ in os.walk(top):
        path = Path(folder, ".git")
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
        folders[:] = [name for name in folders if name != ".git"]
