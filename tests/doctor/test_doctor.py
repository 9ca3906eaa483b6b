"""The doctor, with a virtual environment as the toolchain. The kfd topology is a stand-in."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from shelf.inside.examine import missing_devices
from tests.helpers.projects import write_settings
from tests.helpers.stand_ins import host_toolchain, library, torch_files, write_files
from tests.helpers.wheels import make_wheel
from tests.rig.daemons import LOOPBACK, free_port

CHANNEL = "lab-gfx950"


@pytest.fixture
def doctor(shelf, monkeypatch, tmp_path):
    """Runs on a machine with Python and nothing else on its PATH. Gives the checks of each part."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python3").symlink_to(Path(sys.executable).resolve())

    def run(*options, code=1):
        with monkeypatch.context() as bare:
            bare.setenv("PATH", str(tmp_path / "bin"))
            report = shelf("doctor", "--json", *options, code=code).json
        assert report["healthy"] == (code == 0)
        parts = {}
        for check in report["checks"]:
            parts.setdefault(check["part"], []).append(check)
        return parts

    return run


def statuses(parts, *names):
    return [check["status"] for name in names for check in parts[name]]


def test_a_bare_machine_is_told_what_it_lacks_and_nothing_is_made(doctor):
    Path("bin/python3").unlink()
    parts = doctor()
    assert statuses(parts, "engine", "toolchain", "gpu", "store") == ["failed", "skipped", "warning", "ok"]
    assert "needs podman or docker or apptainer" in parts["engine"][0]["message"]
    assert {"memory", "disk", "public url"} < set(parts)
    assert not Path(".shelf").exists()


def test_with_no_arguments_no_image_is_pulled(shelf, podman):
    Path("shelf.toml").write_text(
        f'default_toolchain = "big"\n[toolchain.big]\nengine = "podman"\nimage = "{LOOPBACK}:{free_port()}/big"\n'
    )
    result = shelf("doctor")
    assert re.search(r"skipped +toolchain +builds use big.*\n +`shelf doctor --toolchain big` pulls", result.out)
    assert "Pulling" not in result.err


def test_only_an_arch_that_was_asked_for_or_seen_is_named(shelf):
    write_settings({"python": "/no/python"})
    unasked = shelf("doctor", code=1)
    assert "Toolchain: here (the default of shelf.toml)" in unasked.err
    assert "gfx803" not in unasked.err + unasked.out
    assert "Toolchain for gfx950: here" in shelf("doctor", "--arch", "MI355X", code=1).err


def test_it_goes_on_after_each_failing_part(doctor, monkeypatch):
    write_files(".", {"file": "", "recipes/bad/recipe.toml": "name = 1"})
    Path("shelf.toml").write_text(
        'default_toolchain = "lab"\nstore = "file/store"\nwork_dir = "file/work"\n'
        f'public_url = "http://{LOOPBACK}:{free_port()}"\n[toolchain.lab]\npython = ["/no/python"]\n'
    )
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1024")
    parts = doctor()
    failed = [part for part in parts if "failed" in statuses(parts, part)]
    assert failed == ["settings", "disk", "toolchain", "store", "public url"]
    assert re.search(r"less than one compile job of .*apex", parts["memory"][0]["message"])
    assert "Connection refused" in parts["public url"][0]["message"]
    assert all(check["cure"] for part in failed[1:] for check in parts[part] if check["status"] == "failed")


def test_broken_settings_are_a_finding_and_a_wrong_name_is_wrong_usage(doctor, shelf):
    assert "Did you mean rocm10?" in shelf("doctor", "--toolchain", "rocm1", code=2).err
    Path("shelf.toml").write_text("store = ")
    assert statuses(doctor(), "settings", "gpu", "memory", "store") == ["failed", "warning", "ok", "skipped"]


def test_a_store_that_is_only_an_address_is_a_finding(doctor):
    (check,) = doctor("--store", f"http://{LOOPBACK}:{free_port()}")["store"]
    assert (check["status"], "can only be read" in check["message"]) == ("failed", True)


@pytest.mark.parametrize(("free", "status"), [(10**8, "failed"), (10**10, "warning"), (10**12, "ok")])
def test_free_space(doctor, monkeypatch, free, status):
    usage = shutil.disk_usage(".")._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert statuses(doctor("--toolchain", "rocm10"), "disk") == [status]


