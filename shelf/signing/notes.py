"""Signs what builders leave for each other under _private/. Each is one file, which a swap replaces whole."""

import base64
from dataclasses import dataclass

from shelf.signing.trust import Unsigned, keyring_of, lacks_key
from shelf_index.json_input import parse_json
from shelf_index.stores import Store

_ENVELOPE = b'{"payload": "'


@dataclass(frozen=True)
class Note:
    store: Store
    key: str

    def sealed(self, content: bytes) -> bytes:
        """What to write."""
        keyring = keyring_of(self.store)
        if keyring is None or lacks_key(self.store):
            return content
        return keyring.seal(self._kind, content)

    def believed(self, stored: bytes) -> bytes:
        """The content. Raises Unsigned, or a ValueError if it is damaged."""
        keyring = keyring_of(self.store)
        if keyring is None:
            return unchecked(stored)
        if not stored.startswith(_ENVELOPE):
            raise Unsigned(f"{self.key} is not signed")
        try:
            return keyring.unseal(self._kind, stored)[0]
        except ValueError as error:
            raise Unsigned(f"the signature of {self.key} {error}") from None

    @property
    def _kind(self) -> str:
        """It holds the key, so that one note cannot stand for another."""
        return f"application/vnd.shelf.note; key={self.key}"


def unchecked(stored: bytes) -> bytes:
    """A note's content, whoever wrote it."""
    if not stored.startswith(_ENVELOPE):
        return stored
    return base64.b64decode(str(parse_json(stored)["payload"]))
