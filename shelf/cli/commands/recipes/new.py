"""`shelf recipes new`."""

from typing import Annotated

import typer

from shelf.cli import output
from shelf.cli.options import toolchain_option
from shelf.config.choices import project_toolchain
from shelf.config.settings import load_settings
from shelf.config.starter import new_recipe
from shelf.sources.starting_points import from_git, from_sdist
from shelf.support.cache import Kind
from shelf_index.errors import UsageError


def run(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="By default, that of the source.")] = None,
    sdist: Annotated[
        str | None, typer.Option(metavar="WHAT", help="Start from a project, project==version, or an archive.")
    ] = None,
    git: Annotated[str | None, typer.Option(metavar="URL", help="Start from a git repository.")] = None,
    rev: Annotated[
        str | None, typer.Option("--rev", metavar="REV", help="By default, its highest version tag.")
    ] = None,
    toolchain: Annotated[str | None, toolchain_option("Write it for this one, not for the project's.")] = None,
) -> None:
    if (sdist and git) or (rev and not git) or not (name or sdist or git):
        raise UsageError("a new recipe needs a name, --sdist or --git, and --rev goes with --git", "See --help")
    settings = load_settings()
    chosen = project_toolchain(settings, toolchain)
    cache = settings.cache.folder(Kind.SOURCES)
    start = from_git(git, rev, cache) if git else from_sdist(sdist, cache) if sdist else None
    if start:
        name = name or start.name
        output.result(new_recipe(settings, name, chosen, start.source, start.uses_torch))
    else:
        output.result(new_recipe(settings, name or "", chosen, None, uses_torch=True))
    command = f"shelf build {name}"
    if toolchain:
        command += f" --toolchain {toolchain}"
    if not (chosen and settings.toolchain(chosen).archs):
        command += " --arch ARCH"
    output.note(f"{'Read it over' if start else 'Set its [source]'}, then: {command} --no-publish")
