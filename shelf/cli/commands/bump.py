"""`shelf bump`."""

from dataclasses import asdict
from typing import Annotated

import typer

from shelf.cli import output, patch_report
from shelf.cli.options import Json
from shelf.cli.patch_options import Arch, Continue, Drop, Into, Options, Recipe, Toolchain, asked_view, recipe_argument
from shelf.config.settings import load_settings
from shelf.patching import editing, saving, series
from shelf.patching.pins import next_pin, pin_in_words
from shelf.patching.saving import Saved
from shelf.patching.target import Target, choose_target, default_view
from shelf.patching.tree import EditTree, find_tree
from shelf_index.errors import UsageError


def run(
    recipe: Recipe,
    version: Annotated[
        str | None,
        typer.Argument(
            metavar="[VERSION]", help="A version, tag, commit or archive's URL; by default what `outdated` names."
        ),
    ] = None,
    into: Into = None,
    go_on: Continue = False,
    drop: Drop = False,
    toolchain: Toolchain = None,
    arch: Arch = None,
    options: Options = None,
    as_json: Json = False,
) -> None:
    """On a conflict it changes no file of the project, and leaves the tree of `shelf edit` at the conflict."""
    settings, typed, asked = load_settings(), recipe_argument(recipe), asked_view(toolchain, arch, options)
    tree = find_tree(Target(settings, typed, default_view(settings, typed, asked)), into)
    saved: Saved | None = None
    if go_on or drop:
        if not (tree.exists and tree.state.pin):
            raise UsageError(f"no bump has stopped in {tree.shown}", f"Start one with `{tree.command('bump')}`")
        target, pin = tree.target(), tree.state.pin
        if version and next_pin(target.recipe, version, settings.cache) != pin:
            tree.refuse_unsaved_work()
        series.go_on(tree, target, drop)
        if not tree.state.stopped_on:
            saved = saving.save(tree, None, output.note)
    else:
        tree.refuse_unsaved_work()
        target = choose_target(settings, typed, asked)
        pin = next_pin(target.recipe, version, settings.cache)
        saved = editing.bump(tree, target, pin, output.note) if pin else Saved()
    _report(tree, target, pin, saved, as_json)


def _report(tree: EditTree, target: Target, pin: dict[str, str], saved: Saved | None, as_json: bool) -> None:
    name, old, new = target.recipe.name, pin_in_words(target.recipe.source), pin_in_words(target.pinned_at(pin).source)
    move = {"recipe": name, "from": old, "to": new}
    if saved is None:
        if as_json:
            output.result_json({**move, "status": "conflict", **patch_report.describe_tree(tree)})
        else:
            patch_report.print_patches(tree, target)
        raise patch_report.stop(tree)
    if as_json:
        output.result_json({**move, "status": "bumped" if pin else "current", **asdict(saved)})
    elif pin:
        output.result(f"Moved {name} from {old} to {new}")
        patch_report.print_saved(saved)
    else:
        output.result(f"{name} is at {old} already")
    if not pin:
        return
    for table in editing.untried_tables(target):
        output.note(f"warning: the patches under [{table}] were not tried. `shelf ship --dry-run` tries every arch's")
    if target.recipe.test.source:
        output.note("warning: [test.source] has a pin of its own, which has not moved")
