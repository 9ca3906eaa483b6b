"""check and doctor in real images."""

import json
import os
from pathlib import Path

import pytest

from tests.helpers.projects import EXAMPLES, published, write_settings
from tests.helpers.stand_ins import SET_DEVICE_READABLE, WARN, library, torch_extension, torch_files
from tests.helpers.stores import UNCHECKED
from tests.rig.images import ROCM_PYTHONS

TAG = "lab-gfx950-v1.0.0"


def test_two_images_that_differ_in_one_symbol(shelf, image_with):
    shelf("publish", torch_extension("cp" + ROCM_PYTHONS[0].replace(".", "")), "--channel", "lab-gfx950")
    shelf("release", "create", UNCHECKED, TAG)

    fitting = shelf("check", TAG, "--image", image_with(torch_files()), "--json").json
    assert (fitting["fits"], fitting["findings"]) == (True, [])
    assert [wheel["load"] for wheel in fitting["wheels"]] == ["passed"]

    other = image_with(torch_files(symbols=[WARN]))
    lacking = shelf("check", "lab-gfx950-v1.0.x", "--image", other, "--json", code=1).json
    assert (lacking["release"], lacking["image"], lacking["fits"]) == (TAG, other, False)
    (finding,) = lacking["findings"]
    assert (finding["code"], finding["symbols"], finding["recipe"]) == ("symbol", [SET_DEVICE_READABLE], "attn")
    # Both images give the same build key, so a plain build would reuse the wheel.
    assert finding["cure"].endswith(
        f"shelf build attn --arch gfx950 --python {ROCM_PYTHONS[0]} --toolchain lab --rebuild"
    )


def test_the_torch_example_ships_through_the_gate(shelf, rocm_torch_image):
    """The image's torch is a stand-in: a CUDA build's files, with ROCm's version and stubs for its GPU libraries."""
    recipes = [os.path.relpath(EXAMPLES / "torch_example")]
    write_settings({"image": rocm_torch_image, "engine": "podman", "archs": ["gfx950"], "recipes": recipes})
    shelf("ship", "v1.0.0", "--allow-untested", "no AMD GPU")
    manifest = json.loads(Path(".shelf/store/here-gfx950-v1.0.0/manifest.json").read_text())
    (check,) = manifest["check"]
    assert ([load["load"] for load in check["loads"]], check["findings"]) == (["passed"], [])
    (binary,) = shelf("inspect", *published(), "--json").json["binaries"]
    assert binary["targets"] == ["gfx950"]
    assert shelf("check", "here-gfx950-v1.0.0", "--json").json["fits"]


@pytest.mark.parametrize("command", [["doctor"], ["check", TAG]])
@pytest.mark.parametrize("image", ["", "--privileged"])
def test_what_is_no_image_is_wrong_usage(shelf, command, image):
    assert "is not an image's name" in shelf(*command, f"--image={image}", code=2).err


def test_doctor_in_an_image_with_two_copies_of_comgr(shelf, image_with):
    comgr = library(soname="libamd_comgr.so.3")
    trees = {f"_rocm_sdk_{tree}/lib/libamd_comgr.so.3": comgr for tree in ("core", "devel")}
    report = shelf("doctor", "--image", image_with(torch_files(hip="5.7.1") | trees), "--json", code=1).json
    found = {(check["part"], check["status"]): check for check in report["checks"]}
    assert [part for part, status in found if status == "failed"] == ["duplicates"]
    assert "ln -sfr /opt/venv/" in found["duplicates", "failed"]["cure"]
    assert "podman" in found["engine", "ok"]["message"]
    assert "ROCm" in found["runtime", "ok"]["message"]
    assert "its torch was built for 5.7.1" in found["torch", "warning"]["message"]
