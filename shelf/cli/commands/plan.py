"""`shelf plan`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from shelf.building.executors.github_matrix import github_matrix, github_shards
from shelf.building.executors.slurm.run import SlurmRun
from shelf.cli import output
from shelf.cli.build_options import (
    AcceptLoss,
    Archs,
    Env,
    Executor,
    Jobs,
    Offline,
    Only,
    Options,
    Publish,
    Pythons,
    Rebuild,
    Recipes,
    Rev,
    Shards,
    Source,
    Toolchain,
    UpgradeRequirements,
    Where,
    make_request,
)
from shelf.cli.build_report import print_plan
from shelf.cli.build_run import new_run
from shelf.cli.options import Json, Store
from shelf.config.settings import load_settings
from shelf.support.names import split_list


class Format(StrEnum):
    table = "table"
    json = "json"
    github = "github"
    github_shards = "github-shards"


def run(
    recipes: Recipes = None,
    archs: Archs = None,
    pythons: Pythons = None,
    toolchain: Toolchain = None,
    source: Source = None,
    rev: Rev = None,
    env: Env = None,
    options: Options = None,
    rebuild: Rebuild = False,
    publish: Publish = None,
    accept_loss: AcceptLoss = False,
    upgrade_requirements: UpgradeRequirements = False,
    shards: Shards = None,
    executor: Where = Executor.local,
    jobs: Jobs = None,
    only: Only = None,
    offline: Offline = False,
    store: Store = None,
    format_: Annotated[
        Format, typer.Option("--format", help="github, github-shards: a matrix of the jobs to run.")
    ] = Format.table,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the plan for `build --plan`.")] = None,
    as_json: Json = False,
) -> None:

    settings = load_settings(store)
    request = make_request(
        settings,
        recipes,
        archs,
        pythons,
        toolchain,
        source,
        rev,
        env,
        options,
        rebuild,
        publish,
        accept_loss,
        upgrade_requirements,
        shards,
    )
    planned = new_run(settings, request, split_list(only or ()), offline, executor)
    if executor is Executor.slurm:
        SlurmRun(planned, jobs, output.note)  # asks the cluster whether it could run the jobs
    saved = planned.saved()
    if save:
        save.write_text(saved.model_dump_json(indent=2), encoding="utf-8")
    if format_ is Format.github:
        output.result(json.dumps(github_matrix(planned)))
    elif format_ is Format.github_shards:
        output.result(json.dumps(github_shards(planned)))
    elif as_json or format_ is Format.json:
        output.result_json(saved.model_dump(mode="json"))
    else:
        print_plan(planned)
