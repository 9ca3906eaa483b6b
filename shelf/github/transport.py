"""Requests to GitHub, with the waits and retries that its documentation asks for."""

import logging
import os
import re
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests

from shelf.support.http import http_session
from shelf.support.secrets import redact
from shelf.support.units import format_duration
from shelf_index.errors import StoreError, UsageError
from shelf_index.json_input import parse_json
from shelf_index.notify import Notify

logger = logging.getLogger(__name__)

T = TypeVar("T")

ATTEMPTS = 5
LONGEST_WAIT = 15 * 60
TOKEN_HINT = "Set GITHUB_TOKEN to a token that has access to the repository's contents"

_TIMEOUTS = (15, 300)  # to connect, and of silence


class Transient(StoreError):
    """GitHub or the network failed, and a request that changes something may or may not have done so."""


class Rejected(StoreError):
    def __init__(self, message: str, hint: str, status: int) -> None:
        super().__init__(message, hint)
        self.status = status


def pause(seconds: float) -> None:
    time.sleep(seconds)


def retry(action: Callable[[], T]) -> T:
    """Repeats an action that fails in a way that may pass."""
    for attempt in range(ATTEMPTS - 1):
        try:
            return action()
        except Transient as error:
            logger.debug("%s; trying again", error.message)
        pause(2**attempt / 2)
    return action()


class Transport:
    def __init__(self, notify: Notify) -> None:
        self.api = (os.environ.get("GITHUB_API_URL") or "https://api.github.com").strip().rstrip("/")
        if not re.fullmatch(r"https?://[^/@\s]+(/\S*)?", self.api):
            raise UsageError(f"GITHUB_API_URL is {redact(self.api)!r}", "Write one like https://HOST/api/v3")
        self._token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
        if not re.fullmatch(r"[!-~]*", self._token):
            raise UsageError("GitHub's token holds a space or an odd character", "Check GITHUB_TOKEN and GH_TOKEN")
        self._notify = notify
        # `retry` repeats whole steps, such as an upload and the look whether it arrived, so the session must not.
        self._session = http_session(retries=0, statuses=())
        self._session.headers["Accept"] = "application/vnd.github+json"
        self._session.headers["X-GitHub-Api-Version"] = "2022-11-28"

    @property
    def has_token(self) -> bool:
        return bool(self._token)

    def retried(self, method: str, url: str, **options: Any) -> requests.Response:
        """For requests that can be repeated."""
        return retry(lambda: self.once(method, url, **options))

    def once(self, method: str, url: str, body: Path | None = None, **options: Any) -> requests.Response:
        """Only waits out rate limits, under which a request has had no effect."""
        for attempt in range(ATTEMPTS):
            reply = self._send(method, url, body, options)
            wait = _asked_wait(reply, attempt)
            if wait is None:
                return _checked(reply, f"{method} {urlsplit(url).path}")
            if wait > LONGEST_WAIT or attempt == ATTEMPTS - 1:
                break
            self._notify(f"GitHub's rate limit is reached; waiting {format_duration(wait)}")
            pause(wait)
        hint = "Run the command again then; it resumes"
        if not self._token:
            hint += ". GITHUB_TOKEN raises the limit"
        raise StoreError(f"GitHub's rate limit is reached, and ends in {format_duration(wait or 0)}", hint)

    def _send(self, method: str, url: str, body: Path | None, options: dict[str, Any]) -> requests.Response:
        if self.api.startswith("https:") and not url.startswith("https:"):
            raise StoreError(f"GitHub named {redact(url)}, which is not encrypted", "Check GITHUB_API_URL")
        with body.open("rb") if body else nullcontext() as data:
            try:
                # requests drops the Authorization header on a redirect to another host or port.
                return self._session.request(method, url, data=data, auth=self._sign, timeout=_TIMEOUTS, **options)
            except requests.RequestException as error:  # its text can hold a signed address
                message = f"{urlsplit(url).netloc} cannot be reached ({type(error).__name__})"
                raise Transient(message, "Check GITHUB_API_URL and the network") from None

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request


def _asked_wait(reply: requests.Response, attempt: int) -> float | None:
    if reply.status_code not in (403, 429):
        return None
    after = reply.headers.get("retry-after", "")
    if after.isdecimal():
        return int(after)
    reset = reply.headers.get("x-ratelimit-reset", "")
    if reply.headers.get("x-ratelimit-remaining") == "0" and reset.isdecimal():
        return max(0, int(reset) - time.time()) + 1
    is_secondary_limit = reply.status_code == 429 or "rate limit" in _message(reply).lower()
    if is_secondary_limit:
        return 60 * 2.0**attempt
    return None


def _checked(reply: requests.Response, what: str) -> requests.Response:
    if reply.ok:
        return reply
    message = f"GitHub answered {reply.status_code} to {what}: {_message(reply)}"
    if reply.status_code >= 500:
        raise Transient(message, "Run the command again; it resumes")
    may_be_the_token = reply.status_code in (401, 403, 404)
    raise Rejected(message, TOKEN_HINT if may_be_the_token else "", reply.status_code)


def _message(reply: requests.Response) -> str:
    try:
        content = parse_json(reply.content)
        parts = [content["message"]]
        for error in content.get("errors", ()):
            parts.append(str(error.get("message") or error["code"]))
        return ", ".join(parts).rstrip(".")[:500]
    except (ValueError, LookupError, TypeError, AttributeError, requests.RequestException):
        return reply.reason
