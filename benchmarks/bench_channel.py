"""Adding one wheel to a channel of 10,000: beside a channel of 1,000, dumb-pypi and s3pypi."""

import hashlib
import itertools
import json
import os
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks.harness import SHELF, Row, in_turn, measure, peer_venv, report
from shelf.channels.publish import publish_file
from shelf_index.channel import Channel, Entry, Evidence, now
from shelf_index.pages.layout import Layout
from shelf_index.state.changes import with_wheels
from shelf_index.stores import open_location
from tests.helpers.wheels import make_wheel
from tests.rig.minio import minio

CHANNEL = "rocm10-gfx950"
SMALL, LARGE = 1_000, 10_000
REPEAT = 21


def run():
    peers = peer_venv("dumb-pypi", "s3pypi")
    # AWS_ENDPOINT_URL also sends s3pypi's search for a DynamoDB table to MinIO, so it runs without a lock.
    with minio() as server, mock.patch.dict(os.environ, server.env), tempfile.TemporaryDirectory() as scratch:
        for projects in (1, 10, 100):
            folder = Path(scratch, str(projects))
            small, few = _shelf(server, _entries(SMALL, projects), folder)
            large, many = _shelf(server, entries := _entries(LARGE, projects), folder)
            dumb, s3pypi = _dumb_pypi(peers, entries, folder), _s3pypi(peers, server, entries, folder)
            small, large, dumb, s3pypi = in_turn(small, large, dumb, s3pypi, repeat=REPEAT)
            report(
                f"Add one wheel to {LARGE:,} in {projects} project{'s' * (projects > 1)}",
                [
                    Row("requests", many, few, f"at {SMALL:,}", target=1, unit=""),
                    Row("time", large.wall, small.wall, f"at {SMALL:,}", target=round(1 / 1.5, 3)),
                    Row("time", large.wall, dumb.wall, "dumb-pypi, to a folder", target=1),
                    Row("time", large.wall, s3pypi.wall, "s3pypi"),
                    Row("CPU time", large.cpu, small.cpu, f"at {SMALL:,}"),
                    Row("CPU time", large.cpu, dumb.cpu, "dumb-pypi, to a folder"),
                    Row("CPU time", large.cpu, s3pypi.cpu, "s3pypi"),
                    Row("peak memory", large.peak_mb, unit="MB"),
                ],
            )


def _entries(count, projects):
    """As full as those of real builds. Publishing reads no other wheel's blob, so none is stored."""
    entries = []
    for number in range(count):
        project, version = f"project{number % projects}", f"1.0+rocm10.gfx950.{20260101000000 + number}"
        digest = hashlib.sha256(b"%d" % number).hexdigest()
        built = {"key": digest, "recipe": project, "commit": digest[:40], "gpu_runtime": "rocm 7.2.26015"}
        entries.append(
            Entry(
                *(f"{project}-{version}-cp312-cp312-linux_x86_64.whl", digest, 10**8, now(), "wheel", project, version),
                requires_python=">=3.10",
                metadata_sha256=digest,
                targets=("gfx950",),
                torch="2.11.0+rocm10.0.0",
                evidence=(Evidence("load", "passed", "example.com/sglang:v0.5.23-rocm10-mi35x", "gfx950", at=now()),),
                serial=number + 1,
                **built,
            )
        )
    return entries


def _adding(command, folder):
    """A function that times the command with a new wheel of project0."""
    versions = itertools.count()
    return lambda: measure([*command, make_wheel(folder, "project0", f"2.{next(versions)}")], repeat=1)


def _shelf(server, entries, folder):
    """A function that measures, and the number of requests."""
    store = open_location(f"s3://{server.new_bucket()}/shelf")
    channel = Channel(store, CHANNEL)
    state = channel.commit(lambda state: with_wheels(state, entries))
    for key, page in Layout(channel).root_pages(state).items():  # so their own pages count as written
        store.write(key, page)
    timed = _adding([SHELF, "publish", "--store", store.location, "--channel", CHANNEL], folder)
    requests = []
    store.client.meta.events.register("before-send.s3", lambda request, **_: requests.append(request.url))
    publish_file(store, CHANNEL, make_wheel(folder, "project0", "3"))
    return timed, len(requests)


def _dumb_pypi(peers, entries, folder):
    """Its incremental mode, without the JSON pages for each version."""
    lines = [json.dumps({"filename": entry.filename, "hash": f"sha256={entry.sha256}"}) for entry in entries]
    (folder / "before").write_text("\n".join(lines))
    (folder / "after").write_text("\n".join([*lines, json.dumps({"filename": "project0-2-py3-none-any.whl"})]))
    lists = "--previous-package-list-json", folder / "before", "--package-list-json", folder / "after"
    options = "--output-dir", folder / "site", "--packages-url", "../../files", "--no-per-release-json"
    return lambda: measure([peers / "dumb-pypi", *lists, *options], repeat=1)


def _s3pypi(peers, server, entries, folder):
    bucket = server.new_bucket()
    links = (f'<a href="{e.filename}#sha256={e.sha256}">{e.filename}</a>' for e in entries if e.project == "project0")
    server.client.put_object(Bucket=bucket, Key="project0/", Body="<br>\n".join(links))
    return _adding([peers / "s3pypi", "upload", "--bucket", bucket, "--s3-endpoint-url", server.endpoint], folder)
