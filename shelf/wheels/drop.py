"""Which members a recipe's `drop` leaves out of a wheel."""

from collections.abc import Sequence

from shelf.wheels.archive import Archive
from shelf.wheels.libraries import is_among
from shelf_index.errors import Refused


def dropped_members(archive: Archive, dist_info: str, patterns: Sequence[str]) -> set[str]:
    """A pattern that starts with `!` keeps what it matches, wherever it stands. The .dist-info always stays."""
    names = [member.name for member in archive.files if not member.name.startswith(f"{dist_info}/")]
    kept = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    dropped: set[str] = set()
    for pattern in patterns:
        if pattern.startswith("!"):
            continue
        found = [name for name in names if is_among(name, _with_contents([pattern]))]
        if not found:
            raise Refused(
                f"`drop` names {pattern}, which matches nothing in {archive.path.name} outside its .dist-info",
                "Correct or remove it under [repair]; `python -m zipfile -l WHEEL` lists the files",
            )
        dropped.update(found)
    return {name for name in dropped if not is_among(name, _with_contents(kept))}


def _with_contents(patterns: Sequence[str]) -> list[str]:
    """A folder's name stands for all that is in it."""
    return [*patterns, *(f"{pattern.rstrip('/')}/*" for pattern in patterns)]
