"""The tokens that a server accepts. The store holds only their hashes, under its private prefix.

The file stays when the last token is revoked: that it exists is what keeps a server closed.
"""

import hashlib
import re
import secrets
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec

from shelf_index.channel import now
from shelf_index.errors import Conflict, StoreError, UsageError, did_you_mean
from shelf_index.json_input import checked_json
from shelf_index.state.base import Record
from shelf_index.stores import PRIVATE, ConditionFailed, Store, Stored
from shelf_index.stores.retry import attempts

FORMAT = 1
KEY = f"{PRIVATE}tokens.json"
USER = "__token__"

_PREFIX = "shelf_"  # lets a secret scanner know one
_SECRET = re.compile(_PREFIX.encode() + rb"[0-9a-f]{64}(?![0-9a-z])")
_PART_OF_A_SECRET = re.compile(_PREFIX + "[0-9a-f]{16}|[0-9a-f]{64}", re.IGNORECASE)
_PADDING = " \t\r\n\ufeff\xa0"  # what `$(cat file)` and pasting leave around a word
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")


class Token(Record, frozen=True):
    name: str
    sha256: str  # of 256 random bits, so it needs neither salt nor a slow hash
    created_at: str
    upload: bool = False
    channels: tuple[str, ...] = ()  # empty for all
    expires_at: str | None = None

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= now()

    def covers(self, channel: str) -> bool:
        return not self.channels or channel in self.channels


class _File(Record, frozen=True):
    format: int
    generation: int  # keeps the file from returning to an earlier ETag
    tokens: tuple[Token, ...]


def digest(pasted: bytes) -> str:
    """Of the token alone, whatever came with it: a line end, a byte-order mark, quotes, or the URL that held it."""
    found = _SECRET.search(pasted.lower())
    return hashlib.sha256(found[0] if found else pasted).hexdigest()


def read_tokens(store: Store) -> tuple[Token, ...] | None:
    """None if the store has never had one."""
    stored = store.read(KEY)
    return _decode(store, stored).tokens if stored else None


def create_token(
    store: Store, name: str, *, upload: bool = False, channels: Iterable[str] = (), expires_at: str | None = None
) -> tuple[Token, str]:
    """Gives the record, and the secret, which cannot be had again."""
    name = name.strip(_PADDING)
    if _PART_OF_A_SECRET.search(name):
        raise UsageError("That is a token and not a token's name", "See the names with `shelf token list`")
    if not _NAME.fullmatch(name):
        raise UsageError(f"{name!r} cannot name a token", "Use up to 64 letters, digits and . _ @ -, as in ci-images")
    secret = _PREFIX + secrets.token_hex(32)
    token = Token(name, digest(secret.encode()), now(), upload, tuple(sorted(set(channels))), expires_at)

    def add(tokens: tuple[Token, ...]) -> tuple[Token, ...]:
        if token in tokens:  # the reply to our write was lost
            return tokens
        if any(other.name == name for other in tokens):
            raise Conflict(f"A token called {name} exists", f"Choose another name, or run `shelf token revoke {name}`")
        return (*tokens, token)

    _update(store, add)
    return token, secret


def revoke_token(store: Store, name_or_secret: str) -> Token:
    tokens = read_tokens(store) or ()
    name_or_secret = name_or_secret.strip(_PADDING)
    pasted = name_or_secret.encode(errors="replace")
    if len(set(_SECRET.findall(pasted.lower()))) > 1:
        raise UsageError("That is several tokens, and none was revoked", "Revoke one at a time")
    leaked = digest(pasted)
    token = next((token for token in tokens if name_or_secret == token.name or leaked == token.sha256), None)
    if token is None:
        if _PART_OF_A_SECRET.search(name_or_secret):  # messages repeat names, and must never repeat a token
            raise UsageError(
                f"{store.location} has no such token: it is cut short, revoked already, or another store's",
                "See the names with `shelf token list`",
            )
        hint = did_you_mean(name_or_secret, (token.name for token in tokens)) or "It has none"
        raise UsageError(f"{store.location} has no token called {name_or_secret}", hint)
    _update(store, lambda tokens: tuple(other for other in tokens if other != token))
    return token


def _update(store: Store, change: Callable[[tuple[Token, ...]], tuple[Token, ...]]) -> None:
    for _ in attempts(KEY):
        stored = store.read(KEY)
        old = _decode(store, stored) if stored else _File(FORMAT, 0, ())
        tokens = change(old.tokens)
        if tokens == old.tokens:
            return
        with suppress(ConditionFailed):
            data = msgspec.json.encode(_File(FORMAT, old.generation + 1, tokens))
            store.write(KEY, data, replaces=stored.etag if stored else None)
            return


def _decode(store: Store, stored: Stored) -> _File:
    where = f"{store.location}/{KEY}"
    try:
        content = msgspec.json.decode(checked_json(stored.data))
        if isinstance(content, dict) and isinstance(found := content.get("format"), int) and found > FORMAT:
            raise StoreError(f"{where} has the newer format {found}, and this shelf knows {FORMAT}", "Upgrade shelf")
        return msgspec.convert(content, _File)
    except (msgspec.DecodeError, ValueError) as error:
        hint = "Restore it, or stop the servers, delete it and create the tokens again"
        raise StoreError(f"{where} is damaged: {error}", hint) from error
