"""`shelf debuginfo`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from shelf.channels.debug_files import fetch_debug_files
from shelf.channels.store import find, open_store
from shelf.cli import options, output
from shelf.config.settings import load_settings
from shelf.signing.releases import believed


def run(
    name: Annotated[str, typer.Argument(help="A channel, release or alias.")],
    wheels: Annotated[list[str] | None, typer.Argument(metavar="[PROJECT]...", help="Without them, all.")] = None,
    folder: Annotated[Path, typer.Option("--out", "-o", metavar="FOLDER", help="Where to put them.")] = Path("debug"),
    store: options.Store = None,
    as_json: options.Json = False,
) -> None:
    folder = folder.absolute()
    fetched = fetch_debug_files(believed(find(open_store(load_settings(store)), name)), wheels or (), folder)
    if as_json:
        files = [{"path": str(path), "binary": binary} for path, binary in fetched.items()]
        output.result_json({"folder": str(folder), "files": files})
        return
    output.table(["binary", "debug file"], ([binary, path] for path, binary in fetched.items()))
    output.result(f"\n{shlex.join(['gdb', '-iex', f'set debug-file-directory {folder}'])} --args python ...")
