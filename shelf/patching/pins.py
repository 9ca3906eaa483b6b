"""The pin that a bump moves to: the keys of [source] that change."""

import re
from urllib.parse import urldefrag, urlsplit

from shelf.config.recipe import Origin, Recipe
from shelf.sources import git
from shelf.sources.cache import SourceCache
from shelf.sources.upstream import UNKNOWN_DIGEST, compare, tags_in
from shelf.support.cache import Cache, Kind
from shelf.support.names import loose_name
from shelf_index.errors import StoreError, UsageError

_COMMIT = re.compile(r"[0-9a-fA-F]{6,40}")
_VERSION = re.compile(r"[0-9][\w.!+]*")
_VERSION_IN_A_NAME = re.compile(r"\d+(?:\.\d+)+(?:(?:a|b|rc|\.post|\.dev)\d+)*")


def next_pin(recipe: Recipe, version: str | None, cache: Cache) -> dict[str, str]:
    """Empty if the recipe is there already. Without `version`, what `shelf outdated` names."""
    source, sources = recipe.source, SourceCache(cache)
    if source.path:
        raise UsageError(f"the source of {recipe.name} is a path, which has no pin", "Change the files, or `path`")
    if version is None:
        pin = _latest(recipe, cache)
    elif source.git:
        pin = {"rev": _revision(source, version.strip(), cache)}
    elif source.sdist:
        pin = {"sdist": _sdist(source.sdist, version)}
    else:
        pin = {"url": _url(source.url or "", version.strip())}
    if all(getattr(source, key) == value for key, value in pin.items()):
        return {}
    return with_digest(pin, sources)


def with_digest(pin: dict[str, str], sources: SourceCache) -> dict[str, str]:
    archive = pin.get("sdist") or pin.get("url")
    if archive and pin.get("sha256", UNKNOWN_DIGEST) == UNKNOWN_DIGEST:
        return pin | {"sha256": sources.adopt(archive)}
    return pin


def pin_in_words(source: Origin) -> str:
    return source.rev or source.sdist or (source.url or "").partition("?")[0].rpartition("/")[2]


def _latest(recipe: Recipe, cache: Cache) -> dict[str, str]:
    found = compare(recipe.source, cache.folder(Kind.SOURCES))
    if found.status == "unreachable":
        raise StoreError(found.detail, "Check the address, the access and the network")
    if found.status == "unknown":
        raise UsageError(f"{recipe.name}: {found.detail}", f"Name one: shelf bump {recipe.name} VERSION")
    return found.edit


def _revision(source: Origin, version: str, cache: Cache) -> str:
    """A recipe that pins a commit goes on doing so. `1.2` finds the tag `v1.2`, and the other way round."""
    remote, old, folder = source.git or "", source.rev or "", cache.folder(Kind.SOURCES)
    refs = git.remote_refs(remote, folder)
    tags = tags_in(refs)
    if version not in tags and f"refs/heads/{version}" not in refs:
        number = re.sub("^[vV](?=[0-9])", "", version)
        like_the_old = re.split(r"\d", old)[0] + number
        version = next((tag for tag in (like_the_old, f"v{number}", number) if tag in tags), version)
    commit = git.resolve(remote, version, folder, offline=False)
    is_commit = bool(_COMMIT.fullmatch(old)) and old not in tags
    if is_commit and commit.startswith(old.lower()):
        return old
    if is_commit or (_COMMIT.fullmatch(version) and version not in tags):
        return commit
    return version


def _sdist(pinned: str, version: str) -> str:
    name = pinned.partition("==")[0].strip()
    named, _, number = version.replace(" ", "").rpartition("==")
    number = number.lower().removeprefix("v")
    if not _VERSION.fullmatch(number) or (named and loose_name(named) != loose_name(name)):
        raise UsageError(f"{version!r} is not a version of {name}", "Write one like 1.2.3")
    return pinned if pinned.replace(" ", "") == f"{name}=={number}" else f"{name}=={number}"


def _url(pinned: str, version: str) -> str:
    if re.match(r"(https?|file)://", version):
        return urldefrag(version).url
    address = urlsplit(pinned)
    old, number = _VERSION_IN_A_NAME.search(address.path.rpartition("/")[2]), version.lower().removeprefix("v")
    if old is None or not _VERSION.fullmatch(number):
        raise UsageError(f"the archive's URL has no place for {version!r}", "Give the new archive's URL in its place")
    path = re.sub(rf"(?<![\d.]){re.escape(old[0])}(?!\.?\d)", number, address.path)
    return pinned.replace(address.path, path)
