"""Where each layer of a recipe is written, for the commands that change its pin and its patches."""

from dataclasses import dataclass
from pathlib import Path

from shelf.config.catalog import RECIPE_FILE, overrides_of, patches_beside
from shelf.config.layers import layer_data
from shelf.config.recipe import SOURCE_KINDS, Layer, Patch, Recipe, RecipeFile, Variants
from shelf.config.settings import SETTINGS_FILE, Settings, shipped_recipes
from shelf.config.toml_file import read_model
from shelf.gpu import vendor_of

Condition = tuple[str, str] | tuple[()]  # as in ("vendor", "rocm")

_KINDS = ("vendor", "arch", "toolchain", "option")
_PIN_KEYS = (*SOURCE_KINDS, "rev", "sha256")


@dataclass(frozen=True, eq=False)
class Place:
    file: Path
    origin: int  # 0 for the recipe's own file, then its tables in shelf.toml
    prefix: tuple[str, ...]
    condition: Condition
    layer: Layer
    is_shipped: bool = False

    @property
    def keys(self) -> tuple[str, ...]:
        return (*self.prefix, *self.condition, "source")

    @property
    def table(self) -> str:
        return ".".join(f'"{key}"' if "." in key else key for key in self.keys)

    @property
    def rank(self) -> tuple[str, int, int]:
        """The layer with the higher rank wins."""
        if not self.condition:
            return "", self.origin, -1
        kind, name = self.condition
        return name if kind == "option" else "", self.origin, _KINDS.index(kind)

    @property
    def sets_pin(self) -> bool:
        return any(getattr(self.layer.source, key) for key in _PIN_KEYS)

    @property
    def sets_patches(self) -> bool:
        return self.layer.source.patches is not None

    def listed(self, key: str) -> list[Patch]:
        """Its `patches` or `extra_patches`, with absolute paths."""
        source = layer_data(self.layer, self.file.parent).get("source", {})
        return [Patch(**patch) for patch in source.get(key) or ()]

    def excludes(self, other: "Place") -> bool:
        """Whether no build can have both."""
        if not (self.condition and other.condition) or self.condition[0] == "option":
            return False
        return self.condition[0] == other.condition[0] and self.condition != other.condition


class Places:
    def __init__(self, settings: Settings, recipe: Recipe, toolchain: str | None, arch: str | None) -> None:
        self._settings_file = settings.root / SETTINGS_FILE
        self._recipe = recipe
        self._chosen = {"vendor": arch and vendor_of(arch).runtime, "arch": arch, "toolchain": toolchain}
        own_file = recipe.folder / RECIPE_FILE
        own = read_model(own_file, RecipeFile)
        is_shipped = recipe.folder.parent == shipped_recipes() != settings.root / "recipes"
        overrides = overrides_of(recipe.name, settings)
        self._prefix = ("recipe", next(iter(overrides), recipe.name))
        self._origins: list[tuple[Variants, Path]] = [(own, recipe.folder)]
        self.all = _places_in(own, own_file, 0, (), is_shipped)
        for origin, (key, override) in enumerate(overrides.items(), 1):
            self._origins.append((override, settings.root))
            self.all += _places_in(override, self._settings_file, origin, ("recipe", key), is_shipped=False)
        self.top = self.all[0]
        self.applying = sorted(filter(self._applies, self.all), key=lambda place: place.rank)
        self.of_pin = [place for place in self.applying if place.sets_pin][-1]
        self.of_patches = [self.top, *(place for place in self.applying if place.sets_patches)][-1]
        self._added: dict[Condition, Place] = {}

    def patches_of(self, place: Place, key: str) -> list[Patch]:
        """With those that lie beside a recipe which lists none."""
        if place is self.top and key == "patches" and not place.sets_patches:
            return [Patch(file=str(path)) for path in patches_beside(self._recipe.folder, self._origins)]
        return place.listed(key)

    def writable(self, place: Place) -> Place:
        """For a layer of a shipped recipe: the table of shelf.toml that overrides it and no other."""
        if not place.is_shipped:
            return place
        condition = place.condition or self._apart_from_other_sources()
        for known in self.all:
            if known.prefix == self._prefix and known.condition == condition:
                return known
        return self._added.setdefault(condition, Place(self._settings_file, 1, self._prefix, condition, Layer()))

    def _apart_from_other_sources(self) -> Condition:
        """The top of [recipe.NAME] would also override another vendor's source, which the recipe sets below it."""
        for place in self.all:
            has_own_source = place.is_shipped and (place.sets_pin or place.sets_patches)
            if has_own_source and place.condition and (name := self._chosen.get(place.condition[0])):
                return place.condition[0], name
        return ()

    def _applies(self, place: Place) -> bool:
        if not place.condition:
            return True
        kind, name = place.condition
        return name in self._recipe.options if kind == "option" else name == self._chosen[kind]


def _places_in(variants: Variants, file: Path, origin: int, prefix: tuple[str, ...], is_shipped: bool) -> list[Place]:
    places = [Place(file, origin, prefix, (), variants, is_shipped)]
    for kind in _KINDS:
        for name, layer in getattr(variants, kind).items():
            places.append(Place(file, origin, prefix, (kind, name), layer, is_shipped))
    return places
