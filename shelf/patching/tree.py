"""An edit tree: a git repository with a recipe's source and patches, and what shelf remembers of it."""

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from itertools import count
from pathlib import Path

from pydantic import BaseModel, ValidationError

from shelf.config.settings import Settings
from shelf.patching.repository import BRANCH, Repository
from shelf.patching.target import Target, View
from shelf.support.files import write_whole
from shelf.support.names import loose_name
from shelf_index.errors import Refused, UsageError
from shelf_index.notify import Notify

_STATE = ".git/shelf/state.json"
_DEFAULT_PLACE = ".shelf/edit"


class Fate(StrEnum):
    waiting = "not tried"
    applied = "applies"
    in_source = "already in the source"
    no_match = "does not match"
    left_out = "left out by --without"
    taken = "taken upstream"
    conflict = "conflicts"
    given_up = "given up"


class Entry(BaseModel):
    """One of the recipe's patches. One that has no commit stays as it is, unless it was taken or given up."""

    name: str
    fate: Fate = Fate.waiting
    commit: str = ""
    before: str = ""  # in a bump, its commit on the old source


class State(BaseModel):
    recipe: str
    typed: str
    view: View
    stamp: str
    base: str
    entries: list[Entry]
    saved: str = ""  # the commit that the project's files stand for, if any
    pin: dict[str, str] = {}  # the keys of [source] that a bump is still to write
    stopped_on: str = ""  # the commit on which an entry conflicts


def is_edit_tree(folder: Path) -> bool:
    return (folder / _STATE).is_file()


def tree_around(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if is_edit_tree(each)), None)


