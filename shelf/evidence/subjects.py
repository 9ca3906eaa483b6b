"""A wheel to try in a toolchain, with what its recipe says about loading and testing it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from shelf.config.catalog import find_recipe, load_recipe
from shelf.config.filling import filled
from shelf.config.recipe import Recipe, Test
from shelf.config.settings import Settings
from shelf.gpu import vendor_of
from shelf.gpu.vendor import matches
from shelf.support.names import loose_name
from shelf.toolchains.environment import Environment
from shelf.wheels.checks.contents import is_extension
from shelf.wheels.checks.device_code import vendors_of
from shelf.wheels.libraries import installed_path
from shelf.wheels.record import BuildRecord
from shelf.wheels.report import Binary, WheelReport


@dataclass(frozen=True)
class Subject:
    report: WheelReport  # with only the binaries that the toolchain would load
    skipped: Sequence[str]  # the others, from site-packages
    smoke: bytes | None  # None for the copy in the wheel, if it has one
    env: Mapping[str, str]
    suite: Test | None
    secrets: Sequence[str]  # the names of the variables that its tests need


def subject_of(
    report: WheelReport, environment: Environment, recipe: Recipe | None, unused: Sequence[str] = ()
) -> Subject:
    """With a recipe, its checks as they are today count, so that mending one costs no build."""
    record = report.record
    if recipe:
        recipe = filled(recipe, environment.placeholders)
    if record:
        unused = [*unused, *record.expect.unused]
    used = tuple(binary for binary in report.binaries if _is_used(binary, environment, unused))
    skipped = [installed_path(binary.path) for binary in report.binaries if binary not in used]
    skipped += [installed_path(name) for name in report.members if matches(name, unused)]
    smoke = recipe.smoke.read_bytes() if recipe and recipe.smoke else None
    env = record.runtime_env if record else {}
    suite = _suite(record, recipe)
    test = suite or (recipe.test if recipe else Test())
    return Subject(replace(report, binaries=used), sorted(set(skipped)), smoke, env, suite, test.secrets)


def recipe_behind(settings: Settings, report: WheelReport, options: Sequence[str] = ()) -> Recipe | None:
    """As the wheel was built, with those of these further options that the recipe offers."""
    record = report.record
    if record is None or find_recipe(record.recipe, settings) is None:
        return None
    offered = set(map(loose_name, load_recipe(record.recipe, settings).offered_options))
    chosen = [option for option in (*record.options, *options) if loose_name(option) in offered]
    return load_recipe(record.recipe, settings, record.toolchain, record.arch, chosen)


def _suite(record: BuildRecord | None, recipe: Recipe | None) -> Test | None:
    if record is None or record.suite is None:
        return None
    if recipe and recipe.test.pytest:
        return recipe.test
    return Test.model_validate(record.suite)


def _is_used(binary: Binary, environment: Environment, unused: Sequence[str]) -> bool:
    """False for one that is there for another machine, Python or vendor."""
    if binary.machine != environment.facts.machine or matches(binary.path, unused):
        return False
    vendors = vendors_of(binary)
    if vendors and vendor_of(environment.arch) not in vendors:
        return False
    own_extensions = ("*.abi3.so", f"*.cpython-{environment.facts.python.removeprefix('cp')}-*")
    return not is_extension(binary) or matches(binary.path, own_extensions)
