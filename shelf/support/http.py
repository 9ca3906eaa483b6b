"""The one way in which shelf speaks HTTP."""

import logging
from collections.abc import Iterator
from typing import Any, Self

import requests
from requests.adapters import HTTPAdapter
from urllib3 import HTTPResponse, Retry

from shelf import __version__

logger = logging.getLogger(__name__)

PASSING_FAULTS = (429, 500, 502, 503, 504)
MAX_REPLY = 64 << 20  # once it is decompressed. A streamed download has its own limit


class ReplyTooLarge(requests.RequestException):
    pass


def http_session(retries: int = 3, statuses: tuple[int, ...] = PASSING_FAULTS) -> requests.Session:
    """Retries a failed connection and these statuses, for the methods that are safe to repeat."""
    retry = _LoggedRetry(
        retries,
        backoff_factor=0.3,
        status_forcelist=statuses,
        respect_retry_after_header=429 in statuses,
        raise_on_status=False,
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    session.headers["User-Agent"] = f"shelf/{__version__}"
    session.hooks["response"] += [log_reply, _limit_reply]
    return session


def log_reply(reply: requests.Response, **_: object) -> None:
    logger.debug("http %s %s: %d", reply.request.method, reply.url, reply.status_code)


def _limit_reply(reply: requests.Response, stream: bool = False, **_: object) -> None:
    if not stream or reply.is_redirect:  # requests reads these into memory
        reply.raw = _LimitedBody(reply.raw)


class _LimitedBody:
    def __init__(self, body: HTTPResponse) -> None:
        self._body = body

    def __getattr__(self, name: str) -> Any:
        return getattr(self._body, name)

    def stream(self, amount: int, decode_content: bool) -> Iterator[bytes]:
        size = 0
        for chunk in self._body.stream(amount, decode_content):
            size += len(chunk)
            if size > MAX_REPLY:
                self._body.close()
                raise ReplyTooLarge(f"the reply is over the limit of {MAX_REPLY >> 20} MiB")
            yield chunk


class _LoggedRetry(Retry):
    """requests never sees the attempts that fail, so they are logged here."""

    def increment(self, method: str | None = None, url: str | None = None, *args: Any, **attempt: Any) -> Self:
        error, response = attempt.get("error"), attempt.get("response")
        outcome = response.status if response else error
        logger.debug("http %s %s failed: %s", method, url, outcome)
        return super().increment(method, url, *args, **attempt)
