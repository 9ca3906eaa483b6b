"""The files from beside a recipe that its build uses, each named as {file:PATH}."""

from pathlib import Path

from shelf.config.recipe import Recipe
from shelf_index.errors import UsageError, did_you_mean

_MAX_BYTES = 16 << 20


def check_build_files(recipe: Recipe, file: Path) -> None:
    for name, path in recipe.files.items():
        if not path.is_file():
            beside = [other.name for other in path.parent.glob("*")]
            hint = did_you_mean(path.name, beside) or "Its path starts in the folder of the file that names it"
            raise UsageError(f"{file}: {{file:{name}}}: there is no file {path}", hint)
        if path.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{path} is over the limit of 16 MiB for {{file:…}}", "Pin it under [[source.extra]]")


def read_build_file(path: Path) -> bytes:
    """As the build sees it. A script that was saved on Windows would not run."""
    content = path.read_bytes()
    text = content.removeprefix(b"\xef\xbb\xbf")
    if text.startswith(b"#!") or path.suffix.lower() in (".py", ".sh", ".bash"):
        return text.replace(b"\r\n", b"\n")
    return content
