"""Which recipes' pins are behind upstream, and what would become of their patches there."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from shelf.config.catalog import recipe_folders
from shelf.config.choices import declaring_toolchains, toolchain_with_set
from shelf.config.settings import Settings, shipped_recipes
from shelf.patching.pins import with_digest
from shelf.patching.series import lay_out
from shelf.patching.target import Target, View, archs_for, default_view, toolchains_with
from shelf.patching.tree import EditTree, Entry
from shelf.sources.cache import SourceCache
from shelf.sources.upstream import Comparison, compare
from shelf.support.cache import Kind
from shelf.support.names import loose_name
from shelf_index.errors import ShelfError, UsageError
from shelf_index.notify import Notify

_AT_ONCE = 8


@dataclass(frozen=True)
class Pin:
    recipe: str
    comparison: Comparison
    target: Target | None = None
    bump: list[str] = field(default_factory=list)  # the arguments of `shelf bump` that mean it
    patches: list[Entry] = field(default_factory=list)
    untried: str = ""  # why its patches could not be tried


def compare_pins(settings: Settings, names: Sequence[str], toolchain: str | None) -> list[Pin]:
    wanted = {loose_name(name): name for name in names or _default_names(settings, toolchain)}
    pins = []
    targets: list[Target] = []
    for name in wanted.values():
        try:
            targets += _variants(settings, name, toolchain)
        except UsageError as error:
            if names:
                raise
            pins.append(Pin(name, Comparison("unknown", "", detail=error.message)))
    scratch = settings.cache.folder(Kind.SOURCES)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        comparisons = pool.map(lambda target: compare(target.recipe.source, scratch), targets)
        for target, comparison in zip(targets, comparisons, strict=True):
            is_default = target.view == default_view(settings, target.typed, View())
            typed = f"./{os.path.relpath(target.typed)}" if "/" in target.typed else target.typed
            bump = [typed] if is_default else [typed, *target.view.flags]
            pins.append(Pin(target.recipe.name, comparison, target, bump))
    return pins


def with_patches_tried(pin: Pin, notify: Notify) -> Pin:
    """As `shelf bump` would, in a scratch folder."""
    target = pin.target
    if not (target and target.patches and pin.comparison.edit):
        return pin
    notify(f"Trying the patches of {pin.recipe} on {pin.comparison.latest}")
    settings, sources = target.settings, SourceCache(target.settings.cache)
    settings.cache.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.cache.work, prefix="scratch-") as scratch:
        tree = EditTree(settings, Path(scratch, "tree").resolve(), target.typed)
        try:
            lay_out(tree, target, sources, with_digest(pin.comparison.edit, sources))
        except ShelfError as error:
            return replace(pin, untried=error.message)
        return replace(pin, patches=tree.state.entries)


def _default_names(settings: Settings, toolchain: str | None) -> list[str]:
    """The declared sets. If there are none, the project's own recipes, or else all."""
    toolchains = [toolchain_with_set(settings, toolchain)] if toolchain else declaring_toolchains(settings)
    declared = [name for each in toolchains for name in settings.declared_recipes(each)]
    folders = recipe_folders(settings)
    own = [name for name, folder in folders.items() if folder.parent != shipped_recipes()]
    return declared or own or list(folders)


def _variants(settings: Settings, typed: str, toolchain: str | None) -> Iterator[Target]:
    """One for each different pin that the project's toolchains give the recipe."""
    views = [default_view(settings, typed, View(toolchain=toolchain))]
    users = [] if toolchain else toolchains_with(settings, typed)
    for name in filter(None, [views[0].toolchain, *users]):
        archs = archs_for(settings, typed, name)
        views += [View(toolchain=name, arch=arch) for arch in archs] or [View(toolchain=name)]
    seen = []
    for view in views:
        target = Target(settings, typed, view)
        source = target.recipe.source
        origin = source.git, source.rev, source.sdist, source.url
        if origin not in seen:
            seen.append(origin)
            yield target
