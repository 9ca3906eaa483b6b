"""Signed files. A statement covers a file's bytes, what the state says that it is, and the small files beside it.

A build's statement is its provenance. For any other file, a key only vouches.
"""

import dataclasses
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from shelf.signing import provenance
from shelf.signing.provenance import Making
from shelf.signing.results import signed_results, with_believed_results
from shelf.signing.statements import as_plain, descriptors, digests_in, name_for, read_statement, seal_statement
from shelf.signing.trust import Unsigned, keyring_of
from shelf_index import blobs
from shelf_index.blobs import Upload
from shelf_index.channel import Channel, Entry, now
from shelf_index.errors import Conflict
from shelf_index.json_input import parse_json
from shelf_index.state.changes import with_declarations
from shelf_index.stores import Store
from shelf_index.stores.base import sha256_of

_VOUCHED = "urn:shelf:file:v1"
_CAN_CHANGE = (
    "published_at",
    "by",
    "evidence",
    "serial",
    "yanked",
    "yank_serial",
    "collecting",
    "replaced",
)
_HINT = "Build it again, or publish it again with the key. `shelf release sign TAG` signs an older release's files"
_WHOLE: WeakKeyDictionary[Store, set[str]] = WeakKeyDictionary()  # the blobs that this run has read


@dataclass(frozen=True)
class Proof:
    statement: dict[str, str]  # its own digest, by its suffix
    companions: dict[str, str]  # the digest of each small file, by its suffix
    made_with: frozenset[str]  # the names of all files of its build


def proof_of(channel: Channel, entry: Entry) -> Proof | None:
    """None where no signature is needed. Raises Unsigned."""
    keyring = keyring_of(channel.store)
    if keyring is None:
        return None
    facts, doubt = _facts(channel, entry), ""
    places = {blobs.of_the_build(entry, blobs.PROVENANCE): provenance.KIND} if entry.recipe else {}
    places |= {name_for(keyid, facts, blobs.VOUCHER): _VOUCHED for keyid in keyring.trusted_ids}
    for suffix, kind in places.items():
        try:
            if proof := _proof_at(channel, entry, suffix, kind):
                return proof
        except Unsigned as error:
            doubt = doubt or error.message
    raise Unsigned(doubt or f"{entry.filename} is not signed by a trusted key", _HINT)


def doubt_about(channel: Channel, entry: Entry) -> str:
    """Why it is not believed. Empty if it is."""
    try:
        proof_of(channel, entry)
    except Unsigned as error:
        return error.message
    return ""


def believed_file(channel: Channel, entry: Entry) -> Entry:
    """With only the results that count. Raises Unsigned."""
    proof_of(channel, entry)
    return with_believed_results(channel, entry)


def reusable(channel: Channel, files: Sequence[Entry]) -> tuple[Entry, ...]:
    """The files of one build, if all are there and each has the very bytes that were signed. Raises Unsigned."""
    for entry in files:
        proof = proof_of(channel, entry)
        if proof is None:
            return tuple(files)
        if missing := proof.made_with - {file.filename for file in files}:
            raise Unsigned(f"{min(missing)} is gone from the build that made {entry.filename}")
        _require_whole(channel, entry, proof)
    return tuple(with_believed_results(channel, entry) for entry in files)


def is_reusable(channel: Channel, files: Sequence[Entry]) -> bool:
    try:
        reusable(channel, files)
    except Unsigned:
        return False
    return True


def read_companion(channel: Channel, entry: Entry, suffix: str) -> bytes | None:
    """None if the store has none. Raises Unsigned."""
    return _companion(channel, entry, suffix, proof_of(channel, entry))


def believed_record(channel: Channel, entry: Entry) -> dict[str, Any] | None:
    if keyring_of(channel.store) is None or entry.recipe is None:
        return channel.build_record(entry)
    return dict(parse_json(read_companion(channel, entry, blobs.record_suffix(entry)) or b"{}"))


@contextmanager
def believed_zip(channel: Channel, entry: Entry) -> Iterator[zipfile.ZipFile]:
    """No signature covers a part of a file, so where one is needed the whole wheel is read."""
    if keyring_of(channel.store) is None:
        with blobs.open_zip(channel.store, channel.name, entry) as archive:
            yield archive
        return
    with (
        tempfile.TemporaryDirectory(prefix="shelf-") as folder,
        zipfile.ZipFile(channel.download(entry, Path(folder))) as archive,
    ):
        yield archive


def signed_uploads(channel: Channel, uploads: Sequence[Upload], by: str, making: Making | None = None) -> list[Upload]:
    """With their statements, for the channel. With `making`, they are all the files of one build."""
    if keyring_of(channel.store) is None:
        return list(uploads)
    state, signed = channel.read(), []
    for upload in uploads:
        known = state.up_to_date(upload.entry)
        recorded = with_declarations(known, upload.entry)
        if proof := _any_proof(channel, [known]):
            signed.append(_beside_earlier(channel, upload, recorded, proof, by))
        elif differing := _differences(_facts(channel, recorded), _facts(channel, upload.entry)):
            raise Conflict(
                f"{channel.name} has {known.filename} unsigned, and says otherwise of its {differing}",
                "Publish it with the same --unused and --jit as before, or with --stamp",
            )
        else:
            signed.append(_first_signed(channel, upload, by, making, [each.entry for each in uploads]))
    return signed


