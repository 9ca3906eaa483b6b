"""Options that several commands share."""

from typing import Annotated, Any

import typer

from shelf.cli import completion
from shelf.support.names import parse_toolchain
from shelf.support.units import parse_duration
from shelf_index.errors import UsageError


def duration(text: str | float) -> float:
    """The parser of an option. It is given the default too, which is in seconds already."""
    if not isinstance(text, str):
        return text
    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


# These can work on a store that is only an address. Any other command is stopped before it begins.
_READING = {
    *("identify", "find", "check", "list", "url", "debuginfo", "logs"),
    *("fetch", "outdated", "github export", "reproduce"),
    *(f"release {name}" for name in ("list", "show", "diff", "notes", "dockerfile", "verify", "sbom")),
    "publish",  # to another index. For a channel it asks by itself
    "doctor",  # it reports such a store, and settings that cannot be read, as findings
}


def _usable_store(context: typer.Context, store: str | None) -> str | None:
    command = context.command_path.partition(" ")[2]
    if command not in _READING and not context.resilient_parsing:
        from shelf.channels.store import require_writable  # a command with no store is spared these imports
        from shelf.config.settings import load_settings

        require_writable(load_settings(store), command)
    return store


Store = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="STORE",
        help="A folder, s3://bucket/prefix, or a URL to only read. [env: SHELF_STORE]",
        callback=_usable_store,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


Exclude = Annotated[
    list[str] | None,
    typer.Option("--exclude", metavar="SONAME", help="A library, or a pattern, that the image provides. Repeatable."),
]
Unused = Annotated[
    list[str] | None,
    typer.Option("--unused", metavar="PATTERN", help="Binaries of the wheel that the image never loads. Repeatable."),
]


def _image_name(text: str | None) -> str | None:
    # An unset variable in a script must not pass for a check of the toolchain's own image.
    if text is not None and (not text.strip() or text.strip().startswith("-")):
        raise UsageError(f"{text!r} is not an image's name", "Write one like rocm/pytorch:latest")
    return text and text.strip()


def image_option(help: str) -> Any:
    return typer.Option("--image", metavar="IMAGE", help=help, callback=_image_name)


Image = Annotated[str | None, image_option("The image to check.")]


def toolchain_option(help: str) -> Any:
    return typer.Option(
        "--toolchain", metavar="NAME", help=help, parser=parse_toolchain, autocompletion=completion.toolchain_names
    )


Toolchain = Annotated[str | None, toolchain_option("Check this toolchain's image or host.")]


CHANNEL = typer.Option("--channel", "-c", metavar="CHANNEL", help="As in rocm10-gfx950.")


Name = Annotated[str, typer.Argument(metavar="TAG", help="A release, or an alias of one.")]
Reason = Annotated[str, typer.Option(help="Recorded with your name and the time.")]


AllowUntested = Annotated[
    str | None, typer.Option(metavar="REASON", help="Accept wheels whose GPU test or suite has not run.")
]
AllowFailed = Annotated[
    list[str] | None, typer.Option(metavar="PROJECT=REASON", help="Accept a project whose test failed. Repeatable.")
]
Unchecked = Annotated[
    str | None, typer.Option(metavar="REASON", help="Accept a set that cannot be checked in its image.")
]
Sound = Annotated[
    list[str] | None,
    typer.Option(metavar="PROJECT=REASON", help="Vouch for a wheel that was new in a withdrawn release. Repeatable."),
]
Channels = Annotated[list[str] | None, typer.Argument(metavar="[CHANNEL]...", help="Without them, every channel.")]
