"""Prints an edit tree, and what was saved from one."""

import os
import shlex
from typing import Any

from shelf.cli import output
from shelf.config.recipe import Patch
from shelf.patching.saving import Saved
from shelf.patching.target import Target
from shelf.patching.tree import EditTree, Fate
from shelf_index.errors import Refused


def describe_tree(tree: EditTree) -> dict[str, Any]:
    patches = [entry.model_dump(mode="json", exclude={"before"}) for entry in tree.state.entries]
    return {"recipe": tree.state.recipe, "tree": str(tree.folder), "patches": patches}


def print_patches(tree: EditTree, target: Target) -> None:
    rows = []
    for number, (entry, patch) in enumerate(zip(tree.state.entries, target.patches, strict=True), 1):
        rows.append([number, entry.commit[:8] or "-", entry.name, entry.fate, _terms(patch)])
    if rows:
        output.table(["", "commit", "patch", "state", ""], rows)


def _terms(patch: Patch) -> str:
    terms = [f"when {name}{specifier}" for name, specifier in patch.when.items()]
    return ", ".join([*terms, "optional"] if patch.optional else terms)


def stop(tree: EditTree) -> Refused:
    """Says where it has stopped, and how to go on."""
    name = next(entry.name for entry in tree.state.entries if entry.fate is Fate.conflict)
    git = f"git -C {shlex.quote(tree.shown)}"
    if conflicts := tree.repository.conflicts():
        cause = f"{name} conflicts with the new source, in {', '.join(conflicts)}"
        mend = f"Mend that in {tree.shown}"
        drop = f"To drop the patch, run `{git} cherry-pick --skip` and `{tree.dropping}`"
    else:
        cause = f"{name} does not apply"
        mend = f"Make its change by hand in {tree.shown}, and delete any .rej file, which has the hunks that failed"
        drop = f"To drop the patch, undo its changes there and run `{tree.dropping}`"
    return Refused(
        f"{cause}. No file of the project has changed.\n{mend}. Then:\n  {git} add --all\n  {tree.going_on}\n"
        f"{drop}. To start again: {tree.command('edit', '--reset')}"
    )


def print_saved(saved: Saved) -> None:
    if saved.patches:
        output.table(["patch", "change", ""], ([each.name, each.change, each.why] for each in saved.patches))
    for verb, paths in (("Wrote", saved.written), ("Deleted", saved.deleted)):
        for path in paths:
            output.result(f"{verb} {os.path.relpath(path)}")
    if not (saved.written or saved.deleted):
        output.result("No file has changed")
