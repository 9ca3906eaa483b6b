"""Makes a commit of what a user has edited in a failed build's tree."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from shelf.config.recipe import Patch
from shelf.patching.repository import Repository
from shelf.patching.saving import require_at_rest, require_committed
from shelf.patching.stage import staging
from shelf.patching.tree import EditTree
from shelf.support.hashing import digest_of
from shelf_index.errors import Refused
from shelf_index.notify import Notify


def take_edits(
    tree: EditTree, top: Path, earlier: Path, left_ns: int, patches: Sequence[Patch], message: str, notify: Notify
) -> None:
    """`top` had the tree's source and `patches` in it, and its build had last ended at `left_ns`.
    `earlier` has the edits from before that.

    The edits are merged, since the tree also has the patches that a `when` kept from that build.
    """
    repository = tree.repository
    require_at_rest(tree)
    require_committed(tree)
    with staging(repository) as stage:
        before = repository.commit(tree.state.base).tree
        for patch in patches:
            before = stage.apply(patch, before)[1]
        stage.move_to(before)
        known = repository.paths("ls-tree", "-r", "--name-only", before)
        for name in known:
            edited = top / name if _is_edited(top / name, left_ns) else earlier / name
            if _is_edited(edited, 0) and not (stage.files / name).is_symlink():
                shutil.copy(edited, stage.files / name)
        after = stage.snapshot()
    if new := sorted({*_new_files(top, known, left_ns), *_new_files(earlier, known, 0)}):
        notify(f"Not taken, since a build may have made them: {', '.join(new[:5])}{', ...' if new[5:] else ''}")
    if after == before:
        raise Refused(f"no file of the source was edited in {top}", f"A new file is added in {tree.shown}, with git")
    notify(f"Taking the edits of {', '.join(repository.changed_paths(before, after))}")
    built = repository.make_commit(before, "", "As it was built")
    if not _pick(repository, after, built, f"refs/shelf/taken/{digest_of(str(top))}", message):
        raise Refused(
            f"those edits conflict with the commits in {tree.shown}: {', '.join(repository.conflicts())}",
            f"Mend that there, run `git cherry-pick --continue`, and then `{tree.command('edit', '--save')}`",
        )


def _pick(repository: Repository, files: str, built: str, taken: str, message: str) -> bool:
    """If they conflict with what was last `taken` from the same tree, only what has changed since counts."""
    earlier, commit = repository.resolve(taken), repository.make_commit(files, built, message, repository.user())
    repository.git("update-ref", taken, commit)
    if repository.cherry_pick(commit):
        return True
    if not earlier:
        return False
    repository.git("cherry-pick", "--abort")
    return repository.cherry_pick(repository.make_commit(files, earlier, message, repository.user()))


def _is_edited(path: Path, left_ns: int) -> bool:
    """setuptools writes an sdist's own .egg-info again whenever it runs."""
    is_generated = any(part.endswith(".egg-info") for part in path.parts[-2:])
    return path.is_file() and not path.is_symlink() and not is_generated and path.stat().st_ctime_ns > left_ns


def _new_files(top: Path, known: Sequence[str], left_ns: int) -> list[str]:
    """Only those in the source's own folders, where a person would put them."""
    names, new = set(known), []
    for folder in sorted({Path(name).parent for name in known}):
        for path in sorted((top / folder).glob("*")):
            if str(path.relative_to(top)) not in names and _is_edited(path, left_ns):
                new.append(str(path.relative_to(top)))
    return new
