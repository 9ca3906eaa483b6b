"""The store's operations as S3 requests."""

import base64
import hashlib
import logging
import re
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from shelf_index.errors import StoreError, UsageError
from shelf_index.stores.base import (
    CHUNK,
    ConditionFailed,
    Info,
    Store,
    Stored,
    Unfinished,
    cache_control,
    check_key,
    checked_chunks,
    content_type,
)
from shelf_index.stores.s3 import addresses
from shelf_index.stores.s3.client import connect
from shelf_index.stores.s3.errors import conditional, explain, missing_is_none, one_line

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

logger = logging.getLogger(__name__)

PART_SIZE = 16 << 20
PARTS_IN_FLIGHT = 4

# GCS and some versions of Ceph refuse the checksums that boto3 adds by default. Each body carries a Content-MD5
# in their place, so signing it too would only hash it twice.
_SIGNED = Config(
    signature_version="s3v4",
    s3={"payload_signing_enabled": False},
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_REFUSALS_OF_A_CURRENT_ETAG = 3  # a race explains one, if others wrote the key and then wrote it back


class S3Store(Store):
    slash_keys = True

    def __init__(self, bucket: str, prefix: str = "") -> None:
        parts = [part for part in prefix.split("/") if part]
        self.location = "/".join([f"s3://{bucket}", *parts])
        if not re.fullmatch(r"[\w.-]{1,255}", bucket, re.ASCII) or {".", ".."} & set(parts):
            raise UsageError(f"{self.location} is not a bucket and a prefix", "Write s3://bucket/prefix")
        self.bucket = bucket
        self.prefix = "".join(f"{part}/" for part in parts)

    @cached_property
    def client(self) -> "S3Client":
        return connect(self.location, _SIGNED)

    @cached_property
    def url(self) -> str:
        if "client" in vars(self):
            with self._explained():
                bucket_url = addresses.bucket_url(self.location, self.bucket, self.client)
        else:
            bucket_url = addresses.anonymous_bucket_url(self.location, self.bucket)
        return f"{bucket_url}/{quote(self.prefix)}".rstrip("/")

    def read(self, key: str) -> Stored | None:
        with self._explained(), missing_is_none():
            reply = self.client.get_object(**self._at(key))
            with closing(reply["Body"]) as body:
                self._check_size(key, reply.get("ContentLength", 0))
                return Stored(body.read(), reply["ETag"])
        return None

    def etag(self, key: str) -> str | None:
        with self._explained(), missing_is_none():
            return self.client.head_object(**self._at(key))["ETag"]
        return None

    def stat(self, key: str) -> Info | None:
        with self._explained(), missing_is_none():
            reply = self.client.head_object(**self._at(key))
            return Info(key, reply["ContentLength"], reply["LastModified"].timestamp())
        return None

    def kms_key(self, key: str) -> str | None:
        with self._explained(), missing_is_none():
            reply = self.client.head_object(**self._at(key))
            if reply.get("ServerSideEncryption", "").startswith("aws:kms"):
                return reply.get("SSEKMSKeyId", "aws/s3")
        return None

    def stream(self, key: str, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        request = self._at(key)
        if stop is not None:
            if stop <= start:
                return
            request["Range"] = f"bytes={start}-{stop - 1}"
        elif start:
            request["Range"] = f"bytes={start}-"
        with self._explained(), closing(self.client.get_object(**request)["Body"]) as body:
            yield from body.iter_chunks(CHUNK)

    def write(self, key: str, data: bytes, *, replaces: str | None = None) -> str:
        self._check_size(key, len(data))
        if not replaces:
            return self._put(key, data, IfNoneMatch="*")
        for _ in range(_REFUSALS_OF_A_CURRENT_ETAG):
            try:
                return self._put(key, data, IfMatch=replaces)
            except ConditionFailed:
                current = self.etag(key)
                if current is None or _bare(current) != _bare(replaces):
                    raise
        raise StoreError(
            f"{self.location} gave the ETag {replaces} and refuses it in If-Match, so it wants another form of it",
            "Ceph and DigitalOcean Spaces have wanted it without quotes, and a proxy that compresses puts W/ before "
            "it. Upgrade the store or go round the proxy, or use AWS S3, MinIO or a folder",
        )

    def upload(self, key: str, path: Path, sha256: str) -> None:
        parts = checked_chunks(path, sha256, PART_SIZE)
        if path.stat().st_size <= PART_SIZE:
            self.write(key, b"".join(parts))
            return
        with self._explained(), conditional(key):
            self._upload_parts(key, parts)

    def delete(self, key: str) -> None:
        with self._explained(), missing_is_none():
            self.client.delete_object(**self._at(key))

    def walk(self, prefix: str = "") -> Iterator[Info]:
        for item in self._list("list_objects_v2", "Contents", Prefix=self.prefix + prefix):
            yield Info(item["Key"].removeprefix(self.prefix), item["Size"], item["LastModified"].timestamp())

    def folders(self) -> list[str]:
        items = self._list("list_objects_v2", "CommonPrefixes", Prefix=self.prefix, Delimiter="/")
        return sorted(item["Prefix"].removeprefix(self.prefix).removesuffix("/") for item in items)

    def unfinished(self) -> Iterator[Unfinished]:
        # MinIO reads a prefix as one whole key here, so the bucket is listed and filtered.
        for item in self._list("list_multipart_uploads", "Uploads"):
            if item["Key"].startswith(self.prefix):
                yield Unfinished(item["Key"].removeprefix(self.prefix), item["UploadId"], item["Initiated"].timestamp())

    def abandon(self, upload: Unfinished) -> None:
        with self._explained(), suppress(ConditionFailed), conditional(upload.key):
            self.client.abort_multipart_upload(**self._at(upload.key), UploadId=upload.id)

    def presign(self, key: str, seconds: int) -> str:
        with self._explained():
            return self._presigner.generate_presigned_url("get_object", self._at(key), ExpiresIn=seconds)

    @cached_property
    def _presigner(self) -> "S3Client":
        return addresses.presigner(self.location, self.bucket, self.client)

    def _put(self, key: str, data: bytes, **condition: Any) -> str:
        with self._explained(), conditional(key):
            return self.client.put_object(**self._at(key), **_headers(key), **condition, **_body(data))["ETag"]

    def _upload_parts(self, key: str, parts: Iterator[bytes]) -> None:
        begun = self.client.create_multipart_upload(**self._at(key), **_headers(key))
        upload: dict[str, Any] = self._at(key) | {"UploadId": begun["UploadId"]}
        try:
            receipts = self._send_parts(upload, parts)
            self.client.complete_multipart_upload(**upload, MultipartUpload={"Parts": receipts}, IfNoneMatch="*")
        except BaseException:
            try:
                self.client.abort_multipart_upload(**upload)
            except (BotoCoreError, ClientError) as error:
                logger.debug("the parts of %s are left for `shelf gc`: %s", key, one_line(error))
            raise

    def _send_parts(self, upload: dict[str, Any], parts: Iterator[bytes]) -> list[Any]:
        """A few at a time, so that a large file is never all in memory."""
        receipts = []
        sending: deque[Future[dict[str, Any]]] = deque()
        with ThreadPoolExecutor(PARTS_IN_FLIGHT) as pool:
            for number, data in enumerate(parts, 1):
                sending.append(pool.submit(self._send_part, upload, number, data))
                if len(sending) == PARTS_IN_FLIGHT:
                    receipts.append(sending.popleft().result())
        for part in sending:
            receipts.append(part.result())
        return receipts

    def _send_part(self, upload: dict[str, Any], number: int, data: bytes) -> dict[str, Any]:
        reply = self.client.upload_part(**upload, PartNumber=number, **_body(data))
        return {"PartNumber": number, "ETag": reply["ETag"]}

    def _at(self, key: str) -> dict[str, Any]:
        return {"Bucket": self.bucket, "Key": self.prefix + check_key(key)}

    def _list(self, operation: Any, field: str, **request: str) -> Iterator[dict[str, Any]]:
        with self._explained():
            for page in self.client.get_paginator(operation).paginate(Bucket=self.bucket, **request):
                yield from page.get(field, ())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError) as error:
            raise explain(error, self.location, self.bucket, self.client.meta.endpoint_url) from error


def _headers(key: str) -> dict[str, Any]:
    return {"ContentType": content_type(key), "CacheControl": cache_control(key)}


def _body(data: bytes) -> dict[str, Any]:
    checksum = hashlib.md5(data, usedforsecurity=False).digest()
    return {"Body": data, "ContentMD5": base64.b64encode(checksum).decode()}


def _bare(etag: str) -> str:
    return etag.removeprefix("W/").strip('"')
