"""A store behind an HTTP address: a bucket's public one, a static server, or `shelf serve`. It can only be read."""

import hashlib
import netrc
import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote, urljoin, urlsplit

import requests
import urllib3
from requests.utils import get_netrc_auth

from shelf_index.errors import StoreError, UsageError
from shelf_index.stores.base import CHUNK, PRIVATE, Info, Store, Stored, TooLarge, Unfinished, check_key, is_blob

MAX_READ = 256 << 20  # of a file that is read into memory
MAX_REDIRECTS = 10
TIMEOUTS = (10, 60)  # seconds to connect, and of silence

_CONTENT_RANGE = re.compile(r"bytes (?:(\d{1,18})-\d+|\*)/(\d{1,18})")
_IN_EVERY_STORE = "index.html"
_S3_DENIAL = "<Code>AccessDenied</Code>"
_MOST_SAID = 1024  # bytes of a refusal that are read


class WebStore(Store):
    """To one command, a state stays as it was first read: a static server's ETags cannot be relied on."""

    is_read_only = True

    def __init__(self, address: str, session: requests.Session) -> None:
        self.location = _clean_address(address)
        self._session = session
        self._login: tuple[str, str] | None = None  # sent once the server has asked for it
        self._etags: dict[str, str | None] = {}
        self._has_given_a_file = False

    @property
    def url(self) -> str:
        return self.location

    def read(self, key: str) -> Stored | None:
        with self._explained(), self._open(key) as reply:
            if reply is None:
                self._etags[key] = None
                return None
            self._check_read(key, _declared_size(reply))
            data = bytearray()
            for chunk in _chunks(reply):
                data += chunk
                self._check_read(key, len(data))
        self._etags[key] = etag = hashlib.sha256(data).hexdigest()
        return Stored(bytes(data), etag)

    def etag(self, key: str) -> str | None:
        if key not in self._etags:
            self.read(key)
        return self._etags[key]

    def stat(self, key: str) -> Info | None:
        """It has no time. The answer to HEAD would not say why a key is denied, so one byte is asked for."""
        with self._explained(), self._open(key, "bytes=0-0") as reply:
            if reply is None:
                return None
            if reply.status_code == 200:
                return Info(key, _declared_size(reply), 0)
            reply.raw.read(1)  # which frees the connection for the next request
            part = _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", ""))
            return Info(key, int(part[2]) if part else 0, 0)

    @property
    def needs_login(self) -> bool:
        return self._login is not None

    def stream(self, key: str, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        if stop is not None and stop <= start:
            return
        asked = None
        if start or stop:
            asked = f"bytes={start}-{stop - 1 if stop else ''}"
        with self._explained(), self._open(key, asked) as reply:
            if reply is None:
                raise StoreError(f"{key} is missing from {self.location}", "Run `shelf fsck` on the folder or bucket")
            if reply.status_code == 416:  # the file ends before `start`
                return
            position = self._first_byte(reply, key, start)
            for chunk in _chunks(reply):
                end = None if stop is None else stop - position
                if wanted := chunk[max(0, start - position) : end]:
                    yield wanted
                position += len(chunk)
                if stop is not None and position >= stop:
                    return

    def write(self, key: str, data: bytes, *, replaces: str | None = None) -> NoReturn:
        raise self.refusal("be written to")

    def upload(self, key: str, path: Path, sha256: str) -> NoReturn:
        raise self.refusal("be written to")

    def delete(self, key: str) -> NoReturn:
        raise self.refusal("be written to")

    def abandon(self, upload: Unfinished) -> NoReturn:
        raise self.refusal("be written to")

    def walk(self, prefix: str = "") -> NoReturn:
        raise self.refusal("list its files")

    def folders(self) -> NoReturn:
        raise self.refusal("list its files")

    def unfinished(self) -> NoReturn:
        raise self.refusal("list its files")

    def refusal(self, deed: str) -> StoreError:
        message = f"{self.location} is an address, which cannot {deed}"
        return StoreError(message, "Name the store's folder or s3://bucket/prefix")

    @contextmanager
    def _open(self, key: str, byte_range: str | None = None) -> Iterator[requests.Response | None]:
        """None for a key that the store lacks."""
        if check_key(key).startswith(PRIVATE):
            raise self.refusal(f"give what is under {PRIVATE}")
        had_login = self._login is not None
        reply = self._follow(key, byte_range)
        if reply.status_code == 401 and not had_login and self._netrc_login:
            reply.close()
            self._login = self._netrc_login
            reply = self._follow(key, byte_range)
        with closing(reply):
            if reply.status_code == 200 or (byte_range and reply.status_code in (206, 416)):
                self._has_given_a_file = True
                yield reply
            else:
                self._require_absence(reply, key)
                yield None

    def _require_absence(self, reply: requests.Response, key: str) -> None:
        said = reply.raw.read(_MOST_SAID).decode(errors="replace")
        if reply.status_code in (404, 410):
            return
        # S3 denies a missing key to a reader who may not list the bucket, as it denies all to one who may not read.
        if reply.status_code == 403 and _S3_DENIAL in said and self._can_read_other_than(key):
            return
        message = f"{self.location} answers {reply.status_code} for {key}"
        if reply.headers.get("content-type", "").startswith("text/plain") and said.strip().isprintable():
            message += f": {said.strip().rstrip('.')}"
        hints = {
            401: f"Put a valid one in ~/.netrc: machine {urlsplit(self.location).hostname} login __token__ password …",
            403: "Check the address, and that the bucket's read policy or your token lets you read this",
        }
        raise StoreError(message, hints.get(reply.status_code, "Check the address and the server"))

    def _can_read_other_than(self, key: str) -> bool:
        return self._has_given_a_file or (key != _IN_EVERY_STORE and self.stat(_IN_EVERY_STORE) is not None)

    def _follow(self, key: str, byte_range: str | None) -> requests.Response:
        """requests would look each new address up in netrc, which knows neither ports nor TLS, and has a default."""
        url = f"{self.location}/{quote(key)}"
        headers = {"Accept-Encoding": "identity", "Cache-Control": "no-cache"}
        if byte_range:
            headers["Range"] = byte_range
        for _ in range(MAX_REDIRECTS + 1):
            login = self._login if url.startswith(f"{self.location}/") else None
            reply = self._session.get(
                url, headers=headers, auth=login or _anonymous, allow_redirects=False, stream=True, timeout=TIMEOUTS
            )
            if not reply.is_redirect:
                return reply
            reply.close()
            url = urljoin(url, reply.headers["location"])
            # A digest vouches for a blob. For the rest, only TLS does.
            if self.location.startswith("https:") and urlsplit(url).scheme != "https" and not is_blob(key):
                raise StoreError(f"{self.location} redirects {key} to an address without TLS", "Mend the server")
        raise StoreError(f"{self.location} redirects {key} over the limit of {MAX_REDIRECTS} times", "Mend the server")

    @cached_property
    def _netrc_login(self) -> tuple[str, str] | None:
        try:
            return get_netrc_auth(self.location, raise_errors=True)
        except (netrc.NetrcParseError, OSError, UnicodeError):  # the parser's message can quote the token
            hint = "Write lines like: machine HOST login __token__ password TOKEN"
            raise UsageError(f"{self.location} needs a token, and your netrc file cannot be read", hint) from None

    def _first_byte(self, reply: requests.Response, key: str, start: int) -> int:
        """A server that knows no ranges sends the whole file."""
        if reply.status_code == 200:
            return 0
        part = _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", ""))
        if not part or not part[1] or int(part[1]) > start:
            raise StoreError(f"{self.location} sent another part of {key} than was asked for", "Mend the server")
        return int(part[1])

    def _check_read(self, key: str, size: int) -> None:
        if size > MAX_READ:
            message = f"{self.location}/{key} is refused: it is over the limit of {MAX_READ >> 20} MiB"
            raise TooLarge(message, "Check the address, and run `shelf fsck` on the folder or bucket")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError) as error:
            cause: BaseException = error
            while deeper := cause.__cause__ or cause.__context__:
                cause = deeper
            hint = "Check the address and the network. A private certificate authority goes in REQUESTS_CA_BUNDLE"
            raise StoreError(f"{self.location} cannot be read: {cause}", hint) from None


def _clean_address(text: str) -> str:
    """As it is copied from a browser, too. No message repeats it before it is known to hold no token."""
    example = "Write one like https://wheels.example.com/shelf"
    try:
        parts = urlsplit(text.strip())
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        raise UsageError("The store's address has no valid host and port", example) from None
    if "@" in parts.netloc:
        raise UsageError("The store's address holds a credential, which commands would print", "Keep that in ~/.netrc")
    if not has_host or parts.query or parts.fragment:
        raise UsageError("The store's address needs a host, and can have no ? or #", example)
    path = parts.path.removesuffix(f"/{_IN_EVERY_STORE}").rstrip("/")
    return quote(f"{parts.scheme}://{parts.netloc.lower()}{path}", safe=":/%[]")


def _anonymous(request: requests.PreparedRequest) -> requests.PreparedRequest:
    return request


def _declared_size(reply: requests.Response) -> int:
    return int(reply.headers.get("content-length", 0))


def _chunks(reply: requests.Response) -> Iterator[bytes]:
    """As they are stored: some servers call a .gz file's own compression a Content-Encoding."""
    return reply.raw.stream(CHUNK, decode_content=False)
