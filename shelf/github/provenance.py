"""What a recipe can tell about a wheel that shelf did not build. Nothing in the wheel is run."""

import logging
import re
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from shelf.config.catalog import find_recipe, load_recipe, recipe_folders
from shelf.config.filling import filled_as_globs
from shelf.config.recipe import Recipe
from shelf.config.settings import Settings
from shelf.wheels.checks.contents import check_expected_files, matching_members
from shelf.wheels.checks.device_code import check_expected_kernels
from shelf.wheels.checks.kernels import check_kernel_bodies, check_named_kernels
from shelf.wheels.report import WheelReport
from shelf.wheels.scan import read_member
from shelf_index.errors import UsageError

logger = logging.getLogger(__name__)

_LONGEST_RECORD = 1 << 20
_LONGEST_VALUE = 200


def recipe_for(project: str, settings: Settings, toolchain: str, arch: str) -> Recipe | None:
    if find_recipe(project, settings):
        return load_recipe(project, settings, toolchain, arch)
    for name in recipe_folders(settings):
        try:
            recipe = load_recipe(name, settings, toolchain, arch)
        except UsageError as error:  # a fault in some other recipe is no reason to stop
            logger.debug("passing over the recipe %s: %s", name, error.message)
            continue
        if canonicalize_name(recipe.project) == canonicalize_name(project):
            return recipe
    return None


def unmet_expectations(report: WheelReport, recipe: Recipe, arch: str, unused: Sequence[str]) -> list[str]:
    expect = filled_as_globs(recipe, arch).expect
    findings = [
        *check_expected_files(report, expect.files),
        *check_expected_kernels(report, arch, expect.device_code),
        *check_kernel_bodies(report, arch, expect.device_code),
        *check_named_kernels(report, arch, expect.kernels, [*expect.unused, *unused]),
    ]
    return [str(finding) for finding in findings if finding.severity == "error"]


def recover(report: WheelReport, recipe: Recipe) -> dict[str, str]:
    """The facts that the recipe's patterns find in upstream's own record, and under `file` where that was."""
    if not recipe.provenance.file:
        return {}
    members = matching_members(report, recipe.provenance.file)
    if not members:
        return {}
    text = read_member(report.path, members[0], _LONGEST_RECORD).decode(errors="replace")
    facts = {"file": members[0]}
    for fact, pattern in recipe.provenance.patterns.items():
        try:
            match = re.search(pattern, text, re.MULTILINE)
            if match and match[1]:
                facts[fact] = match[1].strip()[:_LONGEST_VALUE]
        except (re.error, IndexError) as error:
            where = f"recipe {recipe.name}: provenance.patterns.{fact}"
            raise UsageError(f"{where}: {error}", "Write a regular expression with one group") from error
    return facts
