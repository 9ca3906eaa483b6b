"""What the shards of one build tell its last job, and the unit times that balance them. Both lie in the store."""

import gzip
import heapq
import io
import json
import logging
import zlib
from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from shelf.building.parallel.progress import expected_seconds
from shelf.building.parallel.shard import Shard
from shelf.building.parallel.survey import Unit
from shelf.building.plan.cell import Cell
from shelf.building.plan.request import Request
from shelf.channels.objects import Entries
from shelf.signing.notes import Note
from shelf.signing.trust import Unsigned
from shelf_index.blobs import put_small
from shelf_index.errors import StoreError
from shelf_index.json_input import MAX_BYTES, parse_json
from shelf_index.stores import Store
from shelf_index.stores.base import PRIVATE

logger = logging.getLogger(__name__)


class ShardReport(BaseModel):
    run: str  # with which the last job gets direct hits
    units: list[Unit]
    objects: Entries  # that it left in the store


def part_of(units: Sequence[str], times: Mapping[str, float], shard: Shard) -> list[str]:
    """Longest first, each to the shard that has the least so far. Every shard works out the same parts."""
    seconds = expected_seconds(units, times)
    loads = [(0.0, number) for number in range(1, shard.of + 1)]
    own = []
    for unit in sorted(units, key=lambda unit: (-seconds[unit], unit)):
        load, number = heapq.heappop(loads)
        heapq.heappush(loads, (load + seconds[unit], number))
        if number == shard.number:
            own.append(unit)
    return own


class Reports:
    def __init__(self, store: Store, request: Request, cell: Cell) -> None:
        self._store = store
        self._request = request
        self._folder = f"{PRIVATE}shards/{cell.key}-{request.id}/"
        self._times = f"{PRIVATE}unit-times/{cell.id}.json"

    def unit_times(self) -> dict[str, float]:
        stored = self._store.read(self._times) if self._request.publish else None
        try:
            return {unit: float(seconds) for unit, seconds in parse_json(stored.data).items()} if stored else {}
        except (ValueError, TypeError, AttributeError):
            logger.warning("%s is damaged, so the units' times are unknown", self._times)
            return {}

    def keep_unit_times(self, known: Mapping[str, float], units: Sequence[Unit]) -> None:
        measured = {unit.id: unit.seconds for unit in units if unit.was_compiled}
        if measured and self._request.publish:
            kept = {unit.id: known[unit.id] for unit in units if unit.id in known}
            put_small(self._store, self._times, json.dumps(kept | measured).encode())

    def write(self, shard: Shard, report: ShardReport) -> None:
        note = Note(self._store, f"{self._folder}{shard.number}")
        put_small(self._store, note.key, note.sealed(gzip.compress(report.model_dump_json().encode())))

    def has(self, shard: Shard) -> bool:
        return self._store.stat(f"{self._folder}{shard.number}") is not None

    def read(self) -> list[ShardReport]:
        reports = []
        for key in self._keys():
            stored = self._store.read(key)
            if stored is None:
                continue
            try:
                with gzip.open(io.BytesIO(Note(self._store, key).believed(stored.data))) as text:
                    reports.append(ShardReport.model_validate_json(text.read(MAX_BYTES)))
            except Unsigned as error:
                logger.warning("%s, so its shard's units are compiled again", error.message)
            except (ValueError, OSError, EOFError, zlib.error):
                logger.warning("a report in %s is damaged, so its shard's units are listed again", self._folder)
        return reports

    def drop(self) -> None:
        try:
            for key in self._keys():
                self._store.delete(key)
        except StoreError as error:  # a publisher need not be allowed to delete
            logger.warning("the shards' reports stay in %s: %s", self._folder, error.message)

    def _keys(self) -> list[str]:
        return [item.key for item in self._store.walk(self._folder)] if self._request.shards else []
