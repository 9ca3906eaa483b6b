"""Signs a release: as it is frozen, or later."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from shelf.channels.publish import upload_of
from shelf.channels.user import current_user
from shelf.signing.files import doubt_about, proof_of, signed_for_release, voucher
from shelf.signing.releases import ReleaseProof, believed, proof_of_release, seal_release
from shelf.signing.results import signed_results
from shelf.signing.trust import Altered, Unsigned, keyring_of
from shelf.wheels.record import BuildRecord
from shelf.wheels.scan import scan_wheel
from shelf_index import blobs
from shelf_index.blobs import Upload
from shelf_index.channel import Channel, ChannelState, Entry, Named
from shelf_index.errors import Conflict, Refused, UsageError
from shelf_index.names import statement_key
from shelf_index.pages.witnesses import require_agreed
from shelf_index.state.channel_state import FORMAT
from shelf_index.state.records import Release
from shelf_index.state.releases import with_signers
from shelf_index.stores import ConditionFailed
from shelf_index.stores.base import REQUESTS_IN_FLIGHT, sha256_of

_RESTORE = "Nothing was signed. Restore the store from a backup"
_IN_THE_WHEEL = ("project", "version", "metadata_sha256", "recipe", "key", "has_gpu_test")


def unsigned_among(channel: Channel, files: Sequence[Entry]) -> list[str]:
    """The gate's findings."""
    if keyring_of(channel.store) is None:
        return []
    with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
        doubts = list(pool.map(lambda entry: doubt_about(channel, entry), files))
    cure = "build it again, publish it again, or sign a release that holds it with `shelf release sign`"
    return [f"{doubt}: {cure}" for doubt in doubts if doubt]


def add_signed(channel: Channel, release: Release, uploads: Sequence[Upload]) -> ChannelState:
    """The statement goes in before the tag is taken, so that no kill leaves a release unsigned."""
    keyring, key = keyring_of(channel.store), statement_key(release.tag)
    if keyring is None:
        return channel.add_release(release, uploads)
    if known := channel.already_released(release):
        proof_of_release(channel, known)
        return channel.add_release(known)  # its files went in before its statement did
    release = replace(release, format=FORMAT, signed_by=(keyring.own_id,))
    by = current_user()
    uploads = [each if each.entry.kind == "dependency" else signed_for_release(channel, each, by) for each in uploads]
    sealed: list[bytes] = []
    is_written = False

    def seal() -> None:
        nonlocal is_written
        sealed.append(seal_release(channel, release))
        with suppress(ConditionFailed):  # a rival's, or that of a run that died. The winner's replaces it
            channel.store.write(key, sealed[-1])
            is_written = True

    state = channel.add_release(release, uploads, seal)
    stored = channel.release(release.tag, state)
    assert stored
    if replace(stored, generation=0) != release:
        proof_of_release(channel, stored)
    elif not is_written:
        blobs.put_small(channel.store, key, sealed[-1])
    return state


def sign_release(named: Named, release: Release, confirm: Callable[[str], None]) -> list[str]:
    """Gives the trusted keys that have now signed it. `confirm` is told why none has yet, and raises to say no."""
    channel, keyring = named.channel, keyring_of(named.channel.store)
    if keyring is None:
        raise UsageError("shelf.toml has no [signing]", "`shelf key create NAME` makes a key, and prints that table")
    keyring.require_key(f"sign {release.tag}")
    if release.retired:
        raise Conflict(f"{release.tag} is retired, and its files may be gone")
    try:
        proof = proof_of_release(channel, release)
    except Altered:
        raise
    except Unsigned as error:
        companions = _examined(channel, release)
        confirm(error.message)
        _vouch(channel, release.files, companions)
        sealed = seal_release(channel, release)
    else:
        assert proof
        state = believed(named).state
        files = [*release.files, *map(state.up_to_date, release.files)]
        _vouch(channel, files, {entry.sha256: _covered(channel, entry, proof) for entry in release.files})
        sealed = proof.sealed if keyring.own_id in proof.signers else keyring.countersign(proof.sealed)
    blobs.put_small(channel.store, statement_key(release.tag), sealed)
    signed = proof_of_release(channel, release)
    assert signed
    channel.update(lambda state: with_signers(state, release.tag, signed.signers))
    return signed.signers


def _vouch(channel: Channel, files: Sequence[Entry], companions: Mapping[str, Mapping[str, str]]) -> None:
    """So that builds and later releases take its files and their results as they are."""
    for entry in dict.fromkeys(files):
        if entry.kind == "dependency":
            continue
        statements = voucher(channel, entry, companions[entry.sha256], current_user())
        for suffix, sealed in (statements | signed_results(channel, entry, entry.evidence)).items():
            blobs.put_small(channel.store, entry.path(channel.name) + suffix, sealed)


def _covered(channel: Channel, entry: Entry, proof: ReleaseProof) -> dict[str, str]:
    key = entry.path(channel.name)
    suffixes = [*blobs.sidecars(entry), blobs.KERNELS, blobs.of_the_build(entry, blobs.TRAIL)]
    return {suffix: proof.companions[key + suffix] for suffix in suffixes if key + suffix in proof.companions}


def _examined(channel: Channel, release: Release) -> dict[str, dict[str, str]]:
    """Each file's companions, by its digest. A person confirms only the files, so all else must follow from those."""
    require_agreed(channel, channel.read(), [release.tag])
    companions = {}
    for entry in release.files:
        with tempfile.TemporaryDirectory(prefix="shelf-") as folder:
            path = channel.download(entry, Path(folder))
            if entry.kind != "asset":
                _require_as_inside(channel, entry, path)
        companions[entry.sha256] = _small_files(channel, entry)
    declared: dict[str, str] = {}
    for wheel in release.wheels:
        declared |= (channel.build_record(wheel) or {}).get("runtime_env", {})
    if release.runtime_env != declared:
        raise Refused(f"{release.tag} sets other variables than its wheels declare", _RESTORE)
    return companions


def _require_as_inside(channel: Channel, entry: Entry, wheel: Path) -> None:
    report = scan_wheel(wheel, archs=())
    inside = upload_of(report).entry
    names = _IN_THE_WHEEL if entry.kind == "wheel" else _IN_THE_WHEEL[:3]
    differing = [name for name in names if getattr(inside, name) != getattr(entry, name)]
    if entry.recipe and BuildRecord.model_validate(channel.build_record(entry)) != report.record:
        differing.append("build record")
    if differing:
        message = f"the store and {entry.filename} itself disagree on its {', '.join(differing)}"
        raise Refused(message, _RESTORE)
    if entry.metadata_sha256:
        channel.metadata(entry)


def _small_files(channel: Channel, entry: Entry) -> dict[str, str]:
    """An unsigned trail is left out: it says what to run, and nothing vouches for it."""
    with suppress(Unsigned):
        proof = proof_of(channel, entry)
        assert proof
        return proof.companions
    digests = {}
    for suffix in (*blobs.sidecars(entry), blobs.KERNELS):
        if stored := channel.store.read(entry.path(channel.name) + suffix):
            digests[suffix] = sha256_of([stored.data])
    return digests
