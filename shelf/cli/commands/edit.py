"""`shelf edit`."""

import shlex
from dataclasses import asdict
from typing import Annotated

import typer

from shelf.building.compile.trees import kept_source
from shelf.cli import output, patch_report
from shelf.cli.cell_argument import cell_id
from shelf.cli.options import Json
from shelf.cli.patch_options import Arch, Continue, Drop, Into, Options, Recipe, Toolchain, asked_view, recipe_argument
from shelf.config.choices import project_toolchain
from shelf.config.settings import load_settings
from shelf.patching import editing, saving, series
from shelf.patching.from_shell import take_edits
from shelf.patching.target import Target, View, choose_target, default_view
from shelf.patching.tree import EditTree, find_tree
from shelf.sources.cache import SourceCache
from shelf_index.errors import Refused, UsageError


def run(
    recipe: Recipe,
    into: Into = None,
    save: Annotated[bool, typer.Option("--save", help="Write the commits back as the recipe's patches.")] = False,
    message: Annotated[
        str | None,
        typer.Option("--message", "-m", metavar="TEXT", help="With --save: make a patch of what is not committed."),
    ] = None,
    cell: Annotated[
        str | None, typer.Option("--from", metavar="CELL", help="Commit what you edited in its `shelf shell`.")
    ] = None,
    go_on: Continue = False,
    drop: Drop = False,
    reset: Annotated[
        bool, typer.Option("--reset", help="Start again from the recipe. Unsaved work is kept on a branch.")
    ] = False,
    without: Annotated[
        list[str] | None, typer.Option(metavar="PATCH", help="Make no commit of this one, by its file or number.")
    ] = None,
    toolchain: Toolchain = None,
    arch: Arch = None,
    options: Options = None,
    offline: Annotated[bool, typer.Option("--offline", help="Take the source only from the cache.")] = False,
    as_json: Json = False,
) -> None:
    """Work there with git, try it with `shelf build --source DIR`, and then --save."""
    go_on = go_on or drop
    if reset and (save or go_on):
        raise UsageError("--reset starts again, and so goes with neither --save nor --continue", "Leave one out")
    if cell and (reset or go_on or without or toolchain or arch or options):
        raise UsageError("--from takes the recipe as that build had it", "Pass only --save, --message and --into")
    if message is not None and not ((save or cell) and message.strip()):
        raise UsageError("--message takes a text, and goes with --save or --from", "As in: --save -m 'Fix the build'")
    settings, typed, asked = load_settings(), recipe_argument(recipe), asked_view(toolchain, arch, options)
    tree = find_tree(Target(settings, typed, default_view(settings, typed, asked)), into)

    sources = SourceCache(settings.cache, offline)
    if cell:
        _take_edits(tree, typed, cell, message or "Mend the build", sources)
    elif save or go_on:
        _require_its_view(tree, asked)
    elif reset or not tree.unsaved_work():
        target = choose_target(settings, typed, tree.state.view if reset and tree.exists and asked == View() else asked)
        editing.open_tree(tree, target, sources, without or (), output.note)
    elif without or tree.state.stopped_on or not _has_view(tree, asked):
        tree.refuse_unsaved_work()
    if go_on:
        series.go_on(tree, tree.target(), drop)

    if save and not (go_on and tree.state.stopped_on):
        _save(tree, message, as_json)
    else:
        _show(tree, as_json)


def _take_edits(tree: EditTree, typed: str, cell: str, message: str, sources: SourceCache) -> None:
    kept = kept_source(tree.settings, cell_id(cell))
    target = Target(tree.settings, typed, View(toolchain=kept.toolchain, arch=kept.arch, options=tuple(kept.options)))
    if target.recipe.name != kept.recipe:
        raise UsageError(f"{cell} is a build of {kept.recipe}", f"Run `shelf edit {kept.recipe} --from {cell}`")
    has_work = bool(tree.unsaved_work())
    recipe = tree.target().pinned_at(tree.state.pin) if has_work else target.recipe
    if sources.pin(recipe).digest != kept.digest:
        raise Refused(
            f"that build had another source than {kept.recipe} has now",
            f"Your edits are still in {kept.top}. Make them again after `{tree.command('edit')}`",
        )
    if not has_work:
        editing.open_tree(tree, target, sources, (), output.note)
    take_edits(tree, kept.top, kept.earlier_edits, kept.left_ns, kept.patches, message, output.note)


def _has_view(tree: EditTree, asked: View) -> bool:
    view = tree.state.view
    same_options = not asked.options or set(asked.options) == set(view.options)
    return same_options and asked.toolchain in (None, view.toolchain) and asked.arch in (None, view.arch)


def _require_its_view(tree: EditTree, asked: View) -> None:
    if not _has_view(tree, asked):
        made_with = shlex.join(tree.state.view.flags) or "no toolchain, arch or option"
        raise UsageError(f"{tree.shown} was made with {made_with}", "Leave those out: it is saved as it was made")


def _save(tree: EditTree, message: str | None, as_json: bool) -> None:
    saved = saving.save(tree, message, output.note)
    if as_json:
        output.result_json({"recipe": tree.state.recipe, "tree": str(tree.folder), **asdict(saved)})
    else:
        patch_report.print_saved(saved)


def _show(tree: EditTree, as_json: bool) -> None:
    target = tree.target()
    if as_json:
        output.result_json(patch_report.describe_tree(tree))
    else:
        patch_report.print_patches(tree, target)
    if tree.state.stopped_on:
        raise patch_report.stop(tree)
    if not as_json:
        output.result(f"The source is in {tree.shown}")
    if work := tree.unsaved_work():
        output.note(f"It holds {work}, and stays as it is.")
    trying = ["shelf", "build", "--source", tree.shown]
    is_default = target.view == default_view(target.settings, target.typed, View())
    if not is_default or target.view.toolchain != project_toolchain(target.settings):
        trying += target.view.flags
    elif not (target.view.toolchain and target.settings.toolchain(target.view.toolchain).archs):
        trying += ["--arch", "ARCH"]
    output.note(f"Work there with git. Try it:  {shlex.join(trying)}\nKeep it:  {tree.command('edit', '--save')}")
