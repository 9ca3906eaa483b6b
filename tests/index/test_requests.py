"""What a change asks of a bucket. The limits are what it asked before every file and project had a page."""

from shelf_index.stores.s3 import S3Store
from tests.helpers.stores import CHANNEL, UNCHECKED, built_wheel, publish_build


def test_a_publish_a_release_and_a_yank(shelf, bucket, monkeypatch):
    for number in range(5):
        publish_build(bucket, f"project{number}")
    shelf("release", "create", UNCHECKED, f"{CHANNEL}-v1.0.0")
    sent = []
    monkeypatch.setattr(S3Store, "client", bucket.client)
    bucket.client.meta.events.register("before-send.s3", lambda request, **_: sent.append(request.url))

    def requests_of(*command):
        sent.clear()
        shelf(*command)
        return len(sent)

    assert 0 < requests_of("publish", built_wheel("project0", "2"), "-c", CHANNEL) <= 28
    assert 0 < requests_of("release", "create", UNCHECKED, f"{CHANNEL}-v1.0.1") <= 142
    assert 0 < requests_of("yank", "project1", "-c", CHANNEL) <= 28
