"""Reads an edit tree's commits back as patches. One keeps its bytes if it still gives exactly its commit."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from shelf.config.recipe import Patch
from shelf.patching.patch_files import diff_of, file_stem, introduce, introduction
from shelf.patching.repository import BASE_TAG, Commit, Repository
from shelf.patching.series import files_with_markers
from shelf.patching.stage import Stage
from shelf.patching.target import Target
from shelf.patching.tree import EditTree, Fate
from shelf.support.files import MAX_READ
from shelf_index.errors import Refused

MAX_COMMITS = 1000

_GITLINK = "160000"


@dataclass(frozen=True, eq=False)
class Harvested:
    """A patch as it is to be saved."""

    number: int | None  # among the recipe's patches. A new one has none
    patch: Patch  # if its text is new, its file is a scratch one
    commit: Commit | None
    is_written: bool = False

    @property
    def text(self) -> bytes:
        return Path(self.patch.file or "").read_bytes()


def own_commits(tree: EditTree, head: str) -> list[Commit]:
    repository, base = tree.repository, tree.state.base
    if not repository.is_ancestor(base, head):
        raise Refused(
            f"the commits in {tree.shown} do not start from the pinned source",
            f"Rebase them onto the tag `{BASE_TAG}`. It is `shelf bump` that moves the pin",
        )
    commits = repository.commits(f"--max-count={MAX_COMMITS + 1}", f"{base}..{head}")
    for commit in commits:
        if len(commit.parents) != 1:
            hint = f"`git rebase {BASE_TAG}` puts the commits in a line"
            raise Refused(f"{commit} is a merge, which no patch can hold", hint)
    if len(commits) > MAX_COMMITS:
        raise Refused(f"{tree.shown} is over the limit of {MAX_COMMITS:,} commits", "Squash some, or pin a fork")
    if marked := files_with_markers(repository, base, head):
        raise Refused(f"{', '.join(marked)} in {tree.shown} has conflict markers", "Mend it, and amend its commit")
    return commits


def harvest(tree: EditTree, target: Target, commits: Sequence[Commit], stage: Stage, scratch: Path) -> list[Harvested]:
    """In the order of the commits. Those that change nothing are passed over."""
    repository, entries = tree.repository, tree.state.entries
    made = {number: repository.commit(entry.commit) for number, entry in enumerate(entries) if entry.commit}
    numbers = _recognize(repository, commits, made)
    series = []
    before = repository.commit(tree.state.base).tree
    for commit in commits:
        if commit.tree == before:
            continue
        number = numbers.get(commit.id)
        old = None if number is None else target.patches[number]
        is_reworded = number is not None and not _says_the_same(commit, made[number])
        if old and not (old.file and is_reworded) and stage.apply(old, before)[1] == commit.tree:
            series.append(Harvested(number, old, commit))
        else:
            words = introduction(old) if old and old.file and not is_reworded else introduce(commit)
            patch = _write(repository, commit, words, old, scratch)
            _require_same_result(repository, stage.apply(patch, before)[1], commit)
            series.append(Harvested(number, patch, commit, is_written=True))
        before = commit.tree

    for number, entry in enumerate(entries):
        if not entry.commit and entry.fate not in (Fate.taken, Fate.given_up):
            earlier = [at + 1 for at, each in enumerate(series) if each.number is not None and each.number < number]
            series.insert(max(earlier, default=0), Harvested(number, target.patches[number], None))
    return series


def differs(repository: Repository, one: str, other: str) -> bool:
    """A source's .gitattributes can make `git apply` change line ends, in a build too."""
    return one != other and repository.run("diff-tree", "-p", "--ignore-cr-at-eol", one, other).stdout != b""


def _says_the_same(one: Commit, other: Commit) -> bool:
    return one.message.split() == other.message.split() and one.author.email == other.author.email


def _recognize(repository: Repository, commits: Sequence[Commit], made: dict[int, Commit]) -> dict[str, int]:
    """Which patch each commit is, after any amending and rebasing. The surest signs are tried first."""

    def share_a_file(one: Commit, other: Commit) -> bool:
        ours, theirs = (repository.changed_paths(each.parents[0], each.id) for each in (one, other))
        return not set(ours).isdisjoint(theirs)

    signs: list[Callable[[Commit, Commit], bool]] = [
        lambda one, other: one.id == other.id,
        lambda one, other: one.author == other.author and one.subject == other.subject,
        lambda one, other: one.subject == other.subject,
        lambda one, other: one.author == other.author and share_a_file(one, other),
    ]
    numbers: dict[str, int] = {}
    left = dict(made)
    for is_same in signs:
        for commit in commits:
            if commit.id in numbers:
                continue
            number = next((number for number, known in left.items() if is_same(commit, known)), None)
            if number is not None:
                numbers[commit.id] = number
                del left[number]
    return numbers


def _write(repository: Repository, commit: Commit, words: bytes, old: Patch | None, scratch: Path) -> Patch:
    for line in repository.git("diff-tree", "-r", commit.parents[0], commit.id).splitlines():
        modes, _, name = line.partition("\t")
        if modes.split()[1] == _GITLINK:
            raise Refused(
                f"{commit} adds {name} as a submodule, which no patch can hold",
                "Pin it under [[source.extra]], or commit its files without their .git",
            )
    text = words + diff_of(repository, commit)
    if len(text) > MAX_READ:
        raise Refused(f"{commit} is over the limit of {MAX_READ >> 20} MiB for a patch", "Look for build outputs in it")
    name = Path(old.file).name if old and old.file else f"{file_stem(commit.subject)}.patch"
    file = Path(tempfile.mkdtemp(dir=scratch), name)
    file.write_bytes(text)
    if old is None:
        return Patch(file=str(file))
    return Patch(file=str(file), when=old.when, optional=old.optional)


def _require_same_result(repository: Repository, result: str, commit: Commit) -> None:
    if differs(repository, result, commit.tree):
        paths = ", ".join(repository.changed_paths(result, commit.tree))
        raise Refused(f"as a patch, {commit} would not give the same {paths}", "Split that change off, and look at it")
