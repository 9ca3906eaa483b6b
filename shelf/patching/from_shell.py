"""Makes a commit of what a user has edited in a failed build's tree."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from shelf.config.recipe import Patch
from shelf.patching.saving import require_at_rest, require_committed
from shelf.patching.stage import staging
from shelf.patching.tree import EditTree
from shelf_index.errors import Refused
from shelf_index.notify import Notify


def take_edits(tree: EditTree, top: Path, left_ns: int, patches: Sequence[Patch], message: str, notify: Notify) -> None:
    """`top` had the tree's source and `patches` in it, and its build had ended at `left_ns`.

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
            if _is_edited(top / name, left_ns) and not (stage.files / name).is_symlink():
                shutil.copy(top / name, stage.files / name)
        after = stage.snapshot()
    if new := _new_files(top, known, left_ns):
        notify(f"Not taken, since a build may have made them: {', '.join(new[:5])}{', ...' if new[5:] else ''}")
    if after == before:
        raise Refused(f"no file of the source was edited in {top}", f"A new file is added in {tree.shown}, with git")
    notify(f"Taking the edits of {', '.join(repository.changed_paths(before, after))}")
    built = repository.make_commit(before, "", "As it was built")
    commit = repository.make_commit(after, built, message, repository.user())
    if not repository.cherry_pick(commit):
        raise Refused(
            f"those edits conflict with the commits in {tree.shown}: {', '.join(repository.conflicts())}",
            f"Mend that there, run `git cherry-pick --continue`, and then `{tree.command('edit', '--save')}`",
        )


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
