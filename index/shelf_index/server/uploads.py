"""The upload form that twine and `uv publish` send. Its file goes to disk as it arrives."""

import asyncio
import hashlib
import logging
import re
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

logger = logging.getLogger(__name__)

ABANDONED_SECONDS = 24 * 3600

_FIELDS_SIZE = 8 << 20  # beside the file comes all of its metadata, a README included
_MAX_PARTS = 10_000  # each classifier and each requirement is one
_LONGEST_VALUE = 256  # more than a field that is kept can rightly have
_BATCH = 1 << 20
_KEPT_FIELDS = (b":action", b"sha256_digest")
_DISPOSITION = b"content-disposition"
_FILENAME = re.compile(rb"[A-Za-z0-9][A-Za-z0-9._+!-]{0,239}")


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Also clears what a server that was killed has left."""
    parent.mkdir(parents=True, exist_ok=True)
    for folder in parent.glob("upload-*"):
        try:
            if folder.stat().st_mtime < time.time() - ABANDONED_SECONDS:
                shutil.rmtree(folder)
        except OSError as error:  # another replica may have been quicker
            logger.debug("cannot clear %s: %s", folder, error)
    with tempfile.TemporaryDirectory(prefix="upload-", dir=parent) as scratch:
        yield Path(scratch)


async def receive_file(request: Request, folder: Path, limit: int, timeout: float | None) -> Path:
    """The form's file, once all of the form has come and the file has the digest that it declares."""
    kind, options = parse_options_header(request.headers.get("content-type"))
    if kind.lower() != b"multipart/form-data" or not options.get(b"boundary"):
        raise HTTPException(400, "An upload is a multipart form. Use twine or `uv publish`")
    if int(request.headers.get("content-length", 0)) > limit + _FIELDS_SIZE:
        raise _too_large(limit)
    try:
        form = _Form(options[b"boundary"], folder, limit)
        async for batch in _batches(request, timeout):
            await run_in_threadpool(form.feed, batch)
    except FormParserError as error:
        raise HTTPException(400, "The form is malformed") from error
    except ClientDisconnect as error:
        raise HTTPException(400, "The client left before the upload was complete") from error
    except TimeoutError as error:
        raise HTTPException(408, f"Nothing came for {timeout:g} seconds", {"Connection": "close"}) from error
    return form.result()


async def _batches(request: Request, timeout: float | None) -> AsyncIterator[bytes]:
    chunks = request.stream()
    batch = bytearray()
    while True:
        async with asyncio.timeout(timeout):
            chunk = await anext(chunks, None)
        if chunk is None:
            break
        batch += chunk
        if len(batch) >= _BATCH:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"The file is over this server's limit of {limit:,} bytes (`shelf serve --max-upload`)")


class _Form:
    def __init__(self, boundary: bytes, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder, limit
        self._received = self._size = self._parts = 0
        self._header = self._field = b""
        self._values: dict[bytes, bytes] = {}
        self._path: Path | None = None
        self._digest = hashlib.sha256()
        self._complete = False
        self._parser = MultipartParser(
            boundary,
            {
                "on_part_begin": self._begin_part,
                "on_header_field": self._add_to_header,
                "on_header_value": self._add_to_header,
                "on_header_end": self._end_header,
                "on_part_data": self._add_to_part,
                "on_end": self._end,
            },
        )

    def feed(self, data: bytes) -> None:
        self._received += len(data)
        self._parser.write(data)
        if self._received - self._size > _FIELDS_SIZE:
            raise HTTPException(413, f"The form's other fields are over the limit of {_FIELDS_SIZE >> 20} MiB")

    def result(self) -> Path:
        if not self._complete:
            raise HTTPException(400, "The form is cut short")
        if self._values.get(b":action") != b"file_upload":
            raise HTTPException(400, "The form's :action must be file_upload")
        if self._path is None or not self._size:
            raise HTTPException(400, "The form has no file under the name content, or an empty one")
        declared = self._values.get(b"sha256_digest", b"").lower()
        if declared and declared != self._digest.hexdigest().encode():
            raise HTTPException(400, f"{self._path.name} does not have the form's sha256_digest. Upload it again")
        return self._path

    def _begin_part(self) -> None:
        self._field = b""
        self._parts += 1
        if self._parts > _MAX_PARTS:
            raise HTTPException(413, f"The form is over the limit of {_MAX_PARTS:,} parts")

    def _add_to_header(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def _end_header(self) -> None:
        header, self._header = self._header, b""
        if header.lower().startswith(_DISPOSITION):
            _, options = parse_options_header(header[len(_DISPOSITION) :])
            self._field = options.get(b"name", b"")
            if self._field == b"content":
                self._begin_file(options.get(b"filename", b""))

    def _begin_file(self, filename: bytes) -> None:
        if self._path:
            raise HTTPException(400, "A form can hold only one file")
        if not _FILENAME.fullmatch(filename):
            raise HTTPException(400, "The file's name is not a wheel's: it can hold letters, digits and . _ + ! -")
        self._path = self._folder / filename.decode()

    def _add_to_part(self, data: bytes, start: int, end: int) -> None:
        if self._field in _KEPT_FIELDS:
            value = self._values.get(self._field, b"") + data[start:end]
            self._values[self._field] = value[:_LONGEST_VALUE]
        elif self._field == b"content" and self._path:
            self._size += end - start
            if self._size > self._limit:
                raise _too_large(self._limit)
            part = memoryview(data)[start:end]
            self._digest.update(part)
            with self._path.open("ab") as file:
                file.write(part)

    def _end(self) -> None:
        self._complete = True
