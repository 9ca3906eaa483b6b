"""Requests that are too large or too many, against a server whose memory and time are capped."""

import re
import resource
import socket
from contextlib import suppress
from pathlib import Path

import pytest
import requests

from shelf_index.server import logins
from shelf_index.server.logins import FailedLogins
from shelf_index.server.protocol import MAX_HEAD, MAX_HEADERS, MAX_URL
from tests.helpers.servers import eventually, login
from tests.helpers.stores import CHANNEL

START = b"GET /health HTTP/1.1\r\n"


def kilobytes(server, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])


@pytest.fixture
def server(serve):
    server = serve()
    assert server.status("/health") == 200
    memory = (kilobytes(server, "VmSize") << 10) + (400 << 20)  # each thread reserves addresses
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (memory, memory))
    resource.prlimit(server.process.pid, resource.RLIMIT_CPU, (15, 15))
    before = kilobytes(server, "VmHWM")
    yield server
    assert server.status("/health") == 200
    assert kilobytes(server, "VmHWM") - before < 20_000


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


def status_line(server, request):
    with connect(server) as client:
        client.sendall(request)
        return client.makefile("rb").readline().decode()


def head_of(size):
    return (START + b"Cookie: ").ljust(size - 4, b"x") + b"\r\n\r\n"


def test_a_head_is_taken_up_to_each_limit_and_refused_past_it(server):
    def url_of(size):
        return b"GET " + b"/health?".ljust(size, b"x") + b" HTTP/1.1\r\n\r\n"

    for request, expected in [
        (START + b"a: b\r\n" * 1_400_000 + b"\r\n", "431 The headers are over the limit of 64 KiB"),
        (head_of(8 << 20)[:-4], "431"),
        (b"\r\n" * MAX_HEAD, "431"),
        (head_of(MAX_HEAD), "200"),
        (head_of(MAX_HEAD + 1), "431"),
        (START + b"a: b\r\n" * MAX_HEADERS + b"\r\n", "200"),
        (START + b"a: b\r\n" * (MAX_HEADERS + 1) + b"\r\n", "431 The request is over the limit of 200 headers"),
        (url_of(MAX_URL), "200"),
        (url_of(MAX_URL + 1), "414 The URL is over the limit of 8 KiB"),
        (url_of(8 << 20), "414"),
        (b"no HTTP at all\r\n", "400"),
    ]:
        assert status_line(server, request).startswith(f"HTTP/1.1 {expected}")


def test_each_request_of_a_connection_has_the_whole_limit(server):
    with requests.Session() as session:
        for _ in range(5):
            assert session.get(f"{server.url}/health", headers={"Cookie": "x" * 60_000}).ok


def test_a_connection_that_never_ends_its_headers_trailers_or_requests_is_closed(server):
    chunked = b"POST /nowhere HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    for start, again in [
        (START, b"a: b\r\n"),
        (chunked + b"1\r\nx\r\n0\r\n", b"a: b\r\n"),
        (b"", START + b"\r\n"),
    ]:
        with connect(server) as client:
            with suppress(ConnectionError):
                client.sendall(start + again * ((8 << 20) // len(again)))
                while client.recv(1 << 16):
                    pass
            eventually(lambda: server.clients() == 0)


def test_a_form_has_a_limit_on_its_parts_and_their_headers(server, new_token):
    token = new_token("ci", "--upload")

    def post(body):
        kind = {"Content-Type": "multipart/form-data; boundary=b"}
        return requests.post(f"{server.url}/{CHANNEL}/upload/", body + b"--b--\r\n", headers=kind, auth=login(token))

    part = b'--b\r\nContent-Disposition: form-data; name="x"\r\n\r\n\r\n'
    assert ":action" in post(part * 10_000).text
    assert "limit of 10,000 parts" in post(part * 10_001).text
    assert "malformed" in post(b"--b\r\n" + b"a: b\r\n" * 1000 + b"\r\n\r\n").text
    assert "malformed" in post(b"--b\r\na: " + b"x" * 10_000 + b"\r\n\r\n\r\n").text


def test_failed_logins_are_limited_and_lock_no_valid_token_out(server, new_token):
    token = new_token("images")
    eventually(lambda: server.status("/") == 401)

    statuses = [server.status("/", f"guess-{number}") for number in range(35)]

    assert statuses == [401] * 30 + [429] * 5
    assert 0 < int(server.get("/", "guess").headers["Retry-After"]) <= 60
    assert (server.status("/", token), server.status("/")) == (200, 401)
    assert server.get("/", "guess", x_forwarded_for="192.0.2.1").status_code == 401
    newer = new_token("newer")
    eventually(lambda: server.status("/", newer) == 200)


def test_failed_logins_have_a_limit_in_all_and_are_forgotten_after_a_minute(monkeypatch):
    failed = FailedLogins()
    monkeypatch.setattr(logins.time, "monotonic", lambda: 1000)
    for number in range(logins.MAX_IN_ALL):
        assert failed.seconds_to_wait("new") == 0
        failed.add(f"client-{number}")
    assert failed.seconds_to_wait("new") == 60

    monkeypatch.setattr(logins.time, "monotonic", lambda: 1060)
    assert failed.seconds_to_wait("new") == 0
    failed.add("new")
    assert failed.seconds_to_wait("new") == 0