def signed_for_release(channel: Channel, upload: Upload, by: str) -> Upload:
    """A file that joins one release alone, and is there what its own entry says."""
    entry = upload.entry
    known = channel.read().by_short_digest.get(entry.short_digest, entry)
    is_same = known.path(channel.name) == entry.path(channel.name)
    if proof := _any_proof(channel, [entry, known] if is_same else [entry]):
        return _beside_earlier(channel, upload, entry, proof, by)
    return _first_signed(channel, upload, by, None, [entry])


def voucher(channel: Channel, entry: Entry, companions: Mapping[str, str], by: str) -> dict[str, bytes]:
    """A statement by its suffix, unless this key has vouched for the file already."""
    keyring, facts = keyring_of(channel.store), _facts(channel, entry)
    assert keyring
    suffix = name_for(keyring.own_id, facts, blobs.VOUCHER)
    with suppress(Unsigned):
        if _proof_at(channel, entry, suffix, _VOUCHED):
            return {}
    predicate = {"by": by, "at": now(), "file": facts, "byproducts": descriptors(_named(entry, companions))}
    return {suffix: seal_statement(channel.store, [entry], _VOUCHED, predicate)}


def _any_proof(channel: Channel, entries: Sequence[Entry]) -> Proof | None:
    for entry in entries:
        with suppress(Unsigned):
            return proof_of(channel, entry)
    return None


def _first_signed(channel: Channel, upload: Upload, by: str, making: Making | None, made: Sequence[Entry]) -> Upload:
    entry, small = upload.entry, upload.sidecars()
    companions = {suffix: sha256_of([data]) for suffix, data in small.items()}
    if making is None:
        return _carrying(channel, upload, small | voucher(channel, entry, companions, by))
    predicate = provenance.predicate(making, by, _facts(channel, entry), _named(entry, companions))
    sealed = seal_statement(channel.store, made, provenance.KIND, predicate)
    return _carrying(channel, upload, small | {blobs.of_the_build(entry, blobs.PROVENANCE): sealed})


def _beside_earlier(channel: Channel, upload: Upload, recorded: Entry, proof: Proof, by: str) -> Upload:
    """Releases have signed the small files that these bytes have, so none is replaced by another."""
    files = {
        suffix: data for suffix, data in upload.sidecars().items() if sha256_of([data]) == proof.companions.get(suffix)
    }
    if not _any_proof(channel, [recorded]):
        files |= voucher(channel, recorded, proof.companions, by)
    return _carrying(channel, upload, files)


def _carrying(channel: Channel, upload: Upload, files: Mapping[str, bytes]) -> Upload:
    attached = {**files, **signed_results(channel, upload.entry, upload.entry.evidence)}
    return dataclasses.replace(upload, metadata=None, record=None, kernels=None, attached=attached)


def _proof_at(channel: Channel, entry: Entry, suffix: str, kind: str) -> Proof | None:
    statement = read_statement(channel.store, entry.path(channel.name) + suffix, kind, entry.filename)
    if statement is None:
        return None
    if kind == _VOUCHED:
        facts, byproducts = statement.predicate["file"], digests_in(statement.predicate["byproducts"])
    else:
        facts, byproducts = provenance.claims_in(statement.predicate)
    if differing := _differences(facts, _facts(channel, entry)):
        raise Unsigned(f"{entry.filename} was signed with another {differing} than the store gives it")
    companions = {name.removeprefix(entry.filename): digest for name, digest in byproducts.items()}
    return Proof({suffix: statement.sha256}, companions, frozenset(digests_in(statement.subjects)))


def _companion(channel: Channel, entry: Entry, suffix: str, proof: Proof | None) -> bytes | None:
    stored, name = channel.store.read(entry.path(channel.name) + suffix), entry.filename + suffix
    if proof and stored and suffix not in proof.companions:
        raise Unsigned(f"{name} is not signed", "A key can only vouch for an older file's bytes, so build it again")
    if proof and proof.companions.get(suffix) != (stored and sha256_of([stored.data])):
        raise Unsigned(f"{name} is {'not as it was signed' if stored else 'missing'}", "Restore it from a backup")
    return stored.data if stored else None


def _require_whole(channel: Channel, entry: Entry, proof: Proof) -> None:
    store, key = channel.store, entry.path(channel.name)
    whole = _WHOLE.setdefault(store, set())
    if key in whole or entry.yanked is not None:
        return
    if store.stat(key) is None or not blobs.is_whole(store, key, entry):
        raise Unsigned(f"{entry.filename} does not have the bytes that were signed")
    for suffix in proof.companions:
        _companion(channel, entry, suffix, proof)
    whole.add(key)


def _facts(channel: Channel, entry: Entry) -> dict[str, Any]:
    facts = {name: value for name, value in as_plain(entry).items() if name not in _CAN_CHANGE}
    return facts | {"channel": channel.name, "unused": sorted(set(entry.unused or ()))}


def _differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> str:
    return ", ".join(name for name in sorted({*one, *other}) if one.get(name) != other.get(name))


def _named(entry: Entry, companions: Mapping[str, str]) -> dict[str, str]:
    return {entry.filename + suffix: digest for suffix, digest in companions.items()}
