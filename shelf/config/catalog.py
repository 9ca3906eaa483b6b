"""Finds recipes by name or folder, and loads them with every layer that applies."""

from collections.abc import Collection, Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

from shelf.config.layers import Data, combine_options, layer_data, stack
from shelf.config.recipe import Layer, Recipe, RecipeFile, Variants
from shelf.config.recipe_rules import check_recipe
from shelf.config.settings import SETTINGS_FILE, Settings, shipped_recipes
from shelf.config.toml_file import read_model
from shelf.gpu import vendor_of
from shelf.support.names import loose_name
from shelf_index.errors import UsageError, did_you_mean

RECIPE_FILE = "recipe.toml"
_PATCH_SUFFIXES = (".patch", ".diff")
# A recipe's own tables, or those of shelf.toml for it, with the folder that their paths start from.
Origin = tuple[Variants, Path]


def recipe_folders(settings: Settings) -> dict[str, Path]:
    """By name. A project's recipe hides a shipped one."""
    visible: dict[str, Path] = {}
    for place in (shipped_recipes(), settings.root / "recipes"):
        for file in sorted(place.glob(f"*/{RECIPE_FILE}")):
            visible[canonicalize_name(file.parent.name)] = file.parent
    return {folder.name: folder for _, folder in sorted(visible.items())}


def find_recipe(name: str, settings: Settings) -> Path | None:
    folders = recipe_folders(settings)
    known = _meant_by(name, folders, "recipe")
    if known is None:
        return None
    return folders[known]


def load_recipe(
    name_or_folder: str,
    settings: Settings,
    toolchain: str | None = None,
    arch: str | None = None,
    options: Iterable[str] = (),
    trial: Layer | None = None,
) -> Recipe:
    folder = _locate(name_or_folder, settings)
    file = read_model(folder / RECIPE_FILE, RecipeFile)
    origins: list[Origin] = [(file, folder)]
    for override in overrides_of(file.name, settings).values():
        origins.append((override, settings.root))

    data: Data = {}
    for variants, base in origins:
        for layer in _applying(variants, toolchain, arch):
            data = stack(data, layer_data(layer, base))

    offered, descriptions = _offered_options(origins)
    asked = data.get("options", []) + list(options)
    chosen = sorted({_option(file.name, typed, offered) for typed in asked})
    data = stack(data, combine_options(offered[name] for name in chosen))
    data["options"] = chosen
    if trial:
        data = _with_trial(data, trial, file.name)

    data.setdefault("project", file.name)
    source = data.setdefault("source", {})
    if source.get("patches") is None:
        source["patches"] = [{"file": str(path)} for path in patches_beside(folder, origins)]
    recipe = Recipe(
        **data,
        name=file.name,
        description=file.description,
        folder=folder,
        toolchain_layers=list(file.toolchain),
        build_options=[name for name in chosen if set(offered[name]) != {"test"}],
        offered_options=descriptions,
    )
    check_recipe(recipe, folder / RECIPE_FILE)
    return recipe


def patches_beside(folder: Path, origins: Iterable[Origin]) -> list[Path]:
    """All but hidden files, such as macOS's `._fix.patch`, and those that `extra_patches` gives their own terms."""
    named = set()
    for variants, base in origins:
        groups = (variants.vendor, variants.arch, variants.toolchain, variants.option)
        for layer in (variants, *(layer for group in groups for layer in group.values())):
            for patch in layer_data(layer, base).get("source", {}).get("extra_patches", ()):
                if patch.get("file"):
                    named.add(Path(patch["file"]).resolve())
    patches = []
    for path in sorted(folder.iterdir()):
        is_patch = path.suffix.lower() in _PATCH_SUFFIXES and not path.name.startswith(".") and not path.is_dir()
        if is_patch and path.resolve() not in named:
            patches.append(path)
    return patches


def _meant_by(typed: str, names: Collection[str], what: str) -> str | None:
    """The name that is the same under PEP 503; failing that, the only one that differs just in its separators."""
    for name in names:
        if canonicalize_name(name) == canonicalize_name(typed.strip()):
            return name
    alike = [name for name in names if loose_name(name) == loose_name(typed)]
    if len(alike) > 1:
        raise UsageError(f"{what} {typed!r} could mean {' or '.join(alike)}", "Write the one that you mean in full")
    if alike:
        return alike[0]
    return None


def _locate(typed: str, settings: Settings) -> Path:
    is_path = "/" in typed
    if not is_path:
        known = find_recipe(typed, settings)
        if known:
            return known
    folder = Path(typed).expanduser().resolve()
    if folder.name == RECIPE_FILE:
        folder = folder.parent
    if (folder / RECIPE_FILE).is_file():
        return folder
    if is_path:
        raise UsageError(f"there is no {RECIPE_FILE} in {folder}", "Make one with `shelf recipes new NAME`")
    raise UsageError(f"unknown recipe {typed!r}", did_you_mean(typed, recipe_folders(settings)))


def overrides_of(name: str, settings: Settings) -> dict[str, Variants]:
    """The [recipe.NAME] tables of shelf.toml that are meant for this recipe, by NAME as it is written."""
    names = [name]
    for other in recipe_folders(settings):
        if canonicalize_name(other) != canonicalize_name(name):
            names.append(other)
    file = settings.root / SETTINGS_FILE
    overrides = {}
    for key, override in settings.file.recipe.items():
        meant = _meant_by(key, names, f"{file}: recipe")
        if meant == name:
            overrides[key] = override
        elif meant is None:
            # The key may be for a recipe that is given by folder; only a near miss is surely a slip.
            hint = did_you_mean(key, names)
            if hint.startswith("Did"):
                raise UsageError(f"{file}: recipe.{key}: unknown recipe", hint)
    return overrides


def _applying(variants: Variants, toolchain: str | None, arch: str | None) -> list[Layer]:
    layers: list[Layer] = [variants]
    if arch:
        for runtime, layer in variants.vendor.items():
            if runtime == vendor_of(arch).runtime:
                layers.append(layer)
        if arch in variants.arch:
            layers.append(variants.arch[arch])
    if toolchain in variants.toolchain:
        layers.append(variants.toolchain[toolchain])
    return layers


def _offered_options(origins: Iterable[Origin]) -> tuple[dict[str, Data], dict[str, str]]:
    """What each option sets, and its description. shelf.toml can add to an option of the recipe's."""
    offered: dict[str, Data] = {}
    descriptions: dict[str, str] = {}
    for variants, base in origins:
        for name, option in variants.option.items():
            data = layer_data(option, base)
            if name in offered:
                data = stack(offered[name], data)
            offered[name] = data
            descriptions[name] = option.description or descriptions.get(name, "")
    return offered, descriptions


def _option(recipe: str, typed: str, offered: Collection[str]) -> str:
    name = _meant_by(typed, offered, "option")
    if name is None:
        raise UsageError(f"recipe {recipe} has no option {typed!r}", did_you_mean(typed, offered) or "It offers none")
    return name


def _with_trial(data: Data, trial: Layer, name: str) -> Data:
    has_git = trial.source.git or data.get("source", {}).get("git")
    if trial.source.rev and not has_git:
        raise UsageError(f"--rev is for a git source, and {name} has none", "Name one with --source too")
    return stack(data, layer_data(trial, Path.cwd()))
