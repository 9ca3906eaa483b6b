"""`shelf check`."""

from typing import Annotated, Any

import typer

from shelf.cli import output
from shelf.cli.options import Image, Json, Store, Toolchain
from shelf.config.settings import load_settings
from shelf.evidence.check import CheckRequest, check
from shelf.evidence.results import Verdict
from shelf.support.names import parse_pythons


def run(
    name: Annotated[str, typer.Argument(metavar="TAG", help="A release, an alias or a channel.")],
    image: Image = None,
    toolchain: Toolchain = None,
    pythons: Annotated[
        list[str] | None, typer.Option("--python", metavar="X.Y,...", help="By default, the image's own.")
    ] = None,
    unused: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Binaries that the image never loads.")
    ] = None,
    store: Store = None,
    as_json: Json = False,
) -> None:

    request = CheckRequest(name, toolchain, image, parse_pythons(pythons or ()), unused or ())
    named, verdicts = check(load_settings(store), request, output.note)
    fits, tag = all(verdict.fits for verdict in verdicts), named.release and named.release.tag
    if as_json:
        output.result_json(
            {
                "name": named.name,
                "release": tag,
                "image": verdicts[0].environment.builder.image,
                "fits": fits,
                "wheels": [wheel for verdict in verdicts for wheel in _wheels(verdict)],
                "findings": [finding for verdict in verdicts for finding in _findings(verdict)],
            }
        )
    else:
        for verdict in verdicts:
            _print_verdict(tag or named.name, verdict)
    raise typer.Exit(0 if fits else 1)


def _wheels(verdict: Verdict) -> list[dict[str, Any]]:
    return [
        {
            "filename": wheel.filename,
            "python": verdict.environment.facts.python,
            "load": load.status,
            "detail": load.detail,
        }
        for wheel, load in verdict.loads.items()
    ]


def _findings(verdict: Verdict) -> list[dict[str, Any]]:
    return [
        {
            **{key: getattr(finding, key) for key in ("code", "severity", "message", "path", "symbols", "trace")},
            "filename": finding.wheel.filename,
            "python": verdict.environment.facts.python,
            "recipe": finding.wheel.recipe,
            "cure": verdict.cures[finding.wheel] if finding.severity == "error" else None,
        }
        for finding in verdict.findings
    ]


def _print_verdict(name: str, verdict: Verdict) -> None:
    for wheel in dict.fromkeys([*verdict.loads, *(finding.wheel for finding in verdict.findings)]):
        output.result(wheel.filename + (f" (recipe {wheel.recipe})" if wheel.recipe else ""))
        for finding in (finding for finding in verdict.findings if finding.wheel == wheel):
            about = f"{finding.path} " if finding.path else ""
            headline = f"  {finding.severity}: {finding.code}: {about}{finding.message}"
            output.result("\n      ".join([headline, *finding.symbols, *finding.trace.splitlines()]))
        if (load := verdict.loads.get(wheel)) and load.status != "failed":
            output.result(f"  load {load.status}" + (f": {load.detail}" if load.detail else ""))
        if wheel in verdict.cures:
            output.result(f"  {verdict.cures[wheel]}")
    facts = verdict.environment.facts
    stack = (
        f"Python {facts.python_version}, glibc {facts.glibc}, torch {facts.torch.version if facts.torch else 'absent'}"
    )
    place = f"{verdict.environment.builder.image or 'this machine'} ({stack})"
    unloaded = sum(load.status == "not run" for load in verdict.loads.values())
    caveat = f", but {unloaded} of {len(verdict.loads)} wheels could not be loaded there" if unloaded else ""
    output.result(f"\n{name} fits {place}{caveat}" if verdict.fits else f"\n{name} does not fit {place}")
