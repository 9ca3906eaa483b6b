"""Writes pages so that a stale writer never wins: the page's ETag is read first, then the state, then the write.

The channel's root page is written last, so its generation says how far all the other pages have come. Whoever runs
next renders what has changed since, and so finishes the work of anyone who died.
"""

import re
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby
from pathlib import PurePath
from typing import TypeVar

from shelf_index.channel_list import refresh_channel_list
from shelf_index.pages.layout import Group, Layout, Pages, names_changed_since
from shelf_index.pages.source import Source
from shelf_index.people.pages import FRONT_PAGE, front_page
from shelf_index.state.channel_state import ChannelState
from shelf_index.state.formats import is_older_front_page
from shelf_index.stores import ConditionFailed, Store, Stored
from shelf_index.stores.base import REQUESTS_IN_FLIGHT
from shelf_index.stores.retry import attempts

ReadState = Callable[[], ChannelState]
ReadAll = Callable[[], list[ChannelState]]
Seen = Mapping[str, Stored | None]
IsNew = Callable[[str], bool]
T = TypeVar("T")

_MANY_GROUPS = 4
_MOST_AT_ONCE = 12
_GENERATION = re.compile(rb'<meta name="shelf:generation" content="(\d+)">')


def catch_up(
    source: Source,
    read_all: ReadAll,
    *,
    everything: bool = False,
    state: ChannelState | None = None,
    before: ChannelState | None = None,
) -> None:
    """Returns once every page is at least as new as the state is now. `everything` distrusts the root page.

    It takes fewer requests with the `state` that the caller has just committed, and one from `before` that.
    """
    store, layout = source.store, Layout(source)
    keys = layout.root_keys()
    goal = state.generation if state else None
    for _ in attempts(keys[-1]):
        seen = _together(store.read, keys)
        reached = [_generation_of(copy) for copy in seen.values()]
        if state is None or state.generation < max(reached):
            state = source.read()
        goal = goal or state.generation
        done = 0 if everything else min(reached)
        if done >= goal:
            return
        stages, unread = layout.stages(state, done), _new_since(before, state)
        if not _write_at_once(source, stages, state, unread):
            for stage in stages:
                _refresh_each(store, stage, state, source.read, unread)
        if not done:
            refresh_channel_list(store)
        if not done or names_changed_since(state, done):
            refresh_front_page(store, read_all)
        if _write_pages(store, layout.root_pages(state), seen):
            return
        state = before = None


def _new_since(before: ChannelState | None, state: ChannelState) -> IsNew:
    """Tells the keys that should not exist yet. They need no read, since a write with no ETag can only create."""

    if before is None:
        return _none_is_new

    def is_new(key: str) -> bool:
        name, _, path = key.partition("/")
        if name != state.name:
            return before.tag_of(name) is None
        return path.startswith("files/") and PurePath(path).stem not in before.file_pages

    return is_new


def _none_is_new(key: str) -> bool:
    return False


def _write_at_once(source: Source, stages: list[list[Group]], state: ChannelState, unread: IsNew) -> bool:
    """A usual change has few pages, and one look at the state serves them all. False if that did not do."""
    groups = list(chain.from_iterable(stages))
    if len(groups) > _MOST_AT_ONCE:
        return False
    pages: Pages = {}
    for group in groups:
        pages |= group(state)
    seen = _read(source.store, pages, unread)
    return source.read() is state and _write_pages(source.store, pages, seen)


def generation_reached(store: Store, channel: str) -> int:
    return _generation_of(store.read(f"{channel}/simple/index.html"))


def _refresh_each(store: Store, groups: list[Group], state: ChannelState, read_state: ReadState, unread: IsNew) -> None:
    if len(groups) < _MANY_GROUPS:
        for group in groups:
            _refresh(store, group, state, read_state, unread)
        return
    with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
        list(pool.map(lambda group: _refresh(store, group, state, read_state, unread), groups))


def _read(store: Store, pages: Pages, unread: IsNew) -> Seen:
    keys = [key for key in pages if not unread(key)]
    return dict.fromkeys(pages) | (_together(store.read, keys) if keys else {})


def _together(request: Callable[[str], T], keys: Collection[str]) -> dict[str, T]:
    """Makes requests side by side: against a bucket, most of their time is waiting."""
    *others, last = keys  # the last is made here, so a single one needs no thread
    with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
        replies = pool.map(request, others)
        return {last: request(last)} | dict(zip(others, replies, strict=True))


def _stale(pages: Pages, seen: Seen) -> list[str]:
    return [key for key, data in pages.items() if (old := seen[key]) is None or old.data != data]


def _write_pages(store: Store, pages: Pages, seen: Seen) -> bool:
    """Writes the stale pages in order, and the copies of one page together. False if another writer came first."""

    def write(key: str) -> None:
        store.write(key, pages[key], replaces=old.etag if (old := seen[key]) else None)

    try:
        for _, copies in groupby(_stale(pages, seen), pages.get):
            _together(write, list(copies))
    except ConditionFailed:
        return False
    return True


def _refresh(store: Store, group: Group, state: ChannelState, read_state: ReadState, unread: IsNew) -> None:
    pages = group(state)
    if not pages:
        return
    for _ in attempts(next(iter(pages))):
        seen, unread = _read(store, pages, unread), _none_is_new
        if not _stale(pages, seen):
            return
        if (latest := read_state()) is not state:
            state, pages = latest, group(latest)
        if pages.keys() <= seen.keys() and _write_pages(store, pages, seen):
            return


def refresh_front_page(store: Store, read_all: ReadAll) -> None:
    for _ in attempts(FRONT_PAGE):
        seen = store.read(FRONT_PAGE)
        if seen and not (_GENERATION.search(seen.data) or is_older_front_page(seen.data)):
            return  # the store is part of a site that has its own
        if _write_pages(store, {FRONT_PAGE: front_page(read_all())}, {FRONT_PAGE: seen}):
            return


def _generation_of(page: Stored | None) -> int:
    match = _GENERATION.search(page.data) if page else None
    return int(match[1]) if match else 0
