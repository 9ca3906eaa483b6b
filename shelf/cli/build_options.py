"""The options of the commands that build, and the request that they make."""

from enum import StrEnum
from typing import Annotated

import typer

from shelf.building.plan.defaults import with_defaults
from shelf.building.plan.request import Request, parse_env, parse_recipes, parse_source, sort_words
from shelf.cli import completion
from shelf.cli.options import toolchain_option
from shelf.config.settings import Settings
from shelf.gpu import parse_archs
from shelf.support.names import parse_pythons, split_list
from shelf_index.errors import UsageError

INTERRUPTED = 130


class Executor(StrEnum):
    local = "local"
    slurm = "slurm"


Recipes = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[RECIPE]...",
        help="Names or folders; by default, the toolchain's set.",
        autocompletion=completion.recipe_names,
    ),
]
Archs = Annotated[
    list[str] | None,
    typer.Option(
        "--arch",
        metavar="ARCH,...",
        help="gfx950, MI300X, sm90 ...; by default, the toolchain's.",
        autocompletion=completion.arch_names,
    ),
]
Pythons = Annotated[
    list[str] | None,
    typer.Option("--python", metavar="X.Y,...", help="By default, the toolchain's own; for its set, all."),
]
Toolchain = Annotated[str | None, toolchain_option("Where to build.")]
Source = Annotated[
    str | None,
    typer.Option(metavar="PATH_OR_URL", help="Trial: a folder, archive, git repository, or tree of `shelf edit`."),
]
Rev = Annotated[str | None, typer.Option("--rev", metavar="REV", help="Trial: a commit, tag or branch.")]
Env = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Trial: a build variable; a bare NAME takes yours.")
]
Options = Annotated[list[str] | None, typer.Option("--option", metavar="NAME,...", help="Trial: a recipe's option.")]
Rebuild = Annotated[bool, typer.Option("--rebuild", help="Compile again, though the inputs are the same.")]
Publish = Annotated[
    bool | None,
    typer.Option("--publish/--no-publish", help="By default a trial goes to dist/, and all else is published."),
]
AcceptLoss = Annotated[
    bool, typer.Option("--accept-loss", help="Publish a wheel that lacks a binary of the one before it.")
]
UpgradeRequirements = Annotated[
    bool, typer.Option("--upgrade-requirements", help="Take newer build requirements than the locked ones.")
]
Shards = Annotated[int | None, typer.Option(min=2, metavar="N", help="Spread each compile over N Slurm jobs.")]
Only = Annotated[list[str] | None, typer.Option(metavar="CELL,...", help="Just these cells; globs work.")]
Offline = Annotated[bool, typer.Option("--offline", help="Take sources only from the cache that `shelf fetch` filled.")]
Where = Annotated[Executor, typer.Option("--executor", help="Compile on this machine, or in Slurm jobs.")]
Jobs = Annotated[
    int | None, typer.Option("--jobs", "-j", min=1, metavar="N", help="Compile jobs, instead of one a core.")
]


def check_shards(shards: int | None, executor: Executor) -> None:
    if shards and executor is not Executor.slurm:
        raise UsageError("--shards needs machines to spread over", "Add --executor slurm; one machine uses every core")


def make_request(
    settings: Settings,
    recipes: list[str] | None,
    archs: list[str] | None,
    pythons: list[str] | None,
    toolchain: str | None,
    source: str | None,
    rev: str | None,
    env: list[str] | None = None,
    options: list[str] | None = None,
    rebuild: bool = False,
    publish: bool | None = None,
    accept_loss: bool = False,
    upgrade_requirements: bool = False,
    shards: int | None = None,
) -> Request:

    names, more_archs, more_pythons = sort_words(parse_recipes(recipes or ()))
    request = Request(
        recipes=names,
        archs=parse_archs([*(archs or ()), *more_archs]),
        pythons=parse_pythons([*(pythons or ()), *more_pythons]),
        toolchain=toolchain,
        source=source and parse_source(source),
        rev=rev,
        env=parse_env(env or ()),
        options=split_list(options or ()),
        rebuild=rebuild,
        accept_loss=accept_loss,
        upgrade_requirements=upgrade_requirements,
        shards=shards,
    )
    request = with_defaults(request, settings)
    return request.model_copy(update={"publish": not request.is_trial if publish is None else publish})
