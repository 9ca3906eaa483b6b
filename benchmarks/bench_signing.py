"""What signing adds to `release create`, and what verifying costs beside reading and hashing, on MinIO."""

import itertools
import os
import random
import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

from benchmarks.harness import SHELF, Row, in_turn, measure, report
from shelf_index.stores import open_location
from tests.helpers.projects import write_settings
from tests.helpers.signing import set_signing
from tests.helpers.wheels import make_wheel
from tests.rig.minio import minio

CHANNEL = "here-gfx950"
WHEELS, MEGABYTES, REPEAT = 8, 30, 5
READ_AND_HASH = """
import hashlib, sys, boto3
client = boto3.client("s3")
for key in sys.argv[2:]:
    hashlib.file_digest(client.get_object(Bucket=sys.argv[1], Key=key)["Body"], "sha256")
"""


def run():
    with minio() as server, mock.patch.dict(os.environ, server.env), tempfile.TemporaryDirectory() as at, chdir(at):
        wheels = _wheels("usual", MEGABYTES)
        plain, signed = _project(server, "plain", wheels, False), _project(server, "signed", wheels, True)
        without, with_key = in_turn(_creating(plain), _creating(signed), repeat=REPEAT)
        rows = [Row("release create, signed", with_key.wall, without.wall, "unsigned", target=round(1 / 1.05, 3))]

        large = _project(server, "large", _wheels("ten-times", 10 * MEGABYTES), True)
        measure([SHELF, "release", "create", f"{CHANNEL}-v1.0", "--unchecked", "only read"], repeat=1, cwd=large[0])
        peaks = []
        for project, size in ((signed, MEGABYTES), (large, 10 * MEGABYTES)):
            ours, theirs = in_turn(_verifying(project), _hashing(project), repeat=REPEAT)
            rows.append(
                Row(f"verify {WHEELS * size} MB", ours.wall, theirs.wall, "to read and hash", target=round(1 / 1.2, 3))
            )
            peaks.append(ours.peak_mb)
        rows.append(Row("its memory at ten times the size", peaks[1], peaks[0], "at the usual", target=0.9, unit="MB"))
    report(f"A signed release of {WHEELS} wheels", rows)


def _wheels(folder, megabytes):
    noise = random.Random(1).randbytes(10**6) * megabytes
    return [
        make_wheel(Path(folder).absolute(), f"p{n}", files={f"p{n}/__init__.py": "", f"p{n}/data": noise})
        for n in range(WHEELS)
    ]


def _project(server, name, wheels, is_signed):
    store = open_location(f"s3://{server.new_bucket()}/shelf")
    Path(name).mkdir()
    with chdir(name):
        write_settings(store=store.location)
        if is_signed:
            set_signing()
        measure([SHELF, "publish", *wheels, "-c", CHANNEL], repeat=1)
    return name, store


def _creating(project):
    numbers = itertools.count()
    return lambda: measure([SHELF, "release", "create", f"{CHANNEL}-v1.{next(numbers)}"], repeat=1, cwd=project[0])


def _verifying(project):
    return lambda: measure([SHELF, "release", "verify", f"{CHANNEL}-v1.0"], repeat=1, cwd=project[0])


def _hashing(project):
    store = project[1]
    keys = [f"shelf/{info.key}" for info in store.walk(f"{CHANNEL}/blobs/") if info.key.endswith(".whl")]
    return lambda: measure([sys.executable, "-c", READ_AND_HASH, store.location.split("/")[2], *keys], repeat=1)
