"""On real MinIO: racing processes, death after every single write, and lost replies."""

import json
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from shelf_index.channel import Channel
from shelf_index.errors import StoreError
from shelf_index.stores import open_location
from shelf_index.stores.s3 import S3Store
from shelf_index.upkeep import gc
from tests.helpers.stores import (
    CHANNEL,
    UNCHECKED,
    Faults,
    broken_links,
    built_wheel,
    contents,
    copy_of,
    listed,
    publish_build,
    race,
)

TAG = f"{CHANNEL}-v1.0"


@pytest.fixture
def one_client(monkeypatch, bucket):
    """Hundreds of commands run here, and making a client costs more than any of them."""
    monkeypatch.setattr(S3Store, "client", bucket.client)
    monkeypatch.setattr(S3Store, "url", bucket.url)


def test_sixteen_publishers_are_all_listed(shelf, store):
    wheels = [built_wheel(f"project{number % 4}", f"1.{number}") for number in range(16)]
    assert race([["publish", wheel, "-c", CHANNEL] for wheel in wheels]) == [0] * 16
    found = [name for project in listed(store, CHANNEL) for name in listed(store, CHANNEL, project)]
    assert sorted(found) == sorted(wheel.name for wheel in wheels)
    assert broken_links(store) == []
    shelf("fsck")


def test_sixteen_releases_race(shelf, bucket):
    """Twelve tags of their own, and four different sets under one tag."""
    wheels = [publish_build(bucket, version=str(number)) for number in range(4)]
    own = [["release", "create", UNCHECKED, f"{TAG}.{number}"] for number in range(1, 13)]
    codes = race(own + [["release", "create", UNCHECKED, TAG, wheel.filename] for wheel in wheels])
    assert (codes[:12], sorted(codes[12:])) == ([0] * 12, [0, 3, 3, 3])
    assert listed(bucket, TAG, "apex") == [wheels[codes[12:].index(0)].filename]
    assert json.loads(bucket.read(f"{TAG}.x/manifest.json").data)["tag"] == f"{TAG}.12"
    assert len(shelf("release", "list", "--json").json["releases"]) == 13
    assert broken_links(bucket) == []
    shelf("fsck")


def test_collectors_race_publishers_of_the_bytes_that_they_collect(shelf, bucket):
    names = [f"project{number}" for number in range(12)]
    old = [publish_build(bucket, name, "1") for name in names]
    for name in names:
        publish_build(bucket, name, "2")
    collectors = [["gc", "--keep", 1, "--min-age", 0, "--delete"]] * 4
    assert race([["publish", f"dist/{wheel.filename}", "-c", CHANNEL] for wheel in old] + collectors) == [0] * 16
    assert {wheel.filename for wheel in Channel(bucket, CHANNEL).read().current()} == {wheel.filename for wheel in old}
    assert broken_links(bucket) == []
    shelf("fsck")


def first_publish(store):
    return ["publish", built_wheel(), "-c", CHANNEL]


def publish_for_a_new_torch(store):
    publish_build(store, "engine", torch="2.11.0")
    return ["publish", built_wheel(torch="2.12.0"), "-c", CHANNEL]


def release_with_an_asset(store):
    publish_build(store)
    return ["release", "create", UNCHECKED, TAG, "--asset", __file__]


def collection(store):
    for version in "12":
        publish_build(store, version=version)
    store.write(f"{CHANNEL}/blobs/{'0' * 64}/orphan.whl", b"x")
    return ["gc", "--keep", 1, "--min-age", 0, "--delete"]


SCENARIOS = pytest.mark.parametrize(
    "scenario", [first_publish, publish_for_a_new_torch, release_with_an_asset, collection]
)


def outcome(store):
    state = Channel(store, CHANNEL).read()
    keys = {info.key for info in store.walk() if not info.key.startswith("_private/")}
    return keys, [wheel.filename for wheel in state.wheels()], list(state.releases)


@SCENARIOS
def test_death_after_each_write_breaks_no_link_and_a_rerun_finishes(shelf, bucket, one_client, monkeypatch, scenario):
    command = scenario(bucket)
    start = contents(bucket)
    faults = Faults(monkeypatch, bucket)
    shelf(*command)
    writes, expected = faults.writes, outcome(bucket)
    assert writes >= 10
    for number in range(1, writes + 1):
        store = copy_of(bucket, start, number)
        monkeypatch.setenv("SHELF_STORE", store.location)
        faults.reset(die_after=number)
        shelf(*command, code=4)
        faults.reset()
        assert broken_links(store) == [], number
        shelf(*command)
        assert outcome(store) == expected, number
        shelf("fsck", "--quick")


@SCENARIOS
def test_every_reply_can_be_lost(shelf, bucket, one_client, monkeypatch, scenario):
    calm = open_location(f"{bucket.location}-calm")
    shelf(*scenario(calm), "--store", calm.location)
    command = scenario(bucket)
    Faults(monkeypatch, bucket).reset(lose_replies=True)
    shelf(*command)
    assert outcome(bucket) == outcome(calm)
    assert Channel(bucket, CHANNEL).read().generation == Channel(calm, CHANNEL).read().generation
    shelf("fsck")


