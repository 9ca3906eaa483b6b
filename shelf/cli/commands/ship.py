"""`shelf ship`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from shelf.building.executors.slurm.resuming import resumed
from shelf.building.executors.slurm.run import SlurmRun
from shelf.building.plan import saved
from shelf.building.plan.request import Request, sort_words
from shelf.building.rehearsal import rehearse
from shelf.building.results import exit_code
from shelf.cli import build_options as flags
from shelf.cli import build_report, options, output, ship_report
from shelf.cli.build_run import carry_out
from shelf.config.settings import load_settings
from shelf.gpu import detect_gpus, parse_archs
from shelf.releases.ship import blocking, failure_flags, release_all
from shelf.releases.shipment import Order, Shipment, obstacles, plan_shipment
from shelf.releases.waivers import parse_waivers
from shelf.support.names import parse_pythons
from shelf_index.errors import ShelfError, UsageError
from shelf_index.notify import silent


def run(
    words: Annotated[list[str], typer.Argument(metavar="VERSION", help="As in v0.5.18, or v0.5.18-r2.")],
    toolchain: Annotated[str | None, options.toolchain_option("Whose set, if several declare one.")] = None,
    archs: flags.Archs = None,
    pythons: Annotated[list[str] | None, typer.Option("--python", metavar="X.Y,...", help="By default, all.")] = None,
    executor: flags.Where = flags.Executor.local,
    shards: flags.Shards = None,
    jobs: flags.Jobs = None,
    allow_untested: options.AllowUntested = None,
    allow_failed: options.AllowFailed = None,
    unchecked: options.Unchecked = None,
    sound: options.Sound = None,
    note: Annotated[str, typer.Option(help="Kept in the manifests.")] = "",
    accept_loss: flags.AcceptLoss = False,
    upgrade_requirements: flags.UpgradeRequirements = False,
    offline: flags.Offline = False,
    plan_file: Annotated[
        Path | None, typer.Option("--plan", metavar="FILE", help="Take the wheels that this saved plan has built.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the plan, try the sources and patches, and say what would stop it.")
    ] = False,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    flags.check_shards(shards, executor)
    versions, more_archs, more_pythons = sort_words(words) if len(words) > 1 else (words, [], [])
    if len(versions) != 1:
        raise UsageError("ship takes one version, and shelf.toml names the recipes", "As in: shelf ship v0.5.18")
    chosen = parse_archs([*(archs or ()), *more_archs]), parse_pythons([*(pythons or ()), *more_pythons])
    earlier = saved.read(plan_file) if plan_file else None
    waivers = parse_waivers(allow_untested, unchecked, allow_failed, sound)
    order = Order(versions[0], toolchain, *chosen, note, waivers, offline, earlier)
    base = Request(
        recipes=[], archs=[], accept_loss=accept_loss, upgrade_requirements=upgrade_requirements, shards=shards
    )
    settings = load_settings(store)

    with settings.cache.scratch() as scratch:
        shipment = plan_shipment(settings, order, base, scratch, output.note)
        if executor is flags.Executor.slurm and not plan_file:
            shipment = replace(shipment, run=resumed(shipment.run))
        found = _obstacles(shipment, executor, jobs)
        if dry_run:
            found += rehearse(shipment.run, scratch, output.note)
            ship_report.print_dry_run(shipment, found, as_json)
        if found:
            raise _as_one(found)
        if dry_run:
            return

        results = carry_out(shipment.run, executor, jobs) if shipment.run.plan.cells else []
        build_report.write_job_summary(results)
        if not as_json:
            build_report.print_table(results)
        build_report.print_troubles([ship_report.continued_by_ship(result) for result in results], ())
        if failed := blocking(shipment, results):
            if as_json:
                ship_report.print_outcomes(shipment, results, [], as_json)
            output.note("\nNo tag was taken. The same command continues, and compiles only what changes.")
            if waiving := failure_flags(shipment, failed):
                output.note(f"To release in spite of a failed test, with no alias following: {waiving}")
            raise typer.Exit(exit_code(failed))
        ship_report.print_outcomes(shipment, results, release_all(shipment, results, scratch, output.note), as_json)


def _obstacles(shipment: Shipment, executor: flags.Executor, jobs: int | None) -> list[ShelfError]:
    if executor is flags.Executor.slurm:
        return obstacles(shipment, (), SlurmRun(shipment.run, jobs, silent).archs_with_gpu)
    return obstacles(shipment, detect_gpus())


def _as_one(errors: list[ShelfError]) -> ShelfError:
    gravest = max(errors, key=lambda error: error.exit_code)
    hints = dict.fromkeys(error.hint for error in errors if error.hint)
    merged = ShelfError("\n".join(error.message for error in errors), ". ".join(hints))
    merged.exit_code = gravest.exit_code
    return merged
