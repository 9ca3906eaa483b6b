"""What AWS and its look-alikes do and MinIO does not. Replies are stand-ins, and no request leaves the process."""

import io

import pytest
from botocore.awsrequest import AWSResponse
from botocore.httpsession import URLLib3Session
from urllib3 import HTTPResponse

from shelf.support.hashing import file_digest
from shelf_index.errors import StoreError
from shelf_index.stores import open_location
from shelf_index.stores.s3.store import PART_SIZE
from tests.helpers.stores import CHANNEL
from tests.helpers.wheels import make_wheel

SEND = URLLib3Session.send


def reply(request, status, headers=None, body=b""):
    return AWSResponse(request.url, status, headers or {}, HTTPResponse(io.BytesIO(body), preload_content=False))


def answer_with(monkeypatch, answer):
    """`answer` gives a reply, or None to let the request through to MinIO."""
    monkeypatch.setattr(URLLib3Session, "send", lambda session, request: answer(request) or SEND(session, request))


@pytest.mark.parametrize("variable", ["AWS_REGION", "AWS_DEFAULT_REGION"])
def test_addresses_name_the_buckets_own_region(shelf, monkeypatch, variable):
    asked = []

    def aws(request):
        asked.append(request.url)
        return reply(request, 200, {"x-amz-bucket-region": "eu-west-1"})

    answer_with(monkeypatch, aws)
    monkeypatch.setenv(variable, "us-west-2")
    store = open_location("s3://wheels//a b/")
    assert store.url == "https://wheels.s3.eu-west-1.amazonaws.com/a%20b"
    assert "us-west-2" in asked[0]
    presigned = store.presign("file", 60)
    assert presigned.startswith(f"{store.url}/file?") and "%2Feu-west-1%2F" in presigned
    assert open_location("s3://my.wheels").url == "https://s3.eu-west-1.amazonaws.com/my.wheels"


def test_a_429_is_waited_out(shelf, bucket, monkeypatch):
    seen = set()

    def throttle_each_request_once(request):
        if (request.method, request.url) not in seen:
            seen.add((request.method, request.url))
            return reply(request, 429, {"retry-after": "0"})
        return None

    answer_with(monkeypatch, throttle_each_request_once)
    shelf("publish", make_wheel("."), "-c", CHANNEL)
    shelf("fsck")
    answer_with(monkeypatch, lambda request: reply(request, 429, {"retry-after": "0"}))
    assert "429" in shelf("list", CHANNEL, code=4).err


def test_a_store_that_wants_another_etag_form_gets_a_clear_error(shelf, bucket, monkeypatch):
    refusal = b"<Error><Code>PreconditionFailed</Code></Error>"
    answer_with(
        monkeypatch, lambda request: reply(request, 412, body=refusal) if "If-Match" in request.headers else None
    )
    assert "wants another form" in shelf("init", code=4).err


def test_the_doctor_explains_sse_kms(shelf, bucket, monkeypatch):
    headers = {"x-amz-server-side-encryption": "aws:kms", "ETag": '"1"', "Content-Length": "7"}

    def encrypted(request):
        return reply(request, 200, headers) if request.method == "HEAD" and "_private/" in request.url else None

    answer_with(monkeypatch, encrypted)
    assert any("SSE-KMS" in check["message"] for check in shelf("doctor", "--json").json["checks"])


def test_no_request_has_the_checksums_that_gcs_and_ceph_refuse(bucket, monkeypatch, tmp_path):
    sent = []
    answer_with(monkeypatch, sent.append)
    (tmp_path / "large").write_bytes(bytes(PART_SIZE + 1))

    bucket.write("small", b"page")
    bucket.upload("large", tmp_path / "large", file_digest(tmp_path / "large"))

    assert bucket.read("small").data == b"page" and bucket.stat("large").size == PART_SIZE + 1
    names = {name.lower() for request in sent for name in request.headers}
    assert not [name for name in names if "checksum" in name or name in ("x-amz-trailer", "content-encoding")]
    assert ["Content-MD5" in request.headers for request in sent if request.method == "PUT"] == [True] * 3


def test_a_body_that_is_damaged_on_its_way_is_not_stored(bucket, monkeypatch):
    answer_with(monkeypatch, lambda request: setattr(request, "body", b"pagf") if request.method == "PUT" else None)

    with pytest.raises(StoreError, match="BadDigest"):
        bucket.write("small", b"page")
    assert bucket.read("small") is None
