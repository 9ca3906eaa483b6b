"""Fills what a request leaves open from the set that shelf.toml declares."""

from shelf.building.plan.needs import suits
from shelf.building.plan.request import Request
from shelf.config.catalog import load_recipe
from shelf.config.choices import declaring_toolchains, project_toolchain, toolchain_with_set
from shelf.config.settings import Settings
from shelf.patching.tree import EditTree
from shelf_index.errors import UsageError


def with_defaults(request: Request, settings: Settings) -> Request:
    if not request.recipes and request.edit_tree:
        request = request.model_copy(update={"recipes": [EditTree(settings, request.edit_tree).state.typed]})
    if not request.recipes:
        request = _for_the_set(request, settings)
    if not request.archs:
        return _for_declared_archs(request, settings)
    if request.toolchain or settings.file.default_toolchain:
        return request
    name = project_toolchain(settings)
    if name and _supports(settings.toolchain(name).archs, request.archs):
        return request.model_copy(update={"toolchain": name})
    return request


def _supports(declared: list[str], asked: list[str]) -> bool:
    return not declared or set(asked) <= set(declared)


def _for_the_set(request: Request, settings: Settings) -> Request:
    """The cells that `shelf ship` would build."""
    if not declaring_toolchains(settings):
        raise UsageError(
            "no recipe is named, and shelf.toml declares no set",
            "See `shelf recipes`, then: shelf build RECIPE --arch gfx950",
        )
    name = toolchain_with_set(settings, request.toolchain)
    recipes = settings.declared_recipes(name)
    if not recipes:
        raise UsageError(f"no recipe is named, and the set of {name} has only ready wheels", "`shelf ship` takes those")
    changes = {"toolchain": name, "recipes": recipes, "every_python": True, "only_suitable": True}
    return request.model_copy(update=changes)


def _for_declared_archs(request: Request, settings: Settings) -> Request:
    name = project_toolchain(settings, request.toolchain)
    archs = settings.toolchain(name).archs if name else []
    if not archs:
        raise UsageError(
            "no arch is named",
            f'Add --arch, as in --arch gfx950,gfx942; or archs = ["gfx950"] under [toolchain.{name or "NAME"}]',
        )
    # A named recipe that suits none of them must be refused, and not passed over.
    each_suits = True
    for typed in request.recipes:
        if not any(suits(load_recipe(typed, settings, name, arch), arch) for arch in archs):
            each_suits = False
    changes = {"toolchain": name, "archs": archs, "only_suitable": request.only_suitable or each_suits}
    return request.model_copy(update=changes)
