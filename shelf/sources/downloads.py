"""Archives from a URL, or from the index that pip is set up for. No code of theirs is run."""

import errno
import hashlib
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from threading import Event

from packaging.utils import canonicalize_version

from shelf.sources.git import not_cached
from shelf.support.hashing import digest_of, file_digest
from shelf.support.pip_config import PipSettings, pip_settings
from shelf.support.secrets import redact, scrub
from shelf_index.errors import Refused, StoreError, UsageError, did_you_mean

logger = logging.getLogger(__name__)

MAX_DOWNLOAD = 40 << 30

_ARCHIVE = "archive"
_CHUNK = 1 << 20


def cached_file(wanted: str, sha256: str, cache: Path, offline: bool, stop: Event | None = None) -> Path:
    """`wanted` is a URL or name==version."""
    folder = cache / "files" / sha256
    file = folder / _ARCHIVE
    is_confirmed = _confirmation(folder, wanted).exists() or (offline and not any(folder.glob("from-*")))
    if not file.is_file():
        logger.debug("cache miss for %s: no archive has the sha256 %s", wanted, sha256)
    elif file_digest(file) != sha256:
        logger.warning("the cached archive of %s is damaged, and is not used: %s", wanted, file)
    elif not is_confirmed:
        logger.debug("cache miss for %s: the archive with its sha256 came from elsewhere", wanted)
    else:
        logger.debug("cache hit for %s: %s has its sha256", wanted, file)
        return file
    if offline:
        raise not_cached(scrub(wanted))
    settings = pip_settings()
    url = wanted if "://" in wanted else _find_sdist(wanted, sha256, settings)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        found = _download(url, Path(scratch, _ARCHIVE), settings, stop)
        if found != sha256:
            raise Refused(
                f"{scrub(url)} has the SHA-256 {found}, and the recipe says {sha256}",
                "If you trust the new file, put its digest in the recipe",
            )
        _keep(Path(scratch, _ARCHIVE), folder, wanted)
    return file


def adopt(wanted: str, cache: Path) -> str:
    """Downloads a URL or an sdist that nobody pinned, and gives its digest."""
    settings = pip_settings()
    url = wanted if "://" in wanted else _find_sdist(wanted, "", settings)
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        sha256 = _download(url, Path(scratch, _ARCHIVE), settings)
        _keep(Path(scratch, _ARCHIVE), cache / "files" / sha256, wanted)
    return sha256


def _keep(download: Path, folder: Path, wanted: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    download.replace(folder / _ARCHIVE)
    _confirmation(folder, wanted).touch()


def _confirmation(folder: Path, wanted: str) -> Path:
    """Says that a name gave these bytes. A cache must not hide that a recipe has a new name and the old digest."""
    return folder / f"from-{digest_of(redact(wanted).partition('?')[0])[:16]}"


def _chunks(url: str, settings: PipSettings) -> Iterator[bytes]:
    from shelf.sources.indexes import TIMEOUT, local_path, pip_session  # slow to import, and most builds fetch nothing

    if url.startswith("file:"):
        _check_size(url, local_path(url).stat().st_size)
        with local_path(url).open("rb") as file:
            while chunk := file.read(_CHUNK):
                yield chunk
        return
    headers = {"Accept-Encoding": "identity"}
    with pip_session(settings) as session, session.get(url, headers=headers, stream=True, timeout=TIMEOUT) as reply:
        reply.raise_for_status()
        declared = reply.headers.get("content-length", "")
        if declared.isdecimal():
            _check_size(url, float(declared))
        yield from reply.iter_content(_CHUNK)


def _check_size(url: str, size: float) -> None:
    if size > MAX_DOWNLOAD:
        raise Refused(f"{scrub(url)} is over the limit of {MAX_DOWNLOAD >> 30} GiB for a download", "Check the address")


def _download(url: str, target: Path, settings: PipSettings, stop: Event | None = None) -> str:
    digest = hashlib.sha256()
    try:
        with target.open("wb") as file:
            for chunk in _chunks(url, settings):
                if stop and stop.is_set():
                    raise InterruptedError("interrupted")
                digest.update(chunk)
                file.write(chunk)
                _check_size(url, file.tell())
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(error.errno, error.strerror, str(target)) from None
        raise StoreError(scrub(f"cannot download {url}: {error}"), "Check the address and the network") from None
    return digest.hexdigest()


def _find_sdist(wanted: str, sha256: str, settings: PipSettings) -> str:
    from shelf.sources.indexes import places_of, sdists_at

    name, _, version = wanted.replace(" ", "").partition("==")
    seen: dict[str, str] = {}
    failure = None
    for place in places_of(name, settings):
        try:
            sdists = sdists_at(place, name, settings)
        except StoreError as error:
            logger.debug("%s", error.message)
            failure = error
            continue
        for sdist in sdists:
            is_the_version = canonicalize_version(sdist.version) == canonicalize_version(version)
            if is_the_version and sdist.sha256 in (sha256, None):
                return sdist.url
            seen[sdist.version] = sdist.url
    if failure:
        raise failure
    if version in seen:
        return seen[version]  # downloading it tells both digests
    raise UsageError(f"the index has no sdist of {wanted}", did_you_mean(version, seen) or "Check the name")
