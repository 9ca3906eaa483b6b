"""The steps of `shelf edit` and `shelf bump` that a user starts."""

from collections.abc import Mapping, Sequence

from shelf.patching.saving import Saved, save, save_pin
from shelf.patching.series import lay_out
from shelf.patching.target import Target
from shelf.patching.tree import EditTree
from shelf.sources.cache import SourceCache
from shelf.sources.patches import patch_name
from shelf_index.errors import UsageError, did_you_mean
from shelf_index.notify import Notify


def open_tree(tree: EditTree, target: Target, sources: SourceCache, without: Sequence[str], notify: Notify) -> None:
    """Makes it anew. Whatever was not saved stays on a branch."""
    numbers = [_number_of(target, typed) for typed in without]
    _put_work_aside(tree, notify)
    lay_out(tree, target, sources, {}, numbers)


def bump(tree: EditTree, target: Target, pin: Mapping[str, str], notify: Notify) -> Saved | None:
    """None if it has stopped at a conflict. A tree that was made only for this, and did not stop, is removed."""
    sources = SourceCache(target.settings.cache)
    if not target.patches:
        moved = target.pinned_at(dict(pin))
        sources.fetch(moved, sources.pin(moved))
        return save_pin(target, pin)
    had_folder, had_tree = tree.folder.exists(), tree.exists
    _put_work_aside(tree, notify)
    lay_out(tree, target, sources, pin)
    if tree.state.stopped_on:
        return None
    try:
        return save(tree, None, notify)
    finally:
        if not had_tree:
            tree.remove(keeping_folder=had_folder)


def untried_tables(target: Target) -> list[str]:
    """Those with patches that only other builds of the same pin get, and that must apply."""
    places, tables = target.places, []
    for place in places.all:
        if place in places.applying or place.sets_pin or place.excludes(places.of_pin):
            continue
        if not all(patch.optional for patch in (*place.listed("patches"), *place.listed("extra_patches"))):
            tables.append(place.table)
    return tables


def _put_work_aside(tree: EditTree, notify: Notify) -> None:
    for branch in tree.put_work_aside() if tree.exists else ():
        notify(f"What was not saved is on the branch {branch} in {tree.shown}")


def _number_of(target: Target, typed: str) -> int:
    """A patch is named by its file, or by its number in the table that `shelf edit` prints."""
    names = [patch_name(patch) for patch in target.patches]
    for number, name in enumerate(names):
        if typed.lower().rpartition("/")[2] in (str(number + 1), name.lower(), name.lower().rpartition(".")[0]):
            return number
    raise UsageError(f"{target.recipe.name} has no patch {typed!r}", did_you_mean(typed, names))
