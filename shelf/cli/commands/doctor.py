"""`shelf doctor`."""

from dataclasses import asdict
from typing import Annotated

import typer

from shelf.cli import completion, output
from shelf.cli.options import Image, Json, Store, Toolchain
from shelf.doctor.results import Result
from shelf.doctor.run import DoctorRequest, examine
from shelf.gpu import parse_arch


def run(
    image: Image = None,
    toolchain: Toolchain = None,
    arch: Annotated[
        str | None,
        typer.Option("--arch", metavar="ARCH", help="By default, this GPU's.", autocompletion=completion.arch_names),
    ] = None,
    store: Store = None,
    as_json: Json = False,
) -> None:
    request = DoctorRequest(toolchain, image, arch and parse_arch(arch), store)
    results = []
    for result in examine(request, output.note):
        results.append(result)
        if not as_json:
            _print_result(result)
    healthy = all(result.status != "failed" for result in results)
    if as_json:
        output.result_json({"healthy": healthy, "checks": list(map(asdict, results))})
    raise typer.Exit(0 if healthy else 1)


def _print_result(result: Result) -> None:
    label = f"{result.status:9}{result.part:12}"
    lines = result.message.splitlines() + result.cure.splitlines()
    indent = " " * len(label)
    output.result(label + f"\n{indent}".join(lines))
