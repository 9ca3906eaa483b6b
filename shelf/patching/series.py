"""Makes one commit of each patch, on the pinned source or on a newer one, and stops at one that needs a person."""

import time
from collections.abc import Collection, Mapping
from pathlib import Path

from shelf.config.recipe import Patch
from shelf.patching.patch_files import describe
from shelf.patching.repository import BASE_TAG, Repository
from shelf.patching.stage import Stage, staging
from shelf.patching.target import Target
from shelf.patching.tree import EditTree, Entry, Fate, State
from shelf.sources.cache import SourceCache
from shelf.sources.diffs import read_diff
from shelf.sources.patches import patch_name
from shelf.support.secrets import scrub
from shelf_index.errors import Refused


def lay_out(
    tree: EditTree, target: Target, sources: SourceCache, pin: Mapping[str, str], without: Collection[int] = ()
) -> None:
    """The tree has no unsaved work. With a `pin`, the patches are carried to that source."""
    repository, stamp = tree.repository, target.stamp
    entries = [Entry(name=scrub(patch_name(patch))) for patch in target.patches]
    for number in without:
        entries[number].fate = Fate.left_out
    with tree.created(), staging(repository) as stage:
        if pin:
            _commit_on_old_source(repository, stage, target, sources, entries)
        base = stage.import_source(target.pinned_at(dict(pin)), sources, with_history=True)
        state = State(
            recipe=target.recipe.name,
            typed=target.typed,
            view=target.view,
            stamp=stamp,
            base=base,
            entries=entries,
            pin=dict(pin),
        )
        repository.check_out(base)
        repository.git("update-ref", f"refs/tags/{BASE_TAG}", base)
        _commit_the_rest(repository, stage, target, state)
        if not (pin or state.stopped_on):
            state.saved = repository.resolve("HEAD")
        tree.remember(state)


def go_on(tree: EditTree, target: Target, drop: bool) -> None:
    """Takes what the user has made of the patch at which it stopped, and goes on with the others."""
    repository, state = tree.repository, tree.state
    if not state.stopped_on:
        return
    _require_mended(tree)
    number = next(number for number, entry in enumerate(state.entries) if entry.fate is Fate.conflict)
    entry, head = state.entries[number], repository.commit("HEAD")
    files = repository.git("write-tree")
    _require_meant(tree, entry, drop, is_untouched=files == head.tree and head.id == state.stopped_on)
    if files != head.tree:
        author, message = describe(target.patches[number], _date_of(state.entries, number))
        repository.git("reset", "--quiet", repository.make_commit(files, head.id, message, author))
    else:
        repository.git("reset", "--quiet")
    if made := repository.commits(f"{state.stopped_on}..HEAD"):
        entry.fate = Fate.applied
        entry.commit = made[0 if made[0].parents == [state.stopped_on] else -1].id
    else:
        entry.fate = Fate.given_up
    state.stopped_on, mended = "", repository.resolve("HEAD")
    try:
        with staging(repository) as stage:
            _commit_the_rest(repository, stage, target, state)
    except BaseException:
        repository.run("reset", "--quiet", "--merge", mended)  # so that --continue can be run again
        raise
    tree.remember(state)


def _require_meant(tree: EditTree, entry: Entry, drop: bool, is_untouched: bool) -> None:
    """`git cherry-pick --abort` leaves the tree as `--skip` does, and only one of them gives the patch up."""
    if is_untouched and not drop:
        raise Refused(
            f"nothing of {entry.name} is left in {tree.shown}",
            f"To go on without it: {tree.dropping}. To start again: {tree.command('edit', '--reset')}",
        )
    if drop and not is_untouched:
        raise Refused(f"{tree.shown} has changes for {entry.name}", f"Undo them, or keep them with `{tree.going_on}`")


