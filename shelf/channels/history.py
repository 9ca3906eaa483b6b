"""What the store remembers of a recipe's builds: which key gave which files, and for which plan.

A build that gives a published payload leaves no wheel of its own, so this is its only trace. Losing it costs a build.
"""

import logging
from contextlib import suppress

from pydantic import BaseModel, TypeAdapter

from shelf.signing.notes import Note
from shelf.signing.trust import Unsigned
from shelf_index.stores import ConditionFailed, Store
from shelf_index.stores.base import PRIVATE
from shelf_index.stores.retry import attempts

logger = logging.getLogger(__name__)

HISTORY = f"{PRIVATE}builds/"
_MOST_KEPT = 200  # for each recipe and channel


class PastBuild(BaseModel):
    key: str
    python: str
    plan: str = ""
    at: str
    files: list[str] = []  # the filename of its wheel, or the slots of its assets
    siblings: dict[str, str] = {}
    requirements: dict[str, str] = {}
    cache_id: str = ""  # the part of the compiler cache that the recipe's last --rebuild started


_BUILDS = TypeAdapter(list[PastBuild])


def past_builds(store: Store, channel: str, recipe: str) -> list[PastBuild]:
    """Newest first."""
    return _read(store, _key(channel, recipe))[0]


def remember_build(store: Store, channel: str, recipe: str, build: PastBuild) -> None:
    key = _key(channel, recipe)
    for _ in attempts(key):
        builds, etag = _read(store, key)
        if build in builds:
            return
        with suppress(ConditionFailed):
            store.write(key, Note(store, key).sealed(_BUILDS.dump_json([build, *builds][:_MOST_KEPT])), replaces=etag)
            return


def _read(store: Store, key: str) -> tuple[list[PastBuild], str | None]:
    stored = store.read(key)
    if stored is None:
        return [], None
    try:
        return _BUILDS.validate_json(Note(store, key).believed(stored.data)), stored.etag
    except Unsigned as error:
        logger.debug("%s, so only each wheel's own key counts", error.message)
        return [], stored.etag
    except ValueError:
        logger.warning("%s is damaged, so some wheels may be built again", key)
        return [], stored.etag


def _key(channel: str, recipe: str) -> str:
    return f"{HISTORY}{channel}/{recipe}.json"
