"""Archives, downloads and index pages past their limits, under a cap on memory and time."""

import gzip
import http.server
import struct
import tarfile
import threading
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

from shelf.sources.archives import MAX_DEPTH, extract
from tests.helpers.caps import capped_python

ZEROS = gzip.compress(bytes(1 << 20))


def refusal(setup="", **caps):
    source = f"from shelf.sources import archives\n{setup}\narchives.extract(Path('archive'), Path('tree'))"
    message = capped_python(source, code=1, **caps)
    assert not list(Path("tree.unpacked").iterdir())
    return message


def write_archive(form, names):
    if form == "zip":
        with zipfile.ZipFile("archive", "w") as archive:
            for name in names:
                archive.writestr(name, "")
    else:
        with tarfile.open("archive", "w:gz") as archive:
            for name in names:
                archive.addfile(tarfile.TarInfo(name))


@pytest.mark.parametrize("form", ["tar", "zip"])
@pytest.mark.parametrize(
    ("name", "expected"),
    [("a/" * 1500 + "x", "100 levels"), ("x" * 256, "255 in a name"), (("x" * 200 + "/") * 30 + "x", "2,048 bytes")],
    ids=["deep", "name", "path"],
)
def test_a_path_past_a_limit_is_refused_before_anything_is_unpacked(form, name, expected):
    write_archive(form, ["first", name])
    assert expected in refusal()


@pytest.mark.parametrize("form", ["tar", "zip"])
def test_the_deepest_path_is_unpacked(form):
    write_archive(form, ["first", name := "a/" * (MAX_DEPTH - 1) + "x"])
    extract(Path("archive"), Path("tree"))
    assert Path("tree", name).is_file()


def test_a_tar_of_500_001_entries_is_refused_before_anything_is_unpacked():
    entry = tarfile.TarInfo("file").tobuf()
    Path("archive").write_bytes(gzip.compress(entry * 1000) * 500 + gzip.compress(entry + bytes(1024)))
    assert "limit of 500,000 entries" in refusal(seconds=60)


def test_the_entries_of_a_zip_are_counted_too():
    write_archive("zip", map(str, range(101)))
    assert "limit of 100 entries" in refusal("archives.MAX_MEMBERS = 100")


@pytest.mark.parametrize("kind", [tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME])
def test_a_tar_header_of_a_gigabyte_is_not_read(kind):
    header = tarfile.TarInfo("header")
    header.type, header.size = kind, 1 << 30
    Path("archive").write_bytes(gzip.compress(header.tobuf()) + ZEROS * 1025)
    assert "1 MiB in an entry's header" in refusal()


def test_a_zip_directory_of_a_gigabyte_is_not_read():
    with Path("archive").open("wb") as file:
        file.write(b"PK\3\4")
        file.seek(1 << 30)  # a hole, which takes no room
        file.write(struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 1, 1, 1 << 30, 0, 0))
    assert "128 MiB in its list of entries" in refusal()


class Excessive(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, chunk, times = {
            "/declared": (200, {"Content-Length": 41 << 30}, b"", 0),
            "/endless": (200, {}, bytes(1 << 20), 2000),
            "/packed": (200, {"Content-Encoding": "gzip"}, ZEROS, 2000),
            "/redirect": (302, {"Location": "/declared"}, bytes(1 << 20), 2000),
            "/deep": (200, {"Content-Type": "application/vnd.pypi.simple.v1+json"}, b"[" * 1000, 1000),
        }[self.path]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            for _ in range(times):
                self.wfile.write(chunk)


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Excessive) as httpd:
        threading.Thread(target=httpd.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


@pytest.mark.parametrize(
    ("path", "setup", "code", "expected"),
    [
        ("declared", "", 1, "limit of 40 GiB"),
        ("endless", "downloads.MAX_DOWNLOAD = 1 << 20", 1, "GiB for a download"),
        ("redirect", "", 4, "limit of 64 MiB"),
    ],
)
def test_a_download_past_the_limit_is_refused_and_leaves_nothing(server, path, setup, code, expected):
    source = f"from shelf.sources import downloads\n{setup}\ndownloads.adopt('{server}/{path}', Path('cache'))"
    assert expected in capped_python(source, code=code)
    assert not list(Path("cache").iterdir())


@pytest.mark.parametrize(("path", "expected"), [("endless", "64 MiB"), ("packed", "64 MiB"), ("deep", "100 levels")])
def test_an_index_page_past_a_limit_is_refused(server, path, expected):
    source = f"from shelf.sources.indexes import sdists_at\nsdists_at('{server}/{path}', 'demo', {{}})"
    assert f"limit of {expected}" in capped_python(source, code=4)