def _require_mended(tree: EditTree) -> None:
    repository, again = tree.repository, f"then `{tree.going_on}`"
    if conflicts := repository.conflicts():
        raise Refused(f"{', '.join(conflicts)} in {tree.shown} still conflicts", f"Mend it, `git add` it, and {again}")
    if (operation := repository.operation()) not in ("", "cherry-pick"):
        raise Refused(f"a git {operation} is not finished in {tree.shown}", f"Finish or abort it, and {again}")
    uncommitted = repository.uncommitted()
    added = [line[3:] for line in uncommitted if line[0] == "A" and line.rstrip('"').endswith(".rej")]
    if rejects := [*added, *repository.paths("ls-files", "--others", "--", "*.rej")]:  # ignored ones too
        hint = f"Make those changes by hand, delete the file, `git add` the others, and {again}"
        raise Refused(f"{', '.join(rejects)} in {tree.shown} holds hunks that did not apply", hint)
    if unstaged := [line[3:] for line in uncommitted if line[1] != " "]:
        raise Refused(f"{', '.join(unstaged)} in {tree.shown} is not added", f"`git add` it or undo it, and {again}")
    if marked := files_with_markers(repository, tree.state.stopped_on, repository.git("write-tree")):
        raise Refused(f"{', '.join(marked)} still has conflict markers", f"Mend it, `git add` it, and {again}")


def files_with_markers(repository: Repository, old: str, new: str) -> list[str]:
    return repository.paths("diff-tree", "-r", "--name-only", "--diff-filter=M", "-G^<<<<<<< ", old, new)


def _commit_on_old_source(
    repository: Repository, stage: Stage, target: Target, sources: SourceCache, entries: list[Entry]
) -> None:
    head = stage.import_source(target.recipe, sources, with_history=False)
    files = repository.commit(head).tree
    for number, (entry, patch) in enumerate(zip(entries, target.patches, strict=True)):
        _, patched = stage.apply(patch, files)
        if patched != files:
            author, message = describe(patch, _date_of(entries, number))
            head = entry.before = repository.make_commit(patched, head, message, author)
            files = patched
    repository.git("update-ref", "refs/shelf/before", head)


def _commit_the_rest(repository: Repository, stage: Stage, target: Target, state: State) -> None:
    follows_a_condition = False
    for number, (entry, patch) in enumerate(zip(state.entries, target.patches, strict=True)):
        if entry.fate is Fate.waiting:
            head = repository.resolve("HEAD")
            # Of two patches that exclude each other, the second cannot match.
            may_miss = patch.optional or bool(patch.when and (follows_a_condition or state.pin))
            entry.fate = _commit(repository, stage, entry, patch, may_miss, _date_of(state.entries, number))
            # It may be there only through a patch that some builds go without.
            if entry.fate is Fate.in_source and state.pin and not follows_a_condition:
                entry.fate = Fate.taken
            if entry.fate is Fate.conflict:
                state.stopped_on = head
                return
            if entry.fate is Fate.applied:
                entry.commit = repository.resolve("HEAD")
        follows_a_condition = follows_a_condition or bool(entry.commit and patch.when)


def _commit(repository: Repository, stage: Stage, entry: Entry, patch: Patch, may_miss: bool, date: int) -> Fate:
    """A diff that had a commit is merged: applied again, it could land twice. A replacement is made afresh."""
    if patch.file and entry.before:
        return _merge(repository, entry.before, patch.optional)
    head = repository.commit("HEAD")
    outcome, files = stage.apply(patch, head.tree)
    if files != head.tree:
        author, message = describe(patch, date)
        repository.check_out(repository.make_commit(files, head.id, message, author))
        return Fate.applied
    if outcome != "does not match":
        return Fate.in_source
    if entry.before and not patch.optional:
        return _merge(repository, entry.before, is_optional=False)
    if may_miss:
        return Fate.no_match
    if patch.file:
        repository.run("apply", "--reject", "--ignore-whitespace", stdin=read_diff(Path(patch.file)).text)
    return Fate.conflict


def _merge(repository: Repository, commit: str, is_optional: bool) -> Fate:
    head = repository.commit("HEAD")
    if not repository.cherry_pick(commit):
        if not is_optional:
            return Fate.conflict
        repository.git("cherry-pick", "--abort")
        return Fate.no_match
    if repository.commit("HEAD").tree == head.tree:
        repository.check_out(head.id)
        return Fate.taken
    return Fate.applied


def _date_of(entries: list[Entry], number: int) -> int:
    """Each has its own, since the author's date is what tells a commit again after it was amended."""
    return int(time.time()) - len(entries) + number
