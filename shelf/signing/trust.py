"""Which keys go with an open store. Without any, all is believed and nothing is signed."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from shelf.config.signing import Keys
from shelf.support.extras import import_with_extra
from shelf_index.errors import Refused
from shelf_index.stores import Store

if TYPE_CHECKING:
    from shelf.signing.keys import Keyring

_KEYS: WeakKeyDictionary[Store, Keys] = WeakKeyDictionary()
_KEYRINGS: "WeakKeyDictionary[Store, Keyring]" = WeakKeyDictionary()


class Unsigned(Refused):
    """No trusted key stands behind something in the store."""


class Altered(Unsigned):
    """A trusted key has signed it, and it has changed since."""


def hold_to(store: Store, keys: Keys) -> None:
    _KEYS[store] = keys


def keyring_of(store: Store) -> "Keyring | None":
    """Made on first use, since its libraries are slow to import."""
    if store in _KEYS and store not in _KEYRINGS:
        _KEYRINGS[store] = import_with_extra("shelf.signing.keys", "signing", "Signing").Keyring(_KEYS[store])
    return _KEYRINGS.get(store)


def lacks_key(store: Store) -> bool:
    """Whether what this machine wrote would not count."""
    return store in _KEYS and _KEYS[store].private is None


def require_key(store: Store, action: str) -> None:
    if keyring := keyring_of(store):
        keyring.require_key(action)
