"""Holds all that a store has of a release against its signed statement."""

from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from msgspec.structs import replace

from shelf.releases.check_files import check_files
from shelf.signing.releases import believed, proof_of_release
from shelf_index.channel import Named
from shelf_index.errors import StoreError
from shelf_index.names import statement_key
from shelf_index.pages.layout import Layout
from shelf_index.people.pages import page_of
from shelf_index.state.records import Release
from shelf_index.stores import Store
from shelf_index.stores.base import REQUESTS_IN_FLIGHT, sha256_of

_MOVED = "If that is meant, pass --public-url"
_FOR_PEOPLE = "it is not as this shelf renders it; if another version wrote it, `shelf fsck --fix` renders it again"


@dataclass(frozen=True)
class Difference:
    path: str  # in the store
    problem: str


@dataclass(frozen=True)
class Verification:
    signers: list[str]
    files: int
    differences: list[Difference]
    notes: list[str]  # what could not be looked at


def verify_release(named: Named, release: Release, base_url: str) -> Verification:
    """`base_url` is the store's own address. Raises Unsigned if the statement does not hold."""
    channel, store = named.channel, named.channel.store
    proof = proof_of_release(channel, release)
    assert proof
    digests = {entry.path(channel.name): entry.sha256 for entry in release.files} | proof.companions
    checks = {key: data for key, data in check_files(release).items() if store.stat(key)}
    digests |= {key: sha256_of([data]) for key, data in checks.items()}
    files = {key: [digest] for key, digest in digests.items()}
    if differences := _compare(store, files, lambda _: "it does not have the bytes that were signed"):
        return Verification(proof.signers, len(files), differences, [])  # pages are made from these files

    pages = _pages(named, release, base_url)
    differences = _compare(store, pages, lambda key: _page_problem(key, release, base_url))
    notes = []
    if store.is_read_only:
        notes.append("An address cannot be listed, so a page that was added for another project goes unseen")
    else:
        differences += _additions(store, {release.tag, named.name}, {*pages, statement_key(release.tag)})
    return Verification(proof.signers, len(files) + len(pages), differences, notes)


def _pages(named: Named, release: Release, base_url: str) -> dict[str, Collection[str]]:
    """The digests that each may have. Those for machines follow from the statement and the bad news."""
    channel, signed = named.channel, believed(named).state
    pages: dict[str, list[bytes]] = {}
    for name in dict.fromkeys([release.tag, named.name]):
        for key, data in Layout(channel).pages_for_machines(name, signed, replace(release, base_url=base_url)).items():
            pages[key] = [data]
        # One for people also tells what nobody signs. `shelf serve` renders its own, with or without a token.
        forms = [page_of(channel, named.state, name)] if release.base_url == base_url else []
        for needs_token in (False, True) if channel.store.is_read_only else ():
            forms.append(page_of(channel, named.state, name, base_url, needs_token=needs_token))
        pages[f"{name}/index.html"] = forms
    if channel.store.slash_keys or channel.store.is_read_only:  # this is the form that clients ask for
        pages |= {key.removesuffix("index.html"): forms for key, forms in pages.items()}
    return {key: [sha256_of([data]) for data in forms] for key, forms in pages.items()}


def _compare(store: Store, allowed: Mapping[str, Collection[str]], problem: Callable[[str], str]) -> list[Difference]:
    with ThreadPoolExecutor(REQUESTS_IN_FLIGHT) as pool:
        found = list(pool.map(lambda key: _digest(store, key), allowed))
    differences = []
    for key, digest in zip(allowed, found, strict=True):
        if digest not in allowed[key]:
            differences.append(Difference(key, problem(key) if digest else "it is missing"))
    return differences


def _digest(store: Store, key: str) -> str | None:
    try:
        return sha256_of(store.stream(key))
    except StoreError:
        if store.stat(key):
            raise
        return None


def _page_problem(key: str, release: Release, base_url: str) -> str:
    if "/simple/" not in key and not key.endswith(".json") and release.base_url != base_url:
        return f"the release's links lead to {release.base_url}, and the store's own address is {base_url}. {_MOVED}"
    if key.endswith(("/", ".html")) and "/simple/" not in key:
        return _FOR_PEOPLE
    return "it does not say what was signed"


def _additions(store: Store, names: set[str], known: set[str]) -> Iterator[Difference]:
    """An installer would take a page for any project."""
    for name in sorted(names):
        for info in store.walk(f"{name}/"):
            if info.key not in known:
                yield Difference(info.key, "it is no part of the release")
