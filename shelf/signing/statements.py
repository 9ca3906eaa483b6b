"""in-toto statements: a signed claim about files, which names them by their digests."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from shelf.signing.trust import Unsigned, keyring_of
from shelf_index.json_input import parse_json
from shelf_index.state.records import Entry
from shelf_index.stores import Store
from shelf_index.stores.base import is_blob, sha256_of

IN_TOTO = "application/vnd.in-toto+json"


@dataclass(frozen=True)
class Statement:
    """One whose signature is good."""

    subjects: list[dict[str, Any]]
    predicate: dict[str, Any]
    signers: list[str]
    sealed: bytes

    @property
    def sha256(self) -> str:
        return sha256_of([self.sealed])


_READ: WeakKeyDictionary[Store, dict[tuple[str, str], Statement]] = WeakKeyDictionary()  # those that never change


def seal_statement(store: Store, files: Iterable[Entry], kind: str, predicate: Mapping[str, Any]) -> bytes:
    keyring = keyring_of(store)
    assert keyring
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": descriptors({file.filename: file.sha256 for file in files}),
        "predicateType": kind,
        "predicate": predicate,
    }
    return keyring.seal(IN_TOTO, json.dumps(statement).encode())


def read_statement(store: Store, key: str, kind: str, subject: str) -> Statement | None:
    """None if there is no such file. `subject` is what messages call the thing that it is about."""
    keyring, known = keyring_of(store), _READ.setdefault(store, {})
    assert keyring
    if (key, kind) in known:
        return known[key, kind]
    stored = store.read(key)
    if stored is None:
        return None
    try:
        payload, signers = keyring.unseal(IN_TOTO, stored.data)
    except ValueError as error:
        raise Unsigned(f"the signature of {subject} {error}") from None
    statement = parse_json(payload)
    if statement.get("predicateType") != kind:
        raise Unsigned(f"the signature of {subject} is for something else")
    good = Statement(statement["subject"], statement["predicate"], signers, stored.data)
    if is_blob(key):
        known[key, kind] = good
    return good


def descriptors(digests: Mapping[str, str]) -> list[dict[str, Any]]:
    return [{"name": name, "digest": {"sha256": digest}} for name, digest in digests.items()]


def digests_in(listed: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    return {each["name"]: each["digest"]["sha256"] for each in listed}


def as_plain(record: object) -> Any:
    """As it reads back from a statement."""
    return json.loads(msgspec.json.encode(record))


def name_for(keyid: str, claim: object, suffix: str) -> str:
    """A suffix that only this key and this claim have, so that no statement is ever rewritten."""
    digest = sha256_of([json.dumps([keyid, claim], sort_keys=True).encode()])
    return f".{digest[:12]}{suffix}"
