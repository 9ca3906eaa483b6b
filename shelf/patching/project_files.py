"""Decides which files of the project hold a series of patches and a pin, and changes all of them or none.

A patch stays in the list that names it. New ones go to the table that sets the pin or `patches`, whichever is higher,
since that is the source that they were made for. A `patches` below that table also serves other sources, so it is
overridden and not changed.
"""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from shelf.config.catalog import load_recipe, recipe_folders
from shelf.config.places import Place, Places
from shelf.config.recipe import Patch
from shelf.config.settings import shipped_recipes
from shelf.config.toml_edits import EditedToml
from shelf.config.toml_lists import Item
from shelf.patching.harvest import Harvested
from shelf.patching.target import Target
from shelf.sources.patches import patch_name
from shelf.support.files import write_whole
from shelf_index.errors import Refused, UsageError

_MAIN, _EXTRA = "patches", "extra_patches"


@dataclass(eq=False)
class _List:
    place: Place
    key: str
    numbers: range  # of the recipe's patches that it names now
    new: list[Harvested] = field(default_factory=list)
    overrides: bool = False  # its place does not have the list yet

    @property
    def is_changed(self) -> bool:
        is_rearranged = [each.number for each in self.new] != list(self.numbers)
        return is_rearranged or any(each.is_written for each in self.new)

    def __str__(self) -> str:
        return f"`{self.key}` under [{self.place.table}] in {self.place.file}"


