"""The store, and its public address as an installer sees it."""

import logging
import uuid
from collections.abc import Iterator
from pathlib import Path

import requests

from shelf.channels.addresses import base_url
from shelf.channels.store import open_store, require_writable
from shelf.config.settings import Settings
from shelf.doctor.machine import can_write
from shelf.doctor.results import Result
from shelf.support.http import http_session
from shelf_index.channel import list_channels
from shelf_index.errors import StoreError
from shelf_index.stores import Store, open_location
from shelf_index.stores.base import KMS_PERMISSIONS
from shelf_index.stores.folder import FolderStore
from shelf_index.stores.probe import default_kms_key, prove

logger = logging.getLogger(__name__)

TIMEOUT = 15
_PART = "public url"
_POINT_AT_STORE = "Set public_url in shelf.toml, or SHELF_PUBLIC_URL, to the address of the store's own folder"
_ALLOW_LISTING = (
    "S3 answers 404 only to callers that may list the bucket: allow them s3:ListBucket beside s3:GetObject. "
    "Behind a CDN, allow that to its origin identity"
)
_READ_THROUGH_A_SIGNER = (
    "Put `shelf serve`, or CloudFront with an origin access control, in front of it, allow that kms:Decrypt, and set "
    "public_url to its address. Or make SSE-S3 the bucket's default, and write its files again"
)


def check_store(settings: Settings) -> Iterator[Result]:
    require_writable(settings, "doctor")
    store = open_store(settings)
    # Proving a folder would create it, wherever the doctor happens to run.
    if isinstance(store, FolderStore) and not Path(store.location).exists():
        if not can_write(Path(store.location)):
            raise StoreError(f"{store.location} cannot be made", "Choose another folder with --store or in shelf.toml")
        yield Result("store", "ok", f"{store.location} will be made when something is published")
        return
    yield Result("store", "ok", f"{store.location}: {'; '.join(prove(store))}")
    if kms_key := default_kms_key(store):
        message = f"it encrypts with SSE-KMS ({kms_key}), under which AWS refuses anonymous reads such as pip's"
        yield Result("store", "warning", message, f"{_READ_THROUGH_A_SIGNER}\nPublishers need {KMS_PERMISSIONS}")
    lagging = [name for name in list_channels(store) if not _has_page(store, name)]
    if lagging:
        yield Result("store", "failed", f"there is no index page for {', '.join(lagging)}", "Run `shelf fsck --fix`")


def check_public_url(settings: Settings) -> Iterator[Result]:
    store = open_store(settings)
    base = base_url(settings)
    channel = _some_channel(store)
    if base.startswith("file:"):
        if channel and not _has_page(open_location(base), channel):
            yield Result(_PART, "failed", f"{base} does not hold {channel}", _POINT_AT_STORE)
        else:
            yield Result(_PART, "ok", f"{base}, for clients that see this folder")
        return
    fault = _known_page_fault(store, base, channel) if channel else None
    if fault:
        yield fault
    else:
        unknown = _get(f"{base}/{channel or 'shelf-doctor'}/simple/no-such-project-{uuid.uuid4().hex[:8]}/")
        yield _judge_unknown(base, unknown.status_code, channel)


def _some_channel(store: Store) -> str | None:
    try:
        for name in list_channels(store):
            if _has_page(store, name):
                return name
    except StoreError as error:  # the store's own check reports it, and an unknown name can be asked for all the same
        logger.debug("no channel is known: %s", error.message)
    return None


def _has_page(store: Store, channel: str) -> bool:
    return store.stat(f"{channel}/simple/index.html") is not None


def _known_page_fault(store: Store, base: str, channel: str) -> Result | None:
    url = f"{base}/{channel}/simple/"
    reply = _get(url)
    answers = f"{url} answers {reply.status_code}"
    kind = reply.headers.get("content-type", "no type")
    if reply.status_code == 401:
        return _needs_token(url)
    # AWS answers an anonymous reader with 400, and a signed one that may not decrypt with 403.
    if reply.status_code in (400, 403) and store.kms_key(f"{channel}/simple/index.html"):
        return Result(_PART, "failed", f"{answers}, and that page is encrypted with SSE-KMS", _READ_THROUGH_A_SIGNER)
    if reply.status_code == 403:
        cure = "Allow clients s3:GetObject and s3:ListBucket, or run `shelf serve` and set public_url to its address"
        return Result(_PART, "failed", f"{answers}, so clients cannot install", cure)
    if reply.status_code != 200:
        return Result(_PART, "failed", f"{answers}, though the store has that page", _POINT_AT_STORE)
    if "html" not in kind and "json" not in kind:
        return Result(_PART, "failed", f"{url} comes as {kind}, which installers refuse", "Serve pages as text/html")
    return None


def _judge_unknown(base: str, status: int, channel: str | None) -> Result:
    answers = f"{base} answers {status} for a name that it lacks"
    if status == 404:
        if channel:
            answers += f", and serves {channel}"
        return Result(_PART, "ok", answers)
    if status == 401:
        return _needs_token(base)
    if status == 403:
        return Result(_PART, "failed", f"{answers}, at which uv stops instead of trying its next index", _ALLOW_LISTING)
    return Result(_PART, "failed", answers, "Make the server answer 404, so that installers try their next index")


def _needs_token(url: str) -> Result:
    return Result(_PART, "warning", f"{url} needs a token, so it is not checked", "Put one in your netrc file")


def _get(url: str) -> requests.Response:
    try:
        with http_session() as session:
            return session.get(url, headers={"Accept": "text/html"}, timeout=TIMEOUT)
    except requests.RequestException as error:
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        raise StoreError(f"{url} cannot be reached: {cause}", "Check public_url, the server and the network") from None
