"""The `shelf` program: its own options, and the exit code of each failure."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
from typing import Annotated

import typer

from shelf import __version__
from shelf.cli import output
from shelf.cli.loading import LazyGroup
from shelf.cli.verbose import show_log
from shelf.support.secrets import start_run
from shelf_index.errors import ShelfError, StoreError

app = typer.Typer(
    cls=LazyGroup,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _show_version(asked: bool) -> None:
    if asked:
        output.result(f"shelf {__version__}")
        raise typer.Exit


@app.callback()
def _shelf(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
    verbose: Annotated[
        bool,
        typer.Option("--verbose", "-v", envvar="SHELF_VERBOSE", help="Show each command, request and cache decision."),
    ] = False,
) -> None:
    """Build GPU wheels from recipes, prove what is in them, and publish them as fixed releases."""
    show_log(verbose)


def main() -> None:
    # A command makes many objects, in imports and states, and few cycles: collecting less saves a third of its time.
    gc.set_threshold(500_000)
    start_run()
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # an ASCII locale cannot show every name
    # A scheduler's SIGTERM gets the same clean-up as Ctrl-C, which a script's background job inherits as ignored.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    try:
        app(prog_name="shelf")
    except ShelfError as error:
        output.note(f"error: {error}")
        sys.exit(error.exit_code)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            from shelf.cli.full_disk import explain  # it loads the settings, which `shelf --help` is spared

            output.note(f"error: {explain(error)}")
        else:
            output.note(f"error: {error}. Check the path, its permissions and the free space")
        sys.exit(StoreError.exit_code)
