"""The id of a --rebuild is remembered until it has succeeded, so that a second try continues the first."""

from pathlib import Path

from shelf.building.plan.cell import Cell
from shelf.support.cache import Cache, Kind
from shelf.support.files import write_whole


def unfinished_rebuild(cache: Cache, key: str) -> str:
    file = _file(cache, key)
    return file.read_text() if file.exists() else ""


def remember_rebuild(cell: Cell) -> None:
    if cell.rebuild:
        write_whole(_file(cell.environment.cache, cell.key), cell.rebuild)


def forget_rebuild(cell: Cell) -> None:
    if cell.rebuild:
        _file(cell.environment.cache, cell.key).unlink(missing_ok=True)


def _file(cache: Cache, key: str) -> Path:
    return cache.folder(Kind.COMPILED) / f"{key}.rebuild"