def test_therock_7818_only_the_copy_is_flagged_and_the_cure_works(doctor):
    names = ("libamd_comgr.so.3", "libamd_smi.so.26", "libamdhip64.so.7", "libhiprtc.so.7")
    packages = host_toolchain(torch_files() | {f"_rocm_sdk_core/lib/{name}": library(soname=name) for name in names})
    core, devel = packages / "_rocm_sdk_core/lib", packages / "_rocm_sdk_devel/lib"
    devel.mkdir(parents=True)
    copy, hard_link, symlink, namesake = names
    shutil.copy(core / copy, devel / copy)
    os.link(core / hard_link, devel / hard_link)
    (devel / symlink).symlink_to(core / symlink)
    (devel / namesake).write_bytes((core / namesake).read_bytes()[::-1])

    (check,) = doctor("--toolchain", "lab", "--arch", "gfx950")["duplicates"]
    assert check["message"].startswith(f"there are two copies of {copy};")
    _, cure = check["cure"].splitlines()
    subprocess.run(shlex.split(cure), check=True)
    assert (devel / copy).readlink() == Path("../../_rocm_sdk_core/lib", copy)
    assert statuses(doctor("--toolchain", "lab", "--arch", "gfx950", code=0), "duplicates") == ["ok"]


def test_a_cuda_that_differs_from_torchs(shelf, nvcc):
    host_toolchain(torch_files("2.9.1+cu118", hip=None, cuda="11.8"), env=f'CUDA_HOME = "{Path(nvcc).parents[1]}"')
    out = shelf("doctor", "--toolchain", "lab").out
    assert re.search(r"warning +torch +the toolchain has cuda \d+\.\d+\.\d+, and its torch was built for 11\.8", out)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (lambda: torch_files("2.9.1+cu130", hip=None, cuda="13.0"), "torch 2.9.1+cu130 is built for cuda"),
        (lambda: torch_files() | {"torch/__init__.py": "import libmpi"}, "No module named 'libmpi'"),
    ],
)
def test_a_torch_that_cannot_serve_the_arch(doctor, files, message):
    host_toolchain(files())
    (check,) = doctor("--toolchain", "lab", "--arch", "gfx950")["torch"]
    assert check["status"] == "failed" and check["message"].endswith(message)


def test_a_gpu_that_cannot_be_reached(doctor, monkeypatch):
    host_toolchain(torch_files())
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    write_files("topology/nodes/1", {"properties": "gfx_target_version 90402\ndrm_render_minor 128\n"})
    parts = doctor("--toolchain", "lab", "--arch", "gfx950")
    assert parts["gpu"][0]["message"].startswith("1 x gfx942")
    assert parts["gpu"][1]["message"] == "none runs gfx950 code"
    assert statuses(parts, "gpu access") == ["failed"]


def test_a_device_may_have_another_number(tmp_path):
    (tmp_path / "renderD129").touch()
    assert missing_devices([f"{tmp_path}/renderD128", f"{tmp_path}/kfd"]) == [f"{tmp_path}/kfd"]


def test_a_channel_without_its_page(doctor, shelf):
    shelf("publish", make_wheel("dist"), "--channel", CHANNEL)
    Path(".shelf/store", CHANNEL, "simple/index.html").unlink()
    assert doctor("--toolchain", "rocm10")["store"][-1]["cure"] == "Run `shelf fsck --fix`"
    shelf("fsck", "--fix")
    assert statuses(doctor("--toolchain", "rocm10"), "store", "public url") == ["ok", "ok"]


@pytest.fixture
def bucket(shelf, minio, monkeypatch):
    name = minio.new_bucket(public=True)
    for variable, value in (minio.env | {"SHELF_STORE": f"s3://{name}/shelf"}).items():
        monkeypatch.setenv(variable, value)
    shelf("publish", make_wheel("dist"), "--channel", CHANNEL)
    return name


def test_uv_13248_a_bucket_that_answers_403_for_unknown_names(doctor, minio, bucket):
    assert statuses(doctor("--toolchain", "rocm10"), "store", "public url") == ["ok", "ok"]

    # Anyone may read the keys that exist, and nothing else.
    keys = [item["Key"] for item in minio.client.list_objects_v2(Bucket=bucket)["Contents"]]
    resources = [f"arn:aws:s3:::{bucket}/{key}" for key in keys]
    readable = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": resources}
    minio.client.put_bucket_policy(Bucket=bucket, Policy=json.dumps({"Version": "2012-10-17", "Statement": [readable]}))
    (check,) = doctor("--toolchain", "rocm10")["public url"]
    assert check["status"] == "failed"
    assert "answers 403 for a name that it lacks, at which uv stops" in check["message"]
    assert "s3:ListBucket" in check["cure"]


def test_a_public_url_that_is_wrong_or_private(doctor, minio, bucket, monkeypatch):
    monkeypatch.setenv("SHELF_PUBLIC_URL", f"{minio.endpoint}/{bucket}/elsewhere")
    assert "answers 404, though the store has" in doctor("--toolchain", "rocm10")["public url"][0]["message"]
    minio.client.delete_bucket_policy(Bucket=bucket)
    assert "answers 403, so clients cannot install" in doctor("--toolchain", "rocm10")["public url"][0]["message"]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert statuses(doctor("--toolchain", "rocm10"), "store") == ["failed"]
