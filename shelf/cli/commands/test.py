"""`shelf test`."""

from typing import Annotated

import typer

from shelf.cli import output
from shelf.cli.options import Json, Store, toolchain_option
from shelf.config.settings import load_settings
from shelf.evidence.testing import Selection, Tested, run_tests
from shelf.support.names import parse_pythons, split_list
from shelf_index.state.evidence import TITLES, suite_lines
from shelf_index.state.records import spelled_out


def run(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A channel, release or alias.")],
    recipes: Annotated[list[str] | None, typer.Argument(metavar="[RECIPE]...", help="By default, all.")] = None,
    pythons: Annotated[list[str] | None, typer.Option("--python", metavar="X.Y,...", help="By default, all.")] = None,
    toolchain: Annotated[str | None, toolchain_option("Instead of the channel's.")] = None,
    image: Annotated[str | None, typer.Option("--image", metavar="IMAGE", help="Instead of the toolchain's.")] = None,
    options: Annotated[
        list[str] | None, typer.Option("--option", metavar="NAME,...", help="A recipe's option that chooses tests.")
    ] = None,
    store: Store = None,
    as_json: Json = False,
) -> None:

    chosen = split_list(recipes or ())
    selection = Selection(name, chosen, parse_pythons(pythons or ()), toolchain, image, split_list(options or ()))
    tested = run_tests(load_settings(store), selection, output.note)
    if as_json:
        output.result_json({"results": list(map(_describe, tested))})
    else:
        output.table(("wheel", "python", "test", "result", "detail"), map(_row, tested))
    for each in tested:
        for line in suite_lines(each.attempt.evidence):
            output.note(f"{each.wheel.project}: {line}")
    for log in dict.fromkeys(each.log for each in tested if each.attempt.evidence.status == "failed"):
        output.note(f"The output is in {log}")
    for cell in dict.fromkeys(each.cell for each in tested if each.cell):
        output.note(f"To enter the failure: shelf shell {cell}")
    # A test that did not run has not passed: a CI job on the wrong runner must not turn green.
    raise typer.Exit(0 if all(each.attempt.evidence.status == "passed" for each in tested) else 1)


def _describe(tested: Tested) -> dict[str, object]:
    wheel = {"filename": tested.wheel.filename, "sha256": tested.wheel.sha256, "python": tested.python}
    return {**wheel, **spelled_out(tested.attempt.evidence)}


def _row(tested: Tested) -> tuple[str, ...]:
    evidence = tested.attempt.evidence
    return tested.wheel.filename, tested.python, TITLES[evidence.kind], evidence.status, evidence.detail
