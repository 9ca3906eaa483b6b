"""`shelf build --source TREE`: the pinned source with the patches that `--save` would write.

Building the folder itself would ignore each `when`, apply the saved patches again, and take a version from its commits.
"""

import tempfile
from pathlib import Path

from shelf.config.recipe import Patch, Recipe
from shelf.patching.harvest import Harvested, harvest, own_commits
from shelf.patching.stage import staging
from shelf.patching.target import patches_of
from shelf.patching.tree import EditTree
from shelf.support.files import write_whole
from shelf.support.hashing import file_digest
from shelf_index.errors import Refused, UsageError
from shelf_index.notify import Notify


class Trial:
    def __init__(self, tree: EditTree, notify: Notify) -> None:
        self._tree = tree
        self._target = tree.target()
        repository = tree.repository
        if tree.state.stopped_on:
            raise Refused(f"{tree.shown} has stopped at a patch", f"Mend it, and then: {tree.going_on}")
        if conflicts := repository.conflicts():
            raise Refused(f"{', '.join(conflicts)} in {tree.shown} conflicts", "Mend it, and `git add` it")
        tree.warn_of_ignored_files(notify)
        head = repository.make_commit(repository.working_tree(), "HEAD", "Not committed")
        with staging(repository) as stage, tempfile.TemporaryDirectory(dir=repository.own) as scratch:
            series = harvest(tree, self._target, own_commits(tree, head), stage, Path(scratch))
            self._series = [(each.number, self._kept(each)) for each in series]

    def applied_to(self, recipe: Recipe) -> Recipe:
        """The recipe may have another arch's layers than the tree, and so some patches more or fewer."""
        if recipe.name != self._target.recipe.name:
            raise UsageError(f"{self._tree.shown} is the tree of {self._target.recipe.name}", "Build that recipe")
        theirs, ours = patches_of(recipe), self._target.patches
        patches = [patch for number, patch in self._series if number is None or ours[number] in theirs]
        patches += [patch for patch in theirs if patch not in ours]
        source = self._target.pinned_at(self._tree.state.pin).source
        return recipe.model_copy(update={"source": source.model_copy(update={"patches": patches, "extra_patches": []})})

    def _kept(self, each: Harvested) -> Patch:
        """By its content, since a build reads it long after, while the user goes on editing."""
        if not each.is_written:
            return each.patch
        scratch = Path(each.patch.file or "")
        file = self._tree.repository.own / "trials" / file_digest(scratch)[:16] / scratch.name
        write_whole(file, each.text)
        return each.patch.model_copy(update={"file": str(file)})