def test_a_connection_that_drops_after_the_state_is_written(shelf, bucket, minio, monkeypatch):
    dropped = []

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            upstream = HTTPConnection(minio.endpoint.removeprefix("http://"))
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            if self.command == "PUT" and self.path.endswith("state.json") and not dropped:
                dropped.append(reply.status)
                self.close_connection = True
                return
            self.send_response_only(reply.status)
            for header in reply.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.read())

        do_GET = do_HEAD = do_PUT = do_DELETE = relay

    publish_build(bucket, "earlier")
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy, monkeypatch.context() as patch:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        try:
            assert shelf("publish", built_wheel(), "-c", CHANNEL, "--json").json["files"][0]["new"]
        finally:
            proxy.shutdown()
    assert dropped == [200]
    assert Channel(bucket, CHANNEL).read().generation == 2
    shelf("fsck")


def test_a_client_does_not_inherit_the_retries_of_an_earlier_one(monkeypatch):
    for attempts in (1, 7):
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", str(attempts))
        assert S3Store("bucket").client.meta.config.retries["total_max_attempts"] == attempts


def test_a_reused_build_finishes_the_rendering(shelf, folder, monkeypatch):
    publish_build(folder, "earlier")
    faults = Faults(monkeypatch, folder)
    faults.reset(die_after=4)  # the wheel, its two companions and the state
    shelf("publish", built_wheel(), "-c", CHANNEL, code=4)
    faults.reset()
    channel = Channel(folder, CHANNEL)
    assert listed(folder, CHANNEL) == ["earlier"]
    channel.make_current(built_wheel().name)
    assert listed(folder, CHANNEL) == ["apex", "earlier"]
    shelf("fsck")


@pytest.mark.parametrize("lost", ["simple/apex/", "simple/apex/index.html", "simple/", "simple/index.html"])
def test_either_copy_of_a_page_can_be_the_one_that_is_lost(shelf, bucket, one_client, monkeypatch, lost):
    def fail(key):
        if key == f"{CHANNEL}/{lost}":
            raise StoreError("The request failed")

    publish_build(bucket, "earlier")
    command, faults = ["publish", built_wheel(), "-c", CHANNEL], Faults(monkeypatch, bucket)
    faults.reset(before=fail)
    shelf(*command, code=4)
    faults.reset()
    shelf(*command)
    assert b"apex" in bucket.read(f"{CHANNEL}/{lost}").data
    shelf("fsck")


def once_before(faults, suffix, interloper):
    """Runs `interloper` just before the next write to a key that ends so."""

    def before(key):
        if key.endswith(suffix):
            faults.reset()
            interloper()

    faults.reset(before=before)


def test_a_stale_writer_cannot_win_though_the_page_returned_to_its_old_links(shelf, store, monkeypatch):
    wheel = publish_build(store)
    undo = ["yank", wheel.filename, "-c", CHANNEL, "--undo"]
    once_before(Faults(monkeypatch, store), "/apex/index.html", lambda: shelf(*undo))
    shelf("yank", wheel.filename, "-c", CHANNEL)
    assert b"data-yanked" not in store.read(f"{CHANNEL}/simple/apex/index.html").data
    shelf("fsck")


def test_a_blob_that_is_collected_under_a_publisher_is_uploaded_again(shelf, store, monkeypatch):
    publish_build(store, "earlier")
    freed = []
    collect = ["gc", "--min-age", 0, "--delete", "--json"]
    once_before(Faults(monkeypatch, store), "state.json", lambda: freed.extend(shelf(*collect).json["files"]))
    wheel = publish_build(store)
    assert [file["sha256"] for file in freed] == [wheel.sha256]
    assert broken_links(store) == []
    shelf("fsck")


def test_publishing_revives_a_marked_wheel(shelf, store, monkeypatch):
    old, _ = (publish_build(store, version=version) for version in "12")
    once_before(Faults(monkeypatch, store), "/apex/index.html", lambda: publish_build(store, version="1"))
    assert shelf("gc", "--keep", 1, "--delete", "--json").json["files"] == []
    assert Channel(store, CHANNEL).read().current()[0].filename == old.filename
    shelf("fsck")


def test_a_publisher_waits_out_the_claim_of_a_dead_collector(shelf, folder, monkeypatch):
    old, _ = (publish_build(folder, version=version) for version in "12")
    monkeypatch.setattr(gc, "LEASE", 3)
    faults = Faults(monkeypatch, folder)
    once_before(faults, ".whl", lambda: faults.reset(die_after=1))
    shelf("gc", "--keep", 1, "--delete", code=4)
    faults.reset()
    assert folder.stat(old.path(CHANNEL)) is None
    assert "Waiting" in shelf("publish", f"dist/{old.filename}", "-c", CHANNEL).err
    shelf("fsck")


def test_a_wheel_that_is_collected_under_a_release_is_not_released(shelf, folder, monkeypatch):
    old, _ = (publish_build(folder, version=version) for version in "12")
    once_before(Faults(monkeypatch, folder), "state.json", lambda: shelf("gc", "--keep", 1, "--delete"))
    assert "collected" in shelf("release", "create", UNCHECKED, TAG, old.filename, code=3).err
    assert broken_links(folder) == []
