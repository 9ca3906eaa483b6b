"""Opens a shell in a kept tree."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from shelf.config.settings import Settings
from shelf.support.edits import is_edited, leave, lines_that_keep_edits
from shelf.support.locks import using
from shelf.toolchains.base import Mount
from shelf.toolchains.entrances import COMPILE, Entrance, KeptTree, all_kept_trees, kept_trees
from shelf.toolchains.environment import Environment
from shelf.toolchains.environments import Environments
from shelf.toolchains.wrappers import stop_surveying, write_script
from shelf_index.errors import UsageError, did_you_mean
from shelf_index.notify import Notify

AGAIN = "again"  # the program on the shell's PATH
_PROGRAMS = "shell"


@dataclass(frozen=True)
class Shell:
    tree: Path
    kept: KeptTree
    phase: str
    environment: Environment | None  # None for this machine's own

    @property
    def entrance(self) -> Entrance:
        return self.kept.entrances[self.phase]

    def where(self, path: Path) -> str:
        """A path in the tree, as the shell sees it."""
        if self.environment is None:
            return str(self.tree / path)
        return self.environment.builder.where(Mount("work", self.tree), path)

    def run(self, argv: Sequence[str]) -> int:
        leave(self.tree)  # a build that was killed could not
        stop_surveying(self.tree)
        *first, last = map(shlex.join, self.entrance.again)
        if self.phase == COMPILE and self.kept.source:
            first = [*lines_that_keep_edits(self.where(Path()), self.where(self.kept.source.top)), *first]
        write_script(self.tree / _PROGRAMS / self.phase / AGAIN, "\n".join(["#!/bin/sh -e", *first, f'{last} "$@"\n']))
        programs, inside = self.where(Path(_PROGRAMS, self.phase)), self.entrance.inside
        with using(self.tree):
            if self.environment is None or inside is None:
                return self._run_here(argv, programs)
            usual = ["bash", "--norc"] if "bash" in self.environment.facts.programs else ["sh"]
            command = inside.command.adding(prepend={"PATH": [programs]})
            return self.environment.builder.attach(replace(command, argv=[*command.argv, *(argv or usual)]))

    def _run_here(self, argv: Sequence[str], programs: str) -> int:
        folder = self.tree / self.kept.source.top if self.kept.source else self.tree
        env = {**os.environ, "PATH": os.pathsep.join([programs, *os.get_exec_path()])}
        try:
            return subprocess.run(argv or [env.get("SHELL", "sh")], cwd=folder, env=env, check=False).returncode
        except FileNotFoundError as error:
            raise UsageError(f"cannot start {error.filename}: {error.strerror}") from None


def find_tree(settings: Settings, cell: str) -> tuple[Path, KeptTree]:
    trees = kept_trees(settings.cache)
    if cell not in trees:
        hint = "A failed patch, compile, repair, load or test leaves one, on the machine where it failed"
        raise UsageError(f"no tree of {cell} is kept here", did_you_mean(cell, trees) or hint)
    return trees[cell]


def find_edited_tree(settings: Settings, cell: str) -> tuple[Path, KeptTree]:
    """A build that fails again makes a new tree. Of those with its inputs, this is the last that somebody edited."""
    newest = find_tree(settings, cell)
    for tree, kept in reversed(all_kept_trees(settings.cache)):
        if cell in kept.cells and kept.key == newest[1].key and kept.source and is_edited(tree):
            return tree, kept
    return newest


def find_shell(settings: Settings, cell: str, phase: str | None, notify: Notify) -> Shell:
    """Without `phase`, for the one that failed."""
    tree, kept = find_tree(settings, cell)
    if (edited := find_edited_tree(settings, cell)[0]) != tree:
        notify(
            f"This is the tree of a later build. Your edits are in {edited}, from where `shelf edit --from` takes them"
        )
    phase = phase.strip().lower().replace("-", " ") if phase else kept.phase
    if phase not in kept.entrances:
        hint = f"Choose from: {', '.join(kept.entrances)}" if kept.entrances else "Build it again"
        raise UsageError(f"the tree of {cell} cannot be entered in the phase {phase}", hint)
    inside = kept.entrances[phase].inside
    if inside is None:
        return Shell(tree, kept, phase, None)
    environment = Environments(settings, notify, inside.image).open(inside.toolchain, inside.arch, inside.python)
    return Shell(tree, kept, phase, environment.for_compiling() if inside.is_compiling else environment)
