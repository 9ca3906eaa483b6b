"""A release's statement. It covers the tag, the verdict and every file, and names no address."""

import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from shelf.signing.files import Proof, believed_file, proof_of
from shelf.signing.results import proof_of_result, with_believed_results
from shelf.signing.statements import as_plain, descriptors, digests_in, read_statement, seal_statement
from shelf.signing.trust import Altered, Unsigned, keyring_of
from shelf_index import blobs
from shelf_index.channel import Channel, ChannelState, Entry, Named
from shelf_index.names import statement_key
from shelf_index.state.changes import with_released, with_wheels
from shelf_index.state.evidence import merged
from shelf_index.state.records import Release, terms_of
from shelf_index.stores.base import REQUESTS_IN_FLIGHT, sha256_of

KIND = "urn:shelf:release:v1"
# Nobody signs the address, and it is written into lock files.
_ADDRESS = re.compile(r"(https?|file)://[\w.~:/%\[\]+@=,-]*", re.ASCII)


@dataclass(frozen=True)
class ReleaseProof:
    signers: list[str]
    companions: dict[str, str]  # the digest of each file beside its wheels and assets, by its path in the store
    sealed: bytes


def seal_release(channel: Channel, release: Release) -> bytes:
    """Each of its files must be in the store with its own statement, but for dependencies."""
    companions: dict[str, str] = {}
    with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
        for found in pool.map(lambda entry: _companions_of(channel, entry), release.files):
            companions |= found
    predicate = {"release": _facts(release), "byproducts": descriptors(companions)}
    return seal_statement(channel.store, release.files, KIND, predicate)


def proof_of_release(channel: Channel, release: Release) -> ReleaseProof | None:
    """None where no signature is needed. Raises Unsigned."""
    if keyring_of(channel.store) is None:
        return None
    tag = release.tag
    hint = f"If it is as you released it, sign it: shelf release sign {tag}"
    try:
        statement = read_statement(channel.store, statement_key(tag), KIND, tag)
    except Unsigned as error:
        raise Unsigned(error.message, hint) from None
    if statement is None:
        raise Unsigned(f"{tag} is not signed", hint)
    signed, hint = statement.predicate["release"], "Restore it from a backup, and find out who can write to the store"
    if signed["tag"] != tag:
        raise Altered(f"the signature of {tag} is that of {signed['tag']}", hint)
    if differing := list(_differences(signed, _facts(release))):
        raise Altered(f"{tag} is not as it was signed; it differs in {', '.join(differing)}", hint)
    if not _ADDRESS.fullmatch(release.base_url):
        raise Altered(f"the address of {tag} is no plain URL", "Set the public URL, and run `shelf fsck --fix`")
    return ReleaseProof(statement.signers, digests_in(statement.predicate["byproducts"]), statement.sealed)


def believed(named: Named) -> Named:
    """With a state that says of its files only what is signed, and the bad news. Raises Unsigned."""
    channel, state, release = named.channel, named.state, named.release
    if keyring_of(channel.store) is None:
        return named
    if release is None:
        return Named(named.name, channel, with_wheels(state, [believed_file(channel, each) for each in named.entries]))
    return Named(named.name, channel, _as_signed(channel, state, [release], [_signers(channel, release)]))


def judged(named: Named) -> Named:
    """For a command that only shows it. A release that is not believed says so in its soundness."""
    if named.release is None:
        return named
    return Named(named.name, named.channel, judged_state(named.channel, named.state, [named.release.tag]))


def judged_state(channel: Channel, state: ChannelState, tags: Iterable[str]) -> ChannelState:
    def outcome(release: Release) -> list[str] | Unsigned:
        try:
            return _signers(channel, release)
        except Unsigned as error:
            return error

    if keyring_of(channel.store) is None:
        return state
    releases = channel.release_files.get_all(state, tags)
    with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
        return _as_signed(channel, state, releases, list(pool.map(outcome, releases)))


def _signers(channel: Channel, release: Release) -> list[str]:
    proof = proof_of_release(channel, release)
    assert proof
    return proof.signers


def _as_signed(
    channel: Channel, state: ChannelState, releases: Sequence[Release], outcomes: Sequence[list[str] | Unsigned]
) -> ChannelState:
    summaries, files = dict(state.releases), dict[str, Entry]()
    for release, outcome in zip(releases, outcomes, strict=True):
        summary = summaries[release.tag]
        if isinstance(outcome, Unsigned):
            summaries[release.tag] = replace(summary, doubt=outcome.message)
            continue
        summaries[release.tag] = replace(summary, signed_by=tuple(sorted(outcome)), terms=terms_of(release))
        files |= {entry.path(channel.name): entry for entry in release.files}
    for entry in files.values():
        state = _with_file_as_signed(channel, state, entry)
    return replace(state, releases=summaries)


def _with_file_as_signed(channel: Channel, state: ChannelState, signed: Entry) -> ChannelState:
    live = state.up_to_date(signed)
    if live == signed:
        return state
    since = with_believed_results(channel, replace(signed, evidence=live.evidence), signed.evidence).evidence
    fate = {name: getattr(live, name) for name in ("serial", "yanked", "yank_serial", "collecting", "replaced")}
    entry = replace(signed, evidence=merged(signed.evidence, since), **fate)
    if state.find(signed.filename) == live:
        return with_wheels(state, [entry])
    path = f"{signed.sha256}/{signed.filename}"
    return with_released(state, path, entry) if path in state.released else state


def _companions_of(channel: Channel, entry: Entry) -> dict[str, str]:
    key = entry.path(channel.name)
    digests = {file.suffix: file.sha256 for file in entry.debug}
    if entry.metadata_sha256:
        digests[blobs.METADATA] = entry.metadata_sha256
    proof: Proof | None = proof_of(channel, entry) if entry.kind != "dependency" else None
    if proof:
        digests |= proof.companions | proof.statement
    for result in entry.evidence:
        digests |= proof_of_result(channel, entry, result) if result.status != "failed" else {}
        for path in filter(None, (result.log, result.junit)):
            if path.startswith(key) and (stored := channel.store.read(path)):
                digests[path.removeprefix(key)] = sha256_of([stored.data])
    return {key + suffix: digest for suffix, digest in digests.items()}


def _facts(release: Release) -> dict[str, Any]:
    """Without what differs between a store and its mirror, or changes later."""
    files = [replace(entry, serial=0, yank_serial=0, collecting=False, replaced=False) for entry in release.files]
    facts = as_plain(replace(release, files=tuple(files)))
    return {name: value for name, value in facts.items() if name not in ("base_url", *Release.FATE)}


def _differences(signed: Mapping[str, Any], stored: Mapping[str, Any]) -> Iterable[str]:
    for name in sorted({*signed, *stored} - {"files"}):
        if signed.get(name) != stored.get(name):
            yield name
    files = [*signed["files"], *stored["files"]]
    names = {file["filename"] for file in files if file not in signed["files"] or file not in stored["files"]}
    yield from sorted(names)
    if not names and signed["files"] != stored["files"]:
        yield "the order of its files"
