"""Writes an edit tree's commits, and a bump's pin, into the project."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from shelf.config.settings import load_settings
from shelf.patching.harvest import Harvested, differs, harvest, own_commits
from shelf.patching.project_files import ProjectFiles, write_files
from shelf.patching.repository import BASE_TAG, BRANCH, Commit
from shelf.patching.stage import Stage, staging
from shelf.patching.target import Target
from shelf.patching.tree import EditTree, Entry, Fate
from shelf.sources.patches import patch_name
from shelf.support.secrets import scrub
from shelf_index.errors import Refused, ShelfError
from shelf_index.notify import Notify


@dataclass(frozen=True)
class PatchChange:
    name: str
    change: str  # kept, rewritten, added or dropped
    why: str = ""


@dataclass(frozen=True)
class Saved:
    patches: list[PatchChange] = field(default_factory=list)
    written: list[Path] = field(default_factory=list)
    deleted: list[Path] = field(default_factory=list)


def save(tree: EditTree, message: str | None, notify: Notify) -> Saved:
    """With a `message`, what is not committed becomes one more commit."""
    target, repository, state = tree.target(), tree.repository, tree.state
    require_at_rest(tree)
    if message and repository.uncommitted():
        last = repository.make_commit(repository.working_tree(), "HEAD", message, repository.user())
        repository.git("reset", "--quiet", last)
    require_committed(tree)
    tree.warn_of_ignored_files(notify)
    head = repository.commit("HEAD")
    commits = own_commits(tree, head.id)
    _refuse_fixups(commits)

    with staging(repository) as stage, tempfile.TemporaryDirectory(dir=repository.own) as scratch:
        series = harvest(tree, target, commits, stage, Path(scratch))
        files = ProjectFiles(target, series, state.pin)
        if files.order != series:
            _require_same_in_any_order(tree, files.order, stage, head)
        _warn_of_conditions(tree, files.order, stage, notify)
        for commit in commits:
            if all(each.commit != commit for each in series):
                notify(f"{commit} changes nothing, and is passed over")
        after = _write(files, target, state.pin)

    entries = []
    for each in files.order:
        entry = Entry(name=scrub(patch_name(files.patches[each])), fate=Fate.applied)
        if each.commit:
            entry.commit = each.commit.id
        elif each.number is not None:
            entry.fate = state.entries[each.number].fate
        entries.append(entry)
    tree.remember(state.model_copy(update={"stamp": after.stamp, "entries": entries, "saved": head.id, "pin": {}}))
    return _report(files, state.entries, entries)


def save_pin(target: Target, pin: Mapping[str, str]) -> Saved:
    """For a recipe with no patches."""
    files = ProjectFiles(target, [], pin)
    _write(files, target, pin)
    return _report(files, [], [])


def require_at_rest(tree: EditTree) -> None:
    repository = tree.repository
    if tree.state.stopped_on:
        raise Refused(f"{tree.shown} has stopped at a patch", f"Mend it, and then: {tree.going_on}")
    if operation := repository.operation():
        raise Refused(
            f"a git {operation} is not finished in {tree.shown}",
            f"End it with `git {operation} --continue` or `git {operation} --abort`",
        )
    if repository.run("symbolic-ref", "--quiet", "HEAD").returncode:
        raise Refused(
            f"{tree.shown} is on no branch, so saving could drop patches that you only stepped back from",
            f"Go back with `git switch {BRANCH}`, or take this commit as the last with `git switch -C {BRANCH}`",
        )


def require_committed(tree: EditTree) -> None:
    if changes := [line[3:] for line in tree.repository.uncommitted()]:
        more = f" and {len(changes) - 5} more" if len(changes) > 5 else ""
        raise Refused(
            f"{tree.shown} has changes that are not committed: {', '.join(changes[:5])}{more}",
            f"Commit or undo them, or make them a new patch: {tree.command('edit', '--save', '-m', 'What it mends')}",
        )


def _refuse_fixups(commits: Sequence[Commit]) -> None:
    for commit in commits:
        if commit.subject.startswith(("fixup! ", "squash! ", "amend! ")):
            hint = f"Run `git rebase -i --autosquash {BASE_TAG}`"
            raise Refused(f"{commit} is meant to be a part of another commit", hint)


def _require_same_in_any_order(tree: EditTree, order: Sequence[Harvested], stage: Stage, head: Commit) -> None:
    """Each list is applied whole before the next, whatever the order of the commits."""
    files = tree.repository.commit(tree.state.base).tree
    applied = [each for each in order if each.commit]
    for each in applied:
        files = stage.apply(each.patch, files)[1]
    if differs(tree.repository, files, head.tree):
        names = "\n".join(f"  {each.commit}" for each in applied)
        raise Refused(
            f"the recipe's lists apply the patches in this order, which gives another result:\n{names}\n",
            f"Put the commits in that order with `git rebase -i {BASE_TAG}`",
        )


def _warn_of_conditions(tree: EditTree, order: Sequence[Harvested], stage: Stage, notify: Notify) -> None:
    """Whether any of the user's builds goes without a conditional patch is known only in their toolchains."""
    applied = [each for each in order if each.commit]
    if not (any(each.patch.when for each in applied) and any(each.is_written for each in applied)):
        return
    files = tree.repository.commit(tree.state.base).tree
    for each in applied:
        if each.patch.when:
            continue
        outcome, files = stage.apply(each.patch, files)
        if outcome == "does not match" and each.is_written:
            notify(
                f"warning: {each.commit} applies only after a patch that has a `when`, so a build without that one "
                f"fails. Move it before that one with `git rebase -i {BASE_TAG}` and save again, or give it that `when`"
            )
            return


def _write(files: ProjectFiles, target: Target, pin: Mapping[str, str]) -> Target:
    """Gives the recipe as it then is, which must be what was meant."""
    patches = [files.patches[each] for each in files.order]
    undo = files.write()
    try:
        after = replace(target, settings=replace(target.settings, file=load_settings().file))
        has_pin = all(getattr(after.recipe.source, key) == value for key, value in pin.items())
        if after.patches != patches or not has_pin:
            raise Refused(
                f"the layers of {target.recipe.name} would override what was saved, so nothing is",
                "See `shelf recipes show`, and keep its pin and its patches in one table",
            )
    except ShelfError:
        write_files(undo)
        raise
    return after


def _report(files: ProjectFiles, old: Sequence[Entry], new: Sequence[Entry]) -> Saved:
    saved = Saved()
    for each, entry in zip(files.order, new, strict=True):
        if each.number is None:
            change = PatchChange(entry.name, "added")
        elif each.is_written:
            was = old[each.number].name
            change = PatchChange(entry.name, "rewritten", "" if was == entry.name else f"in place of {was}")
        else:
            change = PatchChange(entry.name, "kept", "" if each.commit else entry.fate)
        saved.patches.append(change)
    kept = {each.number for each in files.order}
    for number, entry in enumerate(old):
        if number not in kept:
            saved.patches.append(
                PatchChange(entry.name, "dropped", "its commit is gone" if entry.commit else entry.fate)
            )
    for path, content in files.changes.items():
        (saved.deleted if content is None else saved.written).append(path)
    return saved
