"""The rules that a recipe must meet once its layers are merged."""

from pathlib import Path

from shelf.config.build_files import check_build_files
from shelf.config.placeholder_rules import check_places
from shelf.config.recipe import SOURCE_KINDS, Recipe, Source
from shelf_index.errors import UsageError, did_you_mean


def check_recipe(recipe: Recipe, file: Path) -> None:
    _check_source(recipe.source, file, "source")
    if recipe.test.source:
        _check_source(recipe.test.source, file, "test.source")
    check_places(recipe, file)
    check_build_files(recipe, file)
    _check_assets(recipe, file)


def _check_source(source: Source, file: Path, table: str) -> None:
    where = f"{file}: {table}"
    if not any(getattr(source, kind) for kind in SOURCE_KINDS):
        raise UsageError(
            f"{where}: none is given", f"Under [{table}], set git and rev, sdist or url and sha256, or path"
        )
    if source.git and not source.rev:
        raise UsageError(f"{where}.rev: this key is required with git", "Name a commit, tag or branch")
    if source.rev and not source.git:
        raise UsageError(f"{where}.rev: only a git source has a revision", "Name a git source too, or remove rev")
    if (source.sdist or source.url) and not source.sha256:
        raise UsageError(f"{where}.sha256: this key is required", "Take it from the index's page, or from sha256sum")
    patches = (source.patches or []) + source.extra_patches
    for patch in patches:
        if patch.file and not Path(patch.file).is_file():
            missing = Path(patch.file)
            beside = [path.name for path in missing.parent.glob("*.patch")]
            raise UsageError(f"{where}.patches: there is no {missing}", did_you_mean(missing.name, beside))


def _check_assets(recipe: Recipe, file: Path) -> None:
    if recipe.build.command and not recipe.output.assets:
        raise UsageError(
            f"{file}: output.assets: this key is required with build.command",
            'Name the files that the command makes: assets = ["tool.tar.gz"]',
        )
    if recipe.output.assets and not recipe.build.command:
        raise UsageError(
            f"{file}: build.command: this key is required with output.assets",
            'Name the command that makes them: command = ["make", "dist"]',
        )
