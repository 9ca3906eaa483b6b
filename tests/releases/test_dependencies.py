"""A release carries what the image lacks. The image is a virtual environment, and the public index a local one."""

import json
from pathlib import Path

import pytest

from tests.helpers.stand_ins import torch_files
from tests.helpers.stores import CHANNEL, TORCH, UNCHECKED, Venv, listed, publish_build
from tests.helpers.wheels import make_wheel

TAG = f"{CHANNEL}-v1.0"
REQUIRES = ["einops>=0.7", "numpy", "triton", "saver", 'docs-only; extra == "docs"', 'win-only; os_name == "nt"']


@pytest.fixture
def image(shelf, folder, monkeypatch, tmp_path):
    versions = {"einops": "0.8", "inner": "1", "numpy": "9", "torch": "99", "triton": "99", "saver": "99"}
    requires = {"einops": ["inner", "torch"]}
    wheels = [
        make_wheel("public", name, version, requires=requires.get(name, ())) for name, version in versions.items()
    ]
    shelf("publish", *wheels, "-c", "public-gfx950", "--store", "public/index")
    public = shelf("url", "public-gfx950", "--store", "public/index").out.strip()
    for variable in (
        "PIP_INDEX_URL",
        "PIP_EXTRA_INDEX_URL",
        "PIP_FIND_LINKS",
    ):  # in place of all that pip is set to use
        monkeypatch.setenv(variable, public)
    venv = Venv(tmp_path / "image", "pip")
    package = {name: content for name, content in torch_files().items() if name.startswith("torch/")}
    torch = make_wheel("own", "torch", TORCH, files=package)
    venv.seed(torch, make_wheel("own", "triton", "3"), make_wheel("own", "numpy", "2"))
    Path("shelf.toml").write_text(f'[toolchain.lab]\nbuilder = "host"\npython = [{json.dumps(str(venv.python))}]')
    publish_build(folder, "kernels", requires=REQUIRES, torch=TORCH)
    publish_build(folder, "saver")
    return venv


def dependencies(result):
    return [file["filename"].partition("-py3")[0] for file in result.json["files"] if file["kind"] == "dependency"]


@pytest.mark.usefixtures("build_host")
def test_a_bare_install_from_a_release_needs_no_other_index(shelf, folder, image, monkeypatch):
    assert dependencies(shelf("release", "create", TAG, "--json")) == ["einops-0.8", "inner-1"]
    assert listed(folder, CHANNEL) == ["kernels", "saver"]
    for installer in ("pip", "uv"):
        image.installer = installer
        image.install("--index-url", shelf("url", CHANNEL).out.strip(), "kernels", succeeds=False)
    image.install("--index-url", shelf("url", TAG).out.strip(), "kernels")
    carried = {"kernels": "1.0", "saver": "1.0", "einops": "0.8", "inner": "1"}
    assert image.versions() == carried | {"torch": TORCH, "triton": "3", "numpy": "2"}

    # The image has them now, so to resolve again would find nothing.
    publish_build(folder, "saver", "2")
    assert dependencies(shelf("release", "create", f"{TAG}-r2", "--from", TAG, "saver", "--json")) == [
        "einops-0.8",
        "inner-1",
    ]
    assert dependencies(shelf("release", "create", f"{TAG}-r2", "--json")) == ["einops-0.8", "inner-1"]
    assert dependencies(shelf("release", "create", f"{CHANNEL}-v1.1", "--from", TAG, "--json")) == []
    shelf("gc", "--keep", 1, "--min-age", 0, "--delete")
    shelf("fsck")


@pytest.mark.usefixtures("build_host")
def test_a_requirement_that_no_index_has_stops_the_release(shelf, folder, image):
    publish_build(folder, "engine", requires=["nowhere-to-be-found"])
    assert "nowhere-to-be-found" in shelf("release", "create", TAG, code=1).err
    assert dependencies(shelf("release", "create", TAG, "--no-deps", "--json")) == []


def test_going_unchecked_does_not_excuse_going_without_them(shelf, folder):
    publish_build(folder, requires=["einops"])
    assert "no toolchain lab here: pass --no-deps" in shelf("release", "create", TAG, UNCHECKED, code=1).err
    result = shelf("release", "create", TAG, UNCHECKED, "--no-deps", "--json")
    assert (dependencies(result), result.json["resolved_for"]) == ([], None)
