"""Signed test results. A failure always counts, and any other result needs a signature."""

import logging
from collections.abc import Iterable

from msgspec.structs import replace

from shelf.signing.statements import Statement, as_plain, digests_in, name_for, read_statement, seal_statement
from shelf.signing.trust import Unsigned, keyring_of
from shelf_index.blobs import RESULT
from shelf_index.channel import Channel, Entry, Evidence
from shelf_index.state.evidence import TITLES

logger = logging.getLogger(__name__)

_KIND = "urn:shelf:result:v1"


def signed_results(channel: Channel, entry: Entry, results: Iterable[Evidence]) -> dict[str, bytes]:
    """A statement for each that needs one, and that this key has not signed yet, by its suffix."""
    keyring, statements = keyring_of(channel.store), {}
    for result in results:
        if keyring is None or result.status == "failed":
            continue
        suffix = name_for(keyring.own_id, as_plain(result), RESULT)
        if not _statement(channel, entry, result, suffix):
            statements[suffix] = seal_statement(channel.store, [entry], _KIND, as_plain(result))
    return statements


def proof_of_result(channel: Channel, entry: Entry, result: Evidence) -> dict[str, str]:
    """The digest of the statement that covers it, by its suffix. Empty if there is none."""
    keyring = keyring_of(channel.store)
    assert keyring
    for keyid in keyring.trusted_ids:
        suffix = name_for(keyid, as_plain(result), RESULT)
        if statement := _statement(channel, entry, result, suffix):
            return {suffix: statement.sha256}
    return {}


def with_believed_results(channel: Channel, entry: Entry, known: Iterable[Evidence] = ()) -> Entry:
    """Without the results that nobody has signed. Those that are `known` need no signature of their own."""
    if keyring_of(channel.store) is None:
        return entry
    results = []
    for result in entry.evidence:
        if result.status == "failed" or result in known or proof_of_result(channel, entry, result):
            results.append(result)
        elif result.status == "passed":
            logger.warning(
                "the %s of %s has no trusted signature, so it counts as not run", TITLES[result.kind], entry.filename
            )
    return replace(entry, evidence=tuple(results))


def _statement(channel: Channel, entry: Entry, result: Evidence, suffix: str) -> Statement | None:
    try:
        statement = read_statement(channel.store, entry.path(channel.name) + suffix, _KIND, "a result")
    except Unsigned:
        return None
    if statement is None or digests_in(statement.subjects) != {entry.filename: entry.sha256}:
        return None
    return statement if statement.predicate == as_plain(result) else None
