import shutil
from pathlib import Path

import pytest
from installer.sources import WheelFile

from shelf.wheels.rewrite import Stamp, rewrite_wheel
from shelf.wheels.scan import read_member, scan_wheel
from shelf.wheels.verify import verify
from shelf_index.errors import Refused
from tests.helpers.binaries import shared_library
from tests.helpers.wheels import make_record, make_wheel

MODULE = "void PyInit_ops(void) {}"


@pytest.mark.parametrize(
    ("member", "source", "python", "tag"),
    [
        ("demo/ops.so", MODULE, "cp312", "cp312-cp312"),
        ("demo/ops.so", MODULE, "cp313t", "cp313-cp313t"),
        ("demo/ops.abi3.so", MODULE, "cp312", "cp312-abi3"),
        ("demo/ops.cpython-311-x86_64-linux-gnu.so", MODULE, "cp312", "cp311-cp311"),
        ("demo/libops.so", "", "cp312", "py3-none"),
    ],
)
def test_a_wheel_of_binaries_that_is_tagged_pure_gets_its_true_tag(member, source, python, tag):
    wheel = make_wheel(".", files={member: shared_library(source)}, tag="py3-none-any")
    report = rewrite_wheel(wheel, Path("out"), Stamp(make_record(python=python)))
    assert (report.filename, verify(report, "gfx950")) == (f"demo-1.0-{tag}-linux_x86_64.whl", [])
    assert b"Root-Is-Purelib: false\n" in read_member(report.path, "WHEEL")


def test_repair_asks_for_the_python_that_nothing_tells_and_grafts_into_a_pure_wheel(shelf, tmp_path):
    helper = shutil.copy(shared_library(soname="libhelper.so"), tmp_path / "libhelper.so")
    module = shared_library(MODULE, needed=[helper], rpath=tmp_path)
    wheel = make_wheel(".", files={"demo/ops.so": module}, tag="py3-none-any")
    assert "--python 3.12" in shelf("repair", wheel, code=1).err
    shelf("repair", wheel, "--python", "two", code=2)
    repaired = scan_wheel(Path(shelf("repair", wheel, "--python", "3.12").out.strip()))
    assert repaired.filename == "demo-1.0-cp312-cp312-linux_x86_64.whl"
    assert (len(repaired.binaries), verify(repaired, "gfx950")) == (2, [])


def test_drop():
    files = dict.fromkeys(["demo/a.py", "demo/hsa/gfx942/a.co", "demo/hsa/gfx950/a.co", "demo/tests/b.py"], "x")
    wheel = make_wheel(".", files=files | {"demo/libold.so": shared_library(rpath="/b")}, tag="py3-none-any")
    report = rewrite_wheel(wheel, Path("out"), drop=["demo/hsa/*", "!demo/hsa/gfx950/*", "demo/tests/", "*.so"])
    assert [name for name in report.members if "-info/" not in name] == ["demo/a.py", "demo/hsa/gfx950/a.co"]
    assert (report, report.filename) == (scan_wheel(report.path), wheel.name)
    with WheelFile.open(report.path) as source:
        source.validate_record()


@pytest.mark.parametrize("pattern", ["demo/tset/*", "*/METADATA"])
def test_a_drop_that_matches_nothing_is_refused(pattern):
    with pytest.raises(Refused, match="matches nothing"):
        rewrite_wheel(make_wheel("."), Path("out"), drop=[pattern])
