"""The files of a release to import: on GitHub, or already in a folder."""

import functools
import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shelf.github.api import Asset, Repository
from shelf.github.transport import TOKEN_HINT, Rejected
from shelf.support.cache import Cache, Kind
from shelf.support.hashing import digest_of, file_digest
from shelf.support.locks import locked
from shelf.support.units import format_size
from shelf_index.errors import UsageError, did_you_mean
from shelf_index.notify import Notify

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Offered:
    name: str
    fetch: Callable[[], Path]  # the path's own name means nothing
    listed_sha256: str | None = None

    def sha256(self) -> str:
        return self.listed_sha256 or file_digest(self.fetch())


@dataclass(frozen=True)
class Source:
    title: str
    origin: dict[str, str]
    files: list[Offered]
    absent: dict[str, str]  # why each further file that it should have cannot be had
    downloads: Path | None = None

    def discard_downloads(self) -> None:
        if self.downloads:
            shutil.rmtree(self.downloads, ignore_errors=True)


@contextmanager
def open_source(text: str, tag: str, cache: Cache, notify: Notify) -> Iterator[Source]:
    """Downloads stay in the cache, whole or in part, until they are discarded."""
    folder = Path(text).expanduser()
    if text and folder.is_dir():
        yield _folder_source(folder.resolve(), tag, notify)
        return
    if text.startswith((".", "/", "~")) or "/" not in text:
        raise UsageError(f"{text!r} is neither a folder nor a GitHub repository", "Give a folder, or OWNER/REPO")
    repository = Repository(text, notify)
    downloads = cache.folder(Kind.GITHUB) / digest_of([repository.http.api, repository.name, tag])[:16]
    with locked(downloads.with_suffix(".lock")):
        files, absent = [], {}
        for asset in _assets(repository, tag):
            if asset.is_whole:
                fetch_once = functools.cache(partial(_download, repository, asset, downloads, notify))
                files.append(Offered(asset.name, fetch_once, asset.sha256))
            else:
                absent[asset.name] = "its upload to GitHub never finished"
        yield Source(f"{repository.name} {tag}", {"github": repository.name, "tag": tag}, files, absent, downloads)


def _folder_source(folder: Path, tag: str, notify: Notify) -> Source:
    files, absent = [], {}
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            notify(f"Leaving out {path.name}, which is hidden")
        elif path.is_file():
            files.append(Offered(path.name, path.resolve))
        else:
            absent[path.name] = "it is not a file"
    return Source(str(folder), {"folder": folder.name.encode(errors="replace").decode(), "tag": tag}, files, absent)


def _assets(repository: Repository, tag: str) -> list[Asset]:
    release = repository.published(tag)
    if release is None:
        try:
            hint = did_you_mean(tag, (other.tag_name for other in repository.releases() if not other.draft))
        except Rejected:
            hint = f"Check the repository's name. Is it private? {TOKEN_HINT}"
        raise UsageError(f"{repository.name} has no published release {tag}", hint)
    return repository.assets(release)


def _download(repository: Repository, asset: Asset, downloads: Path, notify: Notify) -> Path:
    path = downloads / digest_of([asset.id, asset.size, asset.updated_at, asset.digest])[:16]
    held = path.stat().st_size if path.exists() else 0
    logger.debug("cache: %s holds %d of the %d bytes of %s", path, held, asset.size, asset.name)
    if held < asset.size:
        notify(f"Downloading {asset.name} ({format_size(asset.size)})")
    repository.download(asset, path)
    return path
