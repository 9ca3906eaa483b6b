"""Whether a toolchain and an arch suit a recipe, judged before anything is fetched."""

import re

from packaging.specifiers import SpecifierSet

from shelf.config.recipe import Recipe
from shelf.gpu import vendor_of
from shelf.toolchains.environment import Environment
from shelf_index.errors import UsageError

_RELEASE = re.compile(r"\d+(\.\d+)*")  # a nightly counts as the release that it leads to


def suits(recipe: Recipe, arch: str) -> bool:
    return not recipe.archs or arch in recipe.archs


def check_arch(recipe: Recipe, arch: str) -> None:
    other_vendors = {"rocm", "cuda"}.intersection(recipe.needs) - {vendor_of(arch).runtime}
    if other_vendors or not suits(recipe, arch):
        has = f"it supports {', '.join(recipe.archs)}" if recipe.archs else f"it needs {other_vendors.pop()}"
        raise UsageError(
            f"recipe {recipe.name} does not support {arch}: {has}",
            f"Choose another arch, or override that under [recipe.{recipe.name}] in shelf.toml",
        )


def check_needs(recipe: Recipe, environment: Environment) -> None:
    facts, torch = environment.facts, environment.facts.torch
    lacking: list[str] = [need for need in recipe.needs if not (torch if need == "torch" else need in facts.runtimes)]
    lacking += [program for program in recipe.build.programs if program not in facts.programs]
    place = f"toolchain {environment.toolchain} ({environment.builder.image or 'this machine'}, {facts.executable})"
    hint = "Install that there, or choose another toolchain with --toolchain"
    if lacking:
        hint += ". If the package does without it, take it out of the recipe"
        raise UsageError(f"recipe {recipe.name} needs {' and '.join(lacking)}, which {place} lacks", hint)
    _check_versions(recipe, environment)
    if torch and "torch" in recipe.needs:
        runtime = vendor_of(environment.arch).runtime
        if torch.error:
            raise UsageError(f"torch cannot be imported in {place}: {torch.error}", "`shelf doctor` may tell why")
        if runtime in recipe.needs and torch.runtimes and runtime not in torch.runtimes:
            built_for = " and ".join(torch.runtimes)
            raise UsageError(
                f"recipe {recipe.name} needs a torch for {runtime}, and {place} has one for {built_for}", hint
            )
        if runtime in recipe.needs:
            _check_major_versions(environment, place)


def _check_versions(recipe: Recipe, environment: Environment) -> None:
    """Only of what the recipe needs, so that one table can serve both vendors."""
    for name, specifier in recipe.build.versions.items():
        if name != "python" and name not in recipe.needs:
            continue
        version = environment.facts.versions[name]
        release = _RELEASE.match(version)
        if release is None or not SpecifierSet(specifier).contains(release[0]):
            raise UsageError(
                f"recipe {recipe.name} needs {name}{specifier}, and toolchain {environment.toolchain} has {version}",
                "Choose another toolchain with --toolchain. Or pin a source that suits this one, "
                f"and set build.versions.{name} under [recipe.{recipe.name}] in shelf.toml",
            )


def _check_major_versions(environment: Environment, place: str) -> None:
    name, torch, runtime = vendor_of(environment.arch).runtime, environment.facts.torch, environment.runtime
    built_for = torch.runtimes.get(name) if torch else None
    if runtime and built_for and built_for.partition(".")[0] != runtime.build.partition(".")[0]:
        raise UsageError(
            f"{place} has {name} {runtime.build}, and its torch was built for {built_for}",
            "A wheel would load both. Install the torch or the toolkit that matches, or choose another toolchain",
        )


def toolchain_warnings(recipe: Recipe, environment: Environment) -> list[str]:
    torch, runtime, name = environment.facts.torch, environment.runtime, vendor_of(environment.arch).runtime
    if not torch or "torch" not in recipe.needs:
        return []
    warnings = []
    if "+" not in torch.version:
        warnings.append(
            f"torch {torch.version} has no local label, so a public torch would meet the wheel's requirement"
        )
    built_for = torch.runtimes.get(name)
    if runtime and built_for and built_for.split(".")[:2] != runtime.build.split(".")[:2]:
        warnings.append(f"the toolchain has {name} {runtime.build}, and its torch was built for {built_for}")
    return warnings
