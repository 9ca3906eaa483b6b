"""`shelf identify`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from shelf.cli import options, output
from shelf.cli.release_report import print_soundness
from shelf.config.settings import load_settings
from shelf.releases.identify import identify
from shelf_index.accounts.soundness import soundness_of
from shelf_index.errors import Refused, UsageError


def run(
    image: options.Image = None,
    python: Annotated[str | None, typer.Option(metavar="PATH", help="An interpreter, here or in the image.")] = None,
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    if not image and not python:
        raise UsageError("nothing is named to look into", "Pass --image IMAGE, or --python PATH")
    if python and not image and "/" in python:
        path = Path(python).expanduser().absolute()
        python = str(path / "bin/python" if path.is_dir() else path)
    found = identify(load_settings(store), image, python or "python3", output.note)
    if found is None:
        if as_json:
            output.result_json(
                {
                    "release": None,
                    "aliases": [],
                    "alike": [],
                    "alike_soundness": {},
                    "differences": [],
                    "soundness": None,
                }
            )
        raise Refused(f"{image or python} holds no wheel of any release in this store", "Check --store, and --python")

    tag, aliases = found.release.tag, found.named.state.aliases_of(found.release.tag)
    soundness = soundness_of(found.named.state, found.release)
    if as_json:
        names: dict[str, object] = {"release": tag, "aliases": aliases, "alike": list(found.alike)}
        names["alike_soundness"] = {tag: theirs.describe() for tag, theirs in found.alike.items()}
        differences = list(map(asdict, found.deviations))
        output.result_json(names | {"differences": differences, "soundness": soundness.describe()})
    else:
        output.result(f"{tag}, {'with differences:' if found.deviations else 'exactly'}")
        for deviation in found.deviations:
            output.result(f"  {deviation}")
        alike = [f"{tag} ({theirs})" for tag, theirs in found.alike.items()]
        for title, others in (("Aliases", aliases), ("The same wheels are in", alike)):
            if others:
                output.result(f"{title + ':':13} {', '.join(others)}")
        print_soundness(soundness)
    raise typer.Exit(1 if found.deviations or soundness.verdict == "unsound" else 0)
