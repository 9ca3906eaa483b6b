"""What changes and questions cost as a channel's releases pile up, on MinIO. MOST_RELEASES=10000 goes further."""

import itertools
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from unittest import mock

from msgspec.structs import replace

from benchmarks.harness import SHELF, Row, in_turn, measure, report
from shelf_index.channel import Channel
from shelf_index.pages.layout import Layout
from shelf_index.state.releases import with_releases
from shelf_index.stores import open_location
from tests.helpers.stores import CHANNEL, UNCHECKED, Venv, built_wheel, overwrite, publish_build
from tests.rig.minio import minio

FEW, MANY = 10, int(os.environ.get("MOST_RELEASES", "1000"))
WHEELS, REPEAT = 25, 7
FIRST, STABLE = f"{CHANNEL}-v0.0.0", f"{CHANNEL}-stable"


def run():
    with minio() as server, mock.patch.dict(os.environ, server.env), tempfile.TemporaryDirectory() as at, chdir(at):
        few, many = (_channel(server, count) for count in (FEW, MANY))
        growth = (_state_size(many) - _state_size(few)) / (MANY - FEW)
        rows = [Row("state, for each release", growth, target=1000, unit="B")]
        rows.append(Row("files written by a yank", _yank_writes(server, 40), _yank_writes(server, 4), "at 4", 1, ""))

        image = Venv(Path("image").absolute(), "pip")
        image.install("--no-index", *Path("dist").glob("*.whl"))
        for name, (command, most) in _commands(image).items():
            small, large = in_turn(_timed(few, command), _timed(many, command), repeat=REPEAT)
            rows.append(Row(name, large.wall, small.wall, f"at {FEW}", target=round(1 / most, 3)))
    report(f"A channel with {MANY:,} releases of {WHEELS} wheels", rows)


def _commands(image):
    """For each, its arguments in the nth run, and how many times as long it may take with many releases."""
    return {
        "find": (lambda n: ["find", "project3"], 3),
        "identify": (lambda n: ["identify", "--python", image.python], 3),
        "release notes": (lambda n: ["release", "notes", f"{CHANNEL}-v0.0.5"], 3),
        "publish": (lambda n: ["publish", built_wheel("project0", f"2.{n}"), "-c", CHANNEL], 1.5),
        "release create": (lambda n: ["release", "create", UNCHECKED, f"{CHANNEL}-v1.0.{n}"], 1.5),
        "release point": (lambda n: ["release", "point", STABLE, f"{CHANNEL}-v1.0.{n}"], 1.5),
        "yank": (lambda n: ["yank", f"project{n + 1}", "-c", CHANNEL], 1.5),
    }


def _timed(store, command):
    runs = itertools.count()
    return lambda: measure([SHELF, *command(next(runs)), "--store", store.location], repeat=1)


def _with_wheels(server):
    store = open_location(f"s3://{server.new_bucket()}/shelf")
    for number in range(WHEELS):
        publish_build(store, f"project{number}")
    return store


def _channel(server, count):
    """The first release is real. The others are copies, each with its own file and folder but without its pages."""
    store = _with_wheels(server)
    measure([SHELF, "release", "create", UNCHECKED, FIRST, "--store", store.location], repeat=1)
    channel = Channel(store, CHANNEL)
    copies = [replace(channel.release(FIRST), tag=f"{CHANNEL}-v0.0.{number}") for number in range(1, count)]
    state = channel.commit(lambda state: with_releases(state, copies))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda release: store.write(f"{release.tag}/index.html", b""), copies))
    for key, page in Layout(channel).root_pages(state).items():
        overwrite(store, key, page)
    return store


def _state_size(store):
    return len(store.read(f"{CHANNEL}/state.json").data)


def _yank_writes(server, series):
    store = _with_wheels(server)
    for number in range(series):
        measure(
            [SHELF, "release", "create", UNCHECKED, f"{CHANNEL}-v{number}.0.0", "--store", store.location], repeat=1
        )
    before = {info.key: info.modified for info in store.walk()}
    measure([SHELF, "yank", "project0", "-c", CHANNEL, "--store", store.location], repeat=1)
    return sum(before.get(info.key) != info.modified for info in store.walk())
