"""Upstream's own tests, run with pytest against the installed wheel."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from shelf_index.channel import Channel
from shelf_index.stores import open_location
from tests.helpers.projects import compiles, counting, stand_in_gpu, write_recipe
from tests.helpers.stand_ins import write_files

pytestmark = pytest.mark.usefixtures("project", "no_gpu")

CHANNEL, TAG = "here-gfx950", "here-gfx950-v1.0.0"
SOUND = """
import socket
import demo

def test_it_is_the_installed_wheel():
    assert demo.WHERE == "the wheel"

def test_loopback_is_up():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
"""
BROKEN = SOUND + "\ndef test_broken():\n    assert 1 + 1 == 3\n"


def recipe(tests, **keys):
    script = counting("echo 'WHERE = \"the wheel\"' > out/demo.py")
    test = {"pytest": ["tests/test_it.py"], "gpu": False, **keys}
    folder = write_recipe(script=script, files={"demo.py": "WHERE = 'the source'"}, test=test)
    write_files(folder / "src", {"tests/test_it.py": tests})


def result():
    (wheel,) = Channel(open_location(".shelf/store"), CHANNEL).read().current()
    return [evidence for evidence in wheel.evidence if evidence.kind == "suite"][-1]


def test_a_suite_runs_against_the_wheel_and_its_requirements_stay_out_of_the_release(shelf, build):
    recipe(SOUND)
    assert [cell["suite"] for cell in build()] == ["passed"]
    assert (result().facts["passed"], result().detail) == (2, "2 passed")
    (junit,) = Path(".shelf/store").rglob("*.xml")
    assert len(ElementTree.parse(junit).findall(".//testcase")) == 2
    assert [file["project"] for file in shelf("release", "create", TAG, "--json").json["files"]] == ["demo"]


def test_a_failure_is_published_named_and_stops_the_release_until_it_is_known(shelf, build):
    recipe(BROKEN)
    assert [cell["suite"] for cell in build(code=1)] == ["failed"]
    assert result().facts["failing"] == ["tests/test_it.py::test_broken"]
    tested = shelf("test", CHANNEL, code=1)
    assert "tests/test_it.py::test_broken" in tested.out + tested.err
    assert "suite" in shelf("release", "create", TAG, code=1).err
    shelf("release", "create", TAG, "--allow-failed", "demo=under study")

    known = {"tests/test_it.py::test_broken": "fails upstream too", "tests/test_it.py::test_loopback_is_up": "flaky"}
    recipe(BROKEN, known_failures=known)
    assert [cell["suite"] for cell in build()] == ["passed"]
    assert (result().facts["now_passing"], compiles()) == (["tests/test_it.py::test_loopback_is_up"], 1)
    shelf("release", "create", f"{TAG}-r2")
    assert "fails upstream too" in shelf("release", "notes", f"{TAG}-r2").out


@pytest.mark.parametrize(
    ("tests", "keys", "detail"),
    [
        ("", {}, "collected no test"),
        ("import pytest\ndef test_it():\n    pytest.skip()\n", {}, "no test passed"),
        ("import os\ndef test_a():\n    pass\ndef test_b():\n    os.abort()\n", {}, "crashed"),
        ("import os\ndef test_a():\n    pass\ndef test_b():\n    os._exit(0)\n", {}, "crashed"),
        ("import time\ndef test_it():\n    time.sleep(600)\n", {"timeout": "5s"}, "had not ended after 5s"),
    ],
    ids=["empty", "all skipped", "crash", "quiet exit", "time limit"],
)
def test_a_suite_that_proves_nothing_is_never_a_pass(build, tests, keys, detail):
    recipe(tests, **keys)
    build(code=1)
    assert result().status == "failed" and detail in result().detail


def test_a_gpu_suite_runs_later_on_a_machine_without_the_recipe(shelf, build, monkeypatch):
    recipe(SOUND, gpu=True)
    assert [cell["suite"] for cell in build()] == ["not run"]
    shelf("release", "create", TAG, code=1)

    shutil.rmtree("recipes")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    stand_in_gpu(monkeypatch, 90500)
    shelf("test", CHANNEL)
    shelf("release", "create", TAG)


def test_a_suite_that_is_turned_off_needs_no_source(build):
    recipe("", pytest=[], source={"git": Path("gone.git").absolute().as_uri(), "rev": "v1"})
    assert [cell["status"] for cell in build()] == ["built"]


def test_the_tests_can_have_a_source_of_their_own(build):
    write_files("elsewhere", {"checks/test_other.py": SOUND})
    recipe("", pytest=["checks"], source={"path": str(Path("elsewhere").absolute())})
    assert [cell["suite"] for cell in build()] == ["passed"]