class ProjectFiles:
    def __init__(self, target: Target, series: Sequence[Harvested], pin: Mapping[str, str]) -> None:
        self._target = target
        self._places = places = target.places
        self._pin = pin
        self._pin_place = places.writable(places.of_pin)
        self._home = places.writable(max(places.of_pin, places.of_patches, key=lambda place: place.rank))
        self._documents: dict[Path, EditedToml] = {}
        self._frozen: set[Path] = set()
        self.changes: dict[Path, bytes | None] = {}  # None deletes
        self.patches: dict[Harvested, Patch] = {}  # as they will be named

        self._lists = self._read_lists()
        self._distribute(series)
        for key, value in pin.items():
            self._document(self._pin_place).set([*self._pin_place.keys, key], value)
        for each in self._lists:
            self._change(each)
        for path, document in self._documents.items():
            if not path.exists() or document.content != path.read_bytes():
                self.changes[path] = document.content

    @property
    def order(self) -> list[Harvested]:
        """That in which a build will apply them."""
        return [patch for each in self._lists for patch in each.new]

    def write(self) -> dict[Path, bytes | None]:
        """Gives the changes that undo it."""
        undo = {path: path.read_bytes() if path.exists() else None for path in self.changes}
        try:
            write_files(self.changes)
        except BaseException:
            with suppress(OSError):
                write_files(undo)
            raise
        return undo

    def _read_lists(self) -> list[_List]:
        places, lists = self._places, []
        found: list[Patch] = []
        holders = sorted({*places.applying, self._home}, key=lambda place: place.rank)
        for place, key in [(places.of_patches, _MAIN), *((place, _EXTRA) for place in holders)]:
            patches = places.patches_of(place, key)
            lists.append(_List(place, key, range(len(found), len(found) + len(patches))))
            found += patches
        if found != self._target.patches:
            raise UsageError("the options that are on share out the patches between them", "Turn on one at a time")
        return lists

    def _distribute(self, series: Sequence[Harvested]) -> None:
        main, *extras = self._lists
        homes_extra = next(each for each in extras if each.place is self._home)
        follows_extra = False
        for at, patch in enumerate(series):
            if patch.number is not None:
                holder = next(each for each in self._lists if patch.number in each.numbers)
                follows_extra = follows_extra or (holder is not main and holder.place.rank <= self._home.rank)
            elif any(later.commit and later.number in main.numbers for later in series[at:]):
                holder = main
            elif follows_extra or main.place is not self._home:
                holder = homes_extra
            else:
                holder = main
            holder.new.append(patch)
        if main.is_changed and main.place is not self._home:
            main.place, main.overrides = self._home, True

    def _change(self, listing: _List) -> None:
        if not listing.is_changed:
            self.patches |= {each: each.patch for each in listing.new}
            return
        if listing.place.is_shipped:
            raise Refused(
                f"a patch has changed that only the shipped recipe can change: see {listing}",
                f"Make the change a commit of its own, or copy {self._target.recipe.folder} into recipes/",
            )
        if self._pin:
            self._spare_other_pins(listing)
        old = [self._target.patches[number] for number in listing.numbers]
        items = []
        for each in listing.new:
            self.patches[each] = patch = self._placed(each, listing)
            at = None if each.number is None or listing.overrides else listing.numbers.index(each.number)
            is_as_written = at is not None and old[at] == patch and not self._is_implied(listing)
            items.append(Item(at, None if is_as_written else _as_value(patch, listing.place)))
        new = [self.patches[each] for each in listing.new]
        if not listing.overrides:
            self._delete_unused(old, new, listing)
        if not (self._is_implied(listing) and self._would_be_implied(old) == new):
            self._document(listing.place).rewrite_list([*listing.place.keys, listing.key], items, _as_table)

    def _is_implied(self, listing: _List) -> bool:
        """Whether it is the files beside the recipe, and is written nowhere."""
        return listing.key == _MAIN and listing.place is self._places.top and not listing.place.sets_patches

    def _would_be_implied(self, old: Sequence[Patch]) -> list[Patch]:
        files = {Path(patch.file or "") for patch in old} | set(self.changes)
        return [Patch(file=str(path)) for path in sorted(files) if self.changes.get(path, b"") is not None]

    def _spare_other_pins(self, listing: _List) -> None:
        """A table that pins another version keeps the patches that it has had."""
        for other in self._places.all:
            is_above = other.rank > listing.place.rank
            if not self._pins_another_version(other, listing.place):
                continue
            if listing.key == _MAIN and is_above and other.sets_patches:
                continue
            if listing.key == _EXTRA or not is_above or (listing.place.condition and not listing.overrides):
                raise Refused(
                    f"{listing} would change, and [{other.table}] uses it for another version",
                    f"Move those patches to `patches` under [{self._pin_place.table}], and to that table",
                )
            place = self._places.writable(other)
            old = [self._target.patches[number] for number in listing.numbers]
            self._document(place).set([*place.keys, _MAIN], [_as_value(patch, place) for patch in old])
            self._frozen.update(Path(patch.file) for patch in old if patch.file)

    def _pins_another_version(self, other: Place, beside: Place) -> bool:
        pinning = self._pin_place
        if not other.sets_pin or other is pinning or other.excludes(beside):
            return False
        is_overridden = other.rank < pinning.rank and pinning.condition in ((), beside.condition, other.condition)
        return not is_overridden

    def _placed(self, each: Harvested, listing: _List) -> Patch:
        """The patch with the file that it has in the project."""
        if not each.patch.file:
            return each.patch
        had = None if each.number is None else self._target.patches[each.number].file
        path = Path(had or each.patch.file)
        is_shipped = self._places.top.is_shipped and path.is_relative_to(shipped_recipes())
        if not each.is_written and not is_shipped:
            return each.patch
        if not had or is_shipped or listing.overrides or (self._pin and self._is_shared(path, listing)):
            path = self._free_path(listing, path.name if had else f"{self._next_number():04}-{path.name}")
        self.changes[path] = each.text
        return each.patch.model_copy(update={"file": str(path)})

    def _next_number(self) -> int:
        names = [patch_name(patch) for patch in self._target.patches] + [path.name for path in self.changes]
        return 1 + max((int(found[0]) for name in names if (found := re.match(r"\d{1,4}(?=-)", name))), default=0)

    def _free_path(self, listing: _List, name: str) -> Path:
        """Only the recipe's top level has its files beside it, where a recipe with no list would take them all."""
        place, folder = listing.place, listing.place.file.parent
        if place.prefix:
            folder = folder / "patches" / self._target.recipe.name
        if place.condition:
            folder /= place.condition[1]
        path = folder / name
        for number in count(2):
            if not (os.path.lexists(path) or path in self.changes):
                break
            path = (folder / name).with_stem(f"{Path(name).stem}-{number}")
        return path

    def _delete_unused(self, old: Sequence[Patch], new: Sequence[Patch], listing: _List) -> None:
        for file in {patch.file for patch in old} - {patch.file for patch in new}:
            if file and self._is_in_project(Path(file)) and not self._is_shared(Path(file), listing):
                self.changes[Path(file)] = None

    def _is_in_project(self, path: Path) -> bool:
        if self._places.top.is_shipped and path.is_relative_to(shipped_recipes()):
            return False
        return path.is_relative_to(self._target.settings.root) or path.is_relative_to(self._target.recipe.folder)

    def _is_shared(self, path: Path, listing: _List) -> bool:
        """Whether another list names the file, in this recipe or in another."""
        if path in self._frozen:
            return True
        for places in (self._places, *self._other_recipes):
            for place in places.all:
                for key in (_MAIN, _EXTRA):
                    is_this = place is listing.place and key == listing.key
                    if not is_this and any(patch.file == str(path) for patch in places.patches_of(place, key)):
                        return True
        return False

    @cached_property
    def _other_recipes(self) -> list[Places]:
        settings, found = self._target.settings, []
        for name, folder in recipe_folders(settings).items():
            if folder != self._target.recipe.folder:
                with suppress(UsageError):  # its own commands report it
                    found.append(Places(settings, load_recipe(name, settings), None, None))
        return found

    def _document(self, place: Place) -> EditedToml:
        if place.file not in self._documents:
            self._documents[place.file] = EditedToml(place.file)
        return self._documents[place.file]


def write_files(changes: Mapping[Path, bytes | None]) -> None:
    """A link stays a link, and a file keeps its mode. Nothing is deleted until the rest is written."""
    for path, content in changes.items():
        if content is not None:
            mode = path.stat().st_mode if path.exists() else None
            write_whole(path.resolve(), content)
            if mode:
                path.chmod(mode)
    for path, content in changes.items():
        if content is None:
            path.unlink(missing_ok=True)


def _as_value(patch: Patch, place: Place) -> Any:
    value = patch.model_dump(exclude_defaults=True)
    if patch.file:
        value["file"] = os.path.relpath(patch.file, place.file.parent)
    return value["file"] if list(value) == ["file"] else value


def _as_table(value: Any) -> Any:
    return {"file": value} if isinstance(value, str) else value
