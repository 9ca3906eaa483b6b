"""Opens the configured store, and finds what a name stands for in it."""

import logging
import os
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from weakref import WeakKeyDictionary

from shelf.channels.names import stored_name
from shelf.config.settings import Settings
from shelf.signing.trust import hold_to
from shelf.support.secrets import SIGNING_KEY, scrub
from shelf_index.channel import Named, channel_exists, list_channels, look_up, unknown_name
from shelf_index.channel_list import NoChannelList
from shelf_index.errors import ShelfError, UsageError
from shelf_index.names import is_name
from shelf_index.stores import Store, open_location
from shelf_index.stores.probe import prove

logger = logging.getLogger(__name__)

_OPEN: WeakKeyDictionary[Settings, Store] = WeakKeyDictionary()


def open_store(settings: Settings) -> Store:
    """The same one for the same settings: an S3 client is slow to make."""
    if settings not in _OPEN:
        store = _open_address(settings.store) if _is_address(settings.store) else open_location(settings.store)
        store.is_expected = _is_the_projects_own(settings)
        if settings.keys:
            hold_to(store, settings.keys)
        elif os.environ.get(SIGNING_KEY, "").strip():
            logger.warning("%s is set, but shelf.toml has no [signing], so nothing is signed", SIGNING_KEY)
        _OPEN[settings] = store
    return _OPEN[settings]


def require_writable(settings: Settings, command: str) -> None:
    """Contacts nothing, so a command can ask before it does any work."""
    if _is_address(settings.store):
        raise UsageError(
            f"`shelf {command}` cannot work on {open_store(settings).location}: an address can only be read, "
            "and can neither be written to nor list its files",
            "Give --store the folder or s3://bucket/prefix behind it",
        )


def _is_address(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def _open_address(location: str) -> Store:
    # requests takes a tenth of a second to import, which a folder is spared.
    session = import_module("shelf.support.http").http_session()
    store: Store = import_module("shelf_index.stores.web").WebStore(location, session)
    return store


def _is_the_projects_own(settings: Settings) -> bool:
    """The default store, or a folder that shelf.toml names inside the project. No disk can be missing there."""
    configured = settings.root / (settings.file.store or ".shelf/store")
    return Path(settings.store) == configured and configured.is_relative_to(settings.root)


def check_writable(store: Store) -> None:
    """A StoreError unless the store can be reached, written and trusted."""
    prove(store)


def storable(text: str) -> str:
    """A user's reason or note, without secrets, and without the surrogates of an argument that was not UTF-8."""
    return scrub(text.encode(errors="replace").decode())


def find(store: Store, text: str) -> Named:
    """What a name stands for; a UsageError with the nearest name if it stands for nothing."""
    name = stored_name(store, text)
    spellings = [name, name.lower()]
    if is_name(text):
        spellings.insert(0, text)  # the last part of an alias can look like an arch
    for spelling in dict.fromkeys(spellings):
        if found := look_up(store, spelling):
            return found
    try:
        raise unknown_name(store, name)
    except NoChannelList as error:
        raise UsageError(
            f"there is no channel, release or alias called {name}, and {error.message}", error.hint
        ) from None


def absence(store: Store, channel: str) -> str | None:
    """Says that a channel does not exist, and names a near one. It is only a hint, so a store that fails gives none."""
    try:
        if channel_exists(store, channel):
            return None
        channels = {name.lower(): name for name in list_channels(store)}
    except ShelfError as error:
        logger.debug("Cannot tell whether %s exists: %s", channel, error)
        return None
    notice = f"There is no channel {channel} yet"
    if near := get_close_matches(channel.lower(), channels, n=1, cutoff=0.75):
        return f"{notice}; the nearest is {channels[near[0]]}"
    return notice
