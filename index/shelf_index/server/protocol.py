"""The one place that reaches into uvicorn, for three things that it and ASGI have no setting for.

- twine shows the reason phrase of a refusal and hides its body, so a refusal must set that phrase.
- uvicorn waits for ever on a client that sends no request, or takes no response.
- uvicorn keeps headers of any size, and any number of requests that are sent ahead of their answers.

granian limits headers, but it too lacks the first, and waits for ever on a client that takes no response.

tests/index/server/test_protocol.py fails when uvicorn changes what is used here.
"""

import array
import asyncio
import fcntl
import logging
import re
import socket
import struct
import termios
from http import HTTPStatus
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

logger = logging.getLogger(__name__)

REASON = "shelf.reason"  # in a request's scope: what to say after the status code

MAX_HEAD = 64 << 10  # the request line and the headers; also a chunked body's trailers
MAX_HEADERS = 200
MAX_URL = 8 << 10
MAX_UNANSWERED = 100

_LINGER_SECONDS = 2  # closing on a client that still sends resets the connection, and it would not see why
_STATUS_LINE = re.compile(rb"(HTTP/1\.1 \d+ )[^\r]*")
_LONGEST_REASON = 2000
_LOOKS = 10  # at a connection, in each timeout
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # SO_LINGER, for no time


class _StopParsing(Exception):
    """Raising is the only way to stop httptools within the bytes that it was given."""


class Protocol(HttpToolsProtocol):
    def __init__(self, *args: Any, client_timeout: float | None, **options: Any) -> None:
        super().__init__(*args, **options)
        self._timeout = client_timeout
        self._next_look: asyncio.TimerHandle | None = None
        self._idle_looks = 0
        self._last_unsent = 0
        self._unanswered: list[RequestResponseCycle] = []
        self._head_size = 0  # the bytes since the end of a head, or a piece of a body
        self._refused = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._look_later()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._next_look:
            self._next_look.cancel()
        # Of requests that were sent without waiting for the answers, uvicorn would tell only the last.
        for cycle in self._unanswered:
            if not cycle.response_complete:
                cycle.disconnected = True
                cycle.message_event.set()
        self._unanswered.clear()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        start = 0
        while start < len(data) and not self._refused:
            piece = data[start : start + MAX_HEAD - self._head_size]
            start += len(piece)
            self._head_size += len(piece)
            super().data_received(piece)
            if self._head_size and not self._refused:
                self._check_head()

    def send_400_response(self, msg: str) -> None:
        if not self._refused:
            self._refused = True
            super().send_400_response(msg)

    def on_headers_complete(self) -> None:
        self._head_size = 0
        self._unanswered = [cycle for cycle in self._unanswered if not cycle.response_complete]
        self._check_head()
        if self._refused:
            raise _StopParsing
        super().on_headers_complete()
        self._idle_looks = 0  # only now, so that headers cannot trickle in for ever
        self._unanswered.append(self.cycle)
        if self.scope["method"] == "POST":
            self.cycle.transport = cast(asyncio.Transport, _WithReason(self.transport, self.scope))

    def on_body(self, body: bytes) -> None:
        self._idle_looks = 0
        self._head_size = 0
        super().on_body(body)

    def resume_writing(self) -> None:
        self._idle_looks = 0
        super().resume_writing()

    def _check_head(self) -> None:
        too_large = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
        if self.scope and len(self.url) > MAX_URL:
            self._refuse(HTTPStatus.REQUEST_URI_TOO_LONG, f"The URL is over the limit of {MAX_URL >> 10} KiB")
        elif self._head_size >= MAX_HEAD:
            self._refuse(too_large, f"The headers are over the limit of {MAX_HEAD >> 10} KiB")
        elif self.scope and len(self.headers) > MAX_HEADERS:
            self._refuse(too_large, f"The request is over the limit of {MAX_HEADERS} headers")
        elif len(self._unanswered) > MAX_UNANSWERED:
            self._refuse(HTTPStatus.TOO_MANY_REQUESTS, f"Over {MAX_UNANSWERED} requests wait for their answers")

    def _refuse(self, status: HTTPStatus, cause: str) -> None:
        """Ends the connection. Whatever still arrives is thrown away."""
        self._refused = True
        if not all(cycle.response_complete for cycle in self._unanswered):
            self.transport.abort()  # an answer now would be taken for that of an earlier request
            return
        head = f"HTTP/1.1 {status.value} {cause}\r\nconnection: close\r\ncontent-length: {len(cause) + 1}\r\n"
        self.transport.write(f"{head}content-type: text/plain\r\n\r\n{cause}\n".encode())
        self.transport.write_eof()
        self.loop.call_later(_LINGER_SECONDS, self.transport.abort)

    def _look_later(self) -> None:
        if self._timeout:
            self._next_look = self.loop.call_later(self._timeout / _LOOKS, self._look)

    def _look(self) -> None:
        unsent = self._unsent_bytes()
        client_took_some = unsent != self._last_unsent
        self._last_unsent = unsent
        # An application that waits for an upload's body keeps its own time, so that it can answer 408.
        is_our_turn = not unsent and self.cycle is not None and not self.cycle.response_complete
        if client_took_some or is_our_turn:
            self._idle_looks = 0
        else:
            self._idle_looks += 1
        if self._idle_looks > _LOOKS:
            self._drop()
        else:
            self._look_later()

    def _unsent_bytes(self) -> int:
        """The kernel's megabytes count too: a slow client drains them for a long time before ours move."""
        in_kernel = array.array("i", [0])
        fcntl.ioctl(self.transport.get_extra_info("socket").fileno(), termios.TIOCOUTQ, in_kernel)
        return self.transport.get_write_buffer_size() + in_kernel[0]

    def _drop(self) -> None:
        logger.debug("dropping a client that has stalled for %s seconds", self._timeout)
        if self._last_unsent:  # or the kernel would keep the connection, and go on offering those bytes
            self.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self.transport.abort()


class _WithReason:
    """A transport that writes the scope's reason into the status line."""

    def __init__(self, transport: asyncio.Transport, scope: Any) -> None:
        self._transport = transport
        self._scope = scope

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        status = _STATUS_LINE.match(data)
        if status and REASON in self._scope:
            reason = self._scope.pop(REASON)[:_LONGEST_REASON]
            printable = re.sub(r"[^ -~]", "?", reason)
            data = status[1] + printable.encode() + data[status.end() :]
        self._transport.write(data)
