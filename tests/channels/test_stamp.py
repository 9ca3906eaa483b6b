"""`shelf publish --stamp`, for wheels that are built by hand again and again under one name."""

from pathlib import Path

import pytest

from tests.helpers.stores import CHANNEL, Venv, listed
from tests.helpers.wheels import make_wheel, read_zip, tamper


def edition(number, **options):
    return make_wheel(f"dist{number}", "ops", "1.0+mine", files={"ops/__init__.py": f"N = {number}"}, **options)


@pytest.fixture
def stamp(shelf, folder):
    return lambda *wheels: shelf("publish", *wheels, "-c", CHANNEL, "--stamp", "--json").json["files"]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_index_gives_the_last_edition(shelf, stamp, installer):
    assert stamp(edition(1))[0]["filename"] == edition(1).name
    assert "--stamp" in shelf("publish", edition(2), "-c", CHANNEL, code=3).err
    stamp(edition(2), edition(3))
    stamp(edition(4))
    venv = Venv(Path("venv"), installer)
    venv.install("--index-url", shelf("url", CHANNEL).out.strip(), "ops==1.0+mine")
    assert venv.source("ops") == "N = 4"


def test_only_wheel_and_record_change_and_a_rerun_adds_nothing(folder, stamp):
    tag = "py3-none-manylinux_2_28_x86_64"
    stamp(edition(1, tag=tag, build="99999999999999999"))
    wheel = edition(2, tag=tag, build="99999999999999999")
    before = wheel.read_bytes()
    (first,), (again,) = stamp(wheel), stamp(wheel)
    assert first["filename"].startswith("ops-1.0+mine-100000000000000000_") and tag in first["filename"]
    assert (again["filename"], again["new"], len(listed(folder, CHANNEL, "ops"))) == (first["filename"], False, 2)
    old, new = read_zip(wheel), read_zip(folder.path(first["path"]))
    assert {name.rpartition("/")[2] for name in old if old[name] != new[name]} == {"WHEEL", "RECORD"}
    assert wheel.read_bytes() == before and first["uploaded"]


def test_a_stamp_hides_neither_a_yank_nor_damage(shelf, folder, stamp):
    stamp(edition(1))
    (second,) = stamp(edition(2))
    shelf("yank", second["filename"], "-c", CHANNEL, "--reason", "wrong sums")
    repacked = tamper(edition(2), {"ops-1.0+mine.dist-info/RECORD.jws": "{}"})
    assert "wrong sums" in shelf("publish", repacked, "-c", CHANNEL, "--stamp", code=1).err
    damaged = tamper(edition(3), {"ops/__init__.py": "changed"})
    assert "RECORD" in shelf("publish", damaged, "-c", CHANNEL, "--stamp", code=1).err
    assert len(listed(folder, CHANNEL, "ops")) == 2
