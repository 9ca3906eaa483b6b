"""`shelf build`."""

from pathlib import Path
from typing import Annotated

import typer

from shelf.building.parallel.shard import parse_shard
from shelf.building.results import exit_code
from shelf.cli import build_report, output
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
    check_shards,
    make_request,
)
from shelf.cli.build_run import as_trial_without_key, carry_out, new_run, run_one_shard, saved_run
from shelf.cli.options import Json, Store
from shelf.config.settings import load_settings
from shelf.support.names import split_list
from shelf_index.errors import UsageError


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
    plan_file: Annotated[
        Path | None, typer.Option("--plan", metavar="FILE", help="Build a saved `plan --json`.")
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="N/M", help="With --plan: only compile this shard's units into the cache.")
    ] = None,
    only: Only = None,
    offline: Offline = False,
    store: Store = None,
    as_json: Json = False,
) -> None:

    settings, cells = load_settings(store), split_list(only or ())
    asked = (recipes, archs, pythons, toolchain, source, rev, env, options, rebuild, publish)
    more = (accept_loss, upgrade_requirements, shards)
    check_shards(shards, executor)
    if plan_file is None:
        planned = new_run(settings, make_request(settings, *asked, *more), cells, offline, executor)
    elif any(asked) or any(more) or publish is False:
        raise UsageError("a saved plan already says what to build", "Pass only --only, or make another plan")
    else:
        planned = saved_run(settings, plan_file, cells, offline)
    planned = as_trial_without_key(planned)
    results = run_one_shard(planned, parse_shard(shard), jobs) if shard else carry_out(planned, executor, jobs)
    if as_json:
        output.result_json({"cells": [result.model_dump(mode="json") for result in results]})
    else:
        build_report.print_results(planned, results)
    flags = [*(["--store", store] if store else []), *(["--executor", executor] if executor != Executor.local else [])]
    build_report.print_troubles(results, [*flags, *(["--offline"] if offline else [])])
    build_report.write_job_summary(results)
    raise typer.Exit(exit_code(results))
