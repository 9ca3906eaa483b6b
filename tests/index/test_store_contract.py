"""One contract for the folder and for real MinIO, and what only a bucket can get wrong."""

import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import pytest

from shelf_index.errors import Refused, UsageError
from shelf_index.stores import ConditionFailed, s3
from tests.helpers.stores import CHANNEL, publish_build
from tests.helpers.wheels import make_wheel
from tests.rig.daemons import free_port

BLOB = "c/blobs/0/a+b é.whl"


def big_file(size=11 << 20):
    data = os.urandom(size)
    Path("big").write_bytes(data)
    return data, Path("big"), hashlib.sha256(data).hexdigest()


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr("shelf_index.stores.s3.store.PART_SIZE", 5 << 20)


def test_a_missing_key_reads_as_none(store):
    store.write("c/file", b"x")
    for key in ("other", "c", "c/file/below"):
        assert (store.read(key), store.stat(key), store.etag(key)) == (None, None, None)
    assert list(store.walk("nothing/")) == []
    store.delete("other")


def test_writes_are_conditional(store):
    first = store.write("key", b"one")
    with pytest.raises(ConditionFailed):
        store.write("key", b"two")
    second = store.write("key", b"two", replaces=first)
    with pytest.raises(ConditionFailed):
        store.write("key", b"six", replaces=first)
    assert store.read("key").data == b"two"
    assert store.read("key").etag == store.etag("key") == second != first


@pytest.mark.parametrize("exists", [False, True])
def test_one_of_sixteen_writers_wins(store, exists):
    etag = store.write("key", b"old") if exists else None

    def won(number):
        try:
            return bool(store.write("key", b"%d" % number, replaces=etag))
        except ConditionFailed:
            return False

    with ThreadPoolExecutor(16) as pool:
        winners = [number for number, result in enumerate(pool.map(won, range(16))) if result]
    assert [b"%d" % number for number in winners] == [store.read("key").data]


def test_a_large_file_arrives_whole_and_only_once(store):
    data, path, digest = big_file()
    store.upload(BLOB, path, digest)
    with pytest.raises(ConditionFailed):
        store.upload(BLOB, path, digest)
    assert b"".join(store.stream(BLOB)) == data
    assert store.stat(BLOB).size == len(data)
    assert list(store.unfinished()) == []


@pytest.mark.parametrize("size", [100, 11 << 20])
def test_a_file_that_changed_since_its_check_is_not_stored(store, size):
    with pytest.raises(Refused, match="changed"):
        store.upload(BLOB, big_file(size)[1], "0" * 64)
    assert (store.stat(BLOB), list(store.unfinished())) == (None, [])


def test_ranges(store):
    store.write(BLOB, b"0123456789")
    for start, stop in [(0, 1), (2, 5), (7, None), (4, 4), (8, 50)]:
        assert b"".join(store.stream(BLOB, start, stop)) == b"0123456789"[start:stop]


def test_listing_and_deleting(store):
    for key in ("a/one", "a/b/two", "ab/three", "top"):
        store.write(key, b"12345")
    store.delete("a/one")
    assert [(info.key, info.size) for info in store.walk("a/")] == [("a/b/two", 5)]
    assert store.folders() == ["a", "ab"]


@pytest.mark.parametrize("key", ["../out", "a/../../out", "/out", "a//b", ".lock", "a\0"])
def test_no_key_leaves_the_store(store, key):
    with pytest.raises(UsageError):
        store.write(key, b"x")


def test_a_listing_goes_past_a_thousand_keys(bucket):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: bucket.write(f"many/{number}", b""), range(1001)))
    assert len(list(bucket.walk("many/"))) == 1001


def test_pages_and_blobs_carry_their_headers(bucket):
    entry = publish_build(bucket, "apex", "1.0+rocm10.1")
    expected = {
        f"{CHANNEL}/simple/apex/": ("text/html", "no-cache"),
        f"{CHANNEL}/simple/apex/index.html": ("text/html", "no-cache"),
        f"{CHANNEL}/state.json": ("application/json", "no-cache"),
        entry.path(CHANNEL): ("application/octet-stream", "max-age=31536000, immutable"),
    }
    for key, headers in expected.items():
        with urlopen(bucket.presign(key, 60)) as reply:
            assert (reply.headers.get_content_type(), reply.headers["Cache-Control"]) == headers
            assert reply.read() == bucket.read(key).data


def test_init_proves_a_store_and_leaves_nothing(shelf, store):
    assert len(shelf("init", "--json").json["proven"]) == 2 + store.slash_keys
    assert list(store.walk()) == []


@pytest.mark.parametrize("flaw", ["If-None-Match", "If-Match", "slash"])
def test_a_look_alike_is_refused_before_it_holds_state(shelf, bucket, minio, monkeypatch, flaw):
    """MinIO stands in for the look-alikes, with one thing taken from each request."""

    def drop(params, **_):
        if flaw == "slash" and params["Key"].endswith("/"):
            params["Body"] = b""
            del params["ContentMD5"]
        params.pop(flaw.replace("-", ""), None)

    bucket.client.meta.events.register("provide-client-params.s3.PutObject", drop)
    monkeypatch.setattr(s3.S3Store, "client", bucket.client)
    assert flaw in shelf("init", code=4).err
    assert flaw in shelf("publish", make_wheel("."), "--channel", CHANNEL, code=4).err
    assert list(bucket.walk()) == []


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("AWS_SECRET_ACCESS_KEY", "wrong-secret", "rejected the credentials"),
        ("AWS_ACCESS_KEY_ID", "nobody", "rejected the credentials"),
        ("SHELF_STORE", "s3://no-such-bucket/x", "The bucket no-such-bucket does not exist"),
        ("AWS_ENDPOINT_URL", None, "cannot be reached at http://127.0.0.1"),
    ],
)
def test_a_broken_set_up_is_one_line_and_exit_4(shelf, bucket, monkeypatch, variable, value, said):
    monkeypatch.setenv(variable, value or f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    for command in (
        ["init"],
        ["list"],
        ["publish", make_wheel("."), "-c", CHANNEL],
        ["release", "create", "a-gfx950-v1"],
    ):
        (line,) = shelf(*command, code=4).err.splitlines()
        assert said in line and "wrong-secret" not in line


def test_missing_credentials_are_named(shelf, bucket, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "No credentials" in shelf("list", code=4).err


def test_a_file_in_the_place_of_a_folder_store_is_an_error_and_not_an_empty_store(shelf):
    Path("file").write_text("")
    assert "Not a directory" in shelf("list", "--store", "file", code=4).err


@pytest.mark.parametrize("location", ["s3://", "s3://a b/c", "s3://b/../c", "ftp://127.0.0.1/wheels"])
def test_a_wrong_location_is_a_usage_error(shelf, location):
    assert "s3://bucket/prefix" in shelf("list", "--store", location, code=2).err


def test_reading_a_folder_creates_nothing_and_imports_no_boto3():
    code = "import sys, shelf.channels.store as s, shelf_index.channel as c; c.list_channels(s.open_location('new'))"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'boto3' not in sys.modules"], check=True)
    assert not Path("new").exists()