class EditTree:
    def __init__(self, settings: Settings, folder: Path, typed: str = "") -> None:
        """`typed` is the recipe's name or folder, if the command has one."""
        self.settings = settings
        self.folder = folder
        self.repository = Repository(folder)
        self._typed = typed
        self._state: State | None = None

    @property
    def exists(self) -> bool:
        return is_edit_tree(self.folder)

    @property
    def state(self) -> State:
        if self._state is None:
            if not self.exists:
                raise UsageError(f"{self.shown} is no tree of `shelf edit`", f"Make it with `{self.command('edit')}`")
            try:
                self._state = State.model_validate_json((self.folder / _STATE).read_bytes())
            except ValidationError:
                raise Refused(f"{self.folder / _STATE} is damaged", "Make another tree with --into DIR") from None
        return self._state

    def remember(self, state: State) -> None:
        self.repository.git("update-ref", "refs/shelf/made", "HEAD")  # or `git gc` would take the entries' commits
        write_whole(self.folder / _STATE, state.model_dump_json(indent=2))
        self._state = state

    @property
    def shown(self) -> str:
        """Its path, as the user would type it."""
        return os.path.relpath(self.folder) if Path.cwd() in self.folder.parents else str(self.folder)

    def command(self, verb: str, *flags: str) -> str:
        argv = ["shelf", verb, self._typed or self.state.typed]
        if self.folder.parent != (self.settings.root / _DEFAULT_PLACE).resolve():
            argv += ["--into", str(self.folder)]
        return shlex.join([*argv, *flags])

    @property
    def going_on(self) -> str:
        return self.command("bump" if self.state.pin else "edit", "--continue")

    @property
    def dropping(self) -> str:
        return self.command("bump" if self.state.pin else "edit", "--drop")

    def target(self) -> Target:
        """The recipe that its commits were made from."""
        target = Target(self.settings, self._typed or self.state.typed, self.state.view)
        if target.stamp != self.state.stamp:
            raise Refused(
                f"the pin or the patches of {target.recipe.name} have changed since {self.shown} was made from them",
                f"`{self.command('edit', '--reset')}` starts again, and keeps your commits on a branch to pick from",
            )
        return target

    def unsaved_work(self) -> str:
        """What there is, in words."""
        if not self.exists:
            return ""
        if self.state.pin:
            return "a bump that is not finished"
        if self.state.stopped_on:
            return "a patch that is being mended"
        if operation := self.repository.operation():
            return f"a git {operation} that is not finished"
        if self.repository.uncommitted():
            return "changes that are not committed"
        if self.repository.resolve("HEAD") != self.state.saved:
            return "commits that are not saved"
        return ""

    def warn_of_ignored_files(self, notify: Notify) -> None:
        if names := self.repository.ignored_files():
            listed = ", ".join(names[:5]) + (", ..." if names[5:] else "")
            notify(f"git ignores {listed} in {self.shown}, so no patch has that. To add a file: git add --force FILE")

    def refuse_unsaved_work(self) -> None:
        if work := self.unsaved_work():
            ending = self.going_on if self.state.pin or self.state.stopped_on else self.command("edit", "--save")
            raise Refused(
                f"{self.shown} holds {work}",
                f"Finish with `{ending}`, or put it aside with `{self.command('edit', '--reset')}`",
            )

    def put_work_aside(self) -> list[str]:
        """Leaves a clean tree. Gives the branches that now hold whatever was not saved."""
        repository, tips = self.repository, []
        if self.unsaved_work():
            head = repository.commit("HEAD")
            tip, files = head.id, repository.working_tree()
            if files != head.tree:
                tip = repository.make_commit(files, head.id, "Changes that were not committed", repository.user())
            if operation := repository.operation():
                repository.git(operation, "--quit")
            repository.git("update-ref", "--no-deref", "HEAD", tip)
            repository.git("reset", "--quiet")
            tips.append(tip)
        tip = repository.resolve(f"refs/heads/{BRANCH}")
        if tip and not any(repository.is_ancestor(tip, kept) for kept in filter(None, [*tips, self.state.saved])):
            tips.append(tip)
        return [self._new_branch(tip) for tip in tips]

    def _new_branch(self, commit: str) -> str:
        name = next(f"unsaved-{n}" for n in count(1) if not self.repository.resolve(f"refs/heads/unsaved-{n}"))
        self.repository.git("branch", name, commit)
        return name

    @contextmanager
    def created(self) -> Iterator[None]:
        """If it is new and the block fails before it has a state, nothing is left."""
        if self.exists:
            yield
            return
        if self.folder.exists() and (not self.folder.is_dir() or any(self.folder.iterdir())):
            raise UsageError(f"{self.shown} is neither empty nor a tree of `shelf edit`", "Pass another --into DIR")
        had_folder = self.folder.exists()
        try:
            self.repository.create()
            if self.folder.parent == (self.settings.root / _DEFAULT_PLACE).resolve():
                (self.folder.parent / ".gitignore").write_text("*\n")
            yield
        finally:
            if not self.exists:
                self.remove(keeping_folder=had_folder)

    def remove(self, keeping_folder: bool = False) -> None:
        with suppress(FileNotFoundError):
            for path in self.folder.iterdir():
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()
            if not keeping_folder:
                self.folder.rmdir()


def find_tree(target: Target, into: Path | None) -> EditTree:
    """Without `into`: the recipe's tree that the command is run in, or else the one in the project."""
    settings, name = target.settings, target.recipe.name
    if tree_around(settings.root):
        raise UsageError("this is a tree of `shelf edit`, and no project lies above it", "Run this in your project")
    around = tree_around(Path.cwd())
    if into is None and around and EditTree(settings, around).state.recipe == name:
        into = around
    folder = (into or settings.root / _DEFAULT_PLACE / name).expanduser().resolve()
    tree = EditTree(settings, folder, target.typed)
    if tree.exists and loose_name(tree.state.recipe) != loose_name(name):
        raise UsageError(f"{tree.shown} is the tree of {tree.state.recipe}", "Choose another with --into")
    source = Path(target.recipe.source.path or "").resolve()
    if target.recipe.source.path and folder.is_relative_to(source) and ".shelf" not in folder.parts:
        raise UsageError(f"{tree.shown} would lie inside the source of {name}", "Choose another with --into")
    return tree
