"""Signed releases, and a store that someone without the key has written to."""

import io
import json
import shlex
import shutil
from pathlib import Path

import pytest

from tests.helpers.servers import serving, static_server
from tests.helpers.signing import edit_json, keys_ending, new_key, set_signing, swap
from tests.helpers.stores import CHANNEL, UNCHECKED, Faults, Venv, built_wheel, contents, copy_of, overwrite

TAG, NEXT = f"{CHANNEL}-v1.0", f"{CHANNEL}-v1.1"
STATE, RECORD, STATEMENT = f"{CHANNEL}/state.json", f"{CHANNEL}/releases/{TAG}.json", f"{TAG}/release.dsse.json"
STABLE = f"{CHANNEL}-stable"


@pytest.fixture
def release(shelf):
    def make(tag=TAG, version="1.0", *flags):
        wheel = built_wheel(version=version)
        shelf("publish", wheel, "-c", CHANNEL)
        shelf("release", "create", tag, UNCHECKED, *flags)
        return wheel

    return make


@pytest.fixture
def signed(folder, release):
    set_signing()
    return release()


def soundness(shelf, tag=TAG):
    return shelf("release", "show", tag, "--json").json["soundness"]


def test_a_public_key_and_an_address_are_enough_also_for_a_mirror(shelf, folder, signed, monkeypatch, tmp_path):
    assert "signed" in soundness(shelf)["marks"]
    assert ">signed<" in folder.read(f"{TAG}/index.html").data.decode()
    Path("mirror").mkdir()
    with static_server(tmp_path / "mirror") as address:
        shelf("sync", folder.location, "mirror", "--public-url", address)
        Path("shelf.toml").unlink()
        Path("ci.key").unlink()
        assert "no public key" in shelf("release", "verify", TAG, code=2).err
        assert "as signed" in shelf("release", "verify", TAG, "--key", "ci.pub", "--store", address).out
        shelf("release", "verify", f"{CHANNEL}-v1.0.x", "--key", "ci.pub", "--store", address)
        shelf("sync", address, "from-an-address")
        shelf("release", "verify", TAG, "--key", "ci.pub", "--store", "from-an-address")
        new_key("other")
        assert "not trusted" in shelf("release", "verify", TAG, "--key", "other.pub", "--store", address, code=1).err

    shutil.copytree(folder.location, "plain-copy")
    assert "own address" in shelf("release", "verify", TAG, "--key", "ci.pub", "--store", "plain-copy", code=1).err
    shelf("fsck", "--fix", "--store", "plain-copy")
    shelf("release", "verify", TAG, "--key", "ci.pub", "--store", "plain-copy")


def test_no_command_believes_a_release_whose_wheel_and_digests_were_swapped(shelf, folder, signed, monkeypatch):
    image = Venv(Path("image").absolute(), "uv")
    (key,) = keys_ending(folder, ".whl")
    forged = built_wheel(files={"apex/evil.py": "1"})
    image.seed(forged)
    swap(folder, key, forged.read_bytes())
    folder.delete(f"{TAG}/pylock.toml")
    before = contents(folder)
    for name in ("GITHUB_TOKEN", "TWINE_USERNAME", "TWINE_PASSWORD"):
        monkeypatch.setenv(name, "unused")
    monkeypatch.setenv("GITHUB_API_URL", "http://127.0.0.1:9")
    for command in (
        f"release verify {TAG}",
        f"release dockerfile {TAG}",
        f"release point {STABLE} {TAG}",
        f"release notes {TAG}",
        f"release sbom {TAG}",
        f"release sign {TAG} --yes",
        f"release create {NEXT} --from {TAG} --unchecked why",
        f"release create {NEXT} --unchecked why",
        f"check {TAG} --toolchain host",
        f"test {TAG} --toolchain host",
        f"test {CHANNEL} --toolchain host",
        f"reproduce {TAG}",
        f"sync {shlex.quote(folder.location)} mirror",
        f"github export {TAG} me/wheels",
        f"publish {TAG} --repository-url http://127.0.0.1:9/",
    ):
        assert " signed" in shelf(*shlex.split(command), code=1).err, command
    assert contents(folder) == before
    assert not Path("mirror").exists()

    assert "not signed" in shelf("fsck", "--fix", code=1).out
    assert folder.read(f"{TAG}/pylock.toml") is None
    assert "pip install" not in shelf("release", "show", TAG).out
    assert "not signed" in shelf("release", "list").out
    assert "not signed" in shelf("find", "apex").out


def test_identify_does_not_take_an_unsigned_release_for_sound(shelf, folder, signed):
    image = Venv(Path("image").absolute(), "uv")
    image.seed(signed)
    shelf("identify", "--python", image.python)
    folder.delete(STATEMENT)
    found = shelf("identify", "--python", image.python, "--json", code=1).json
    assert found["soundness"]["facts"][0]["text"] == f"{TAG} is not signed"


def test_the_verdict_the_variables_and_the_address_cannot_be_changed(shelf, folder, signed):
    whole = contents(folder)
    changes = {
        "unchecked": (RECORD, lambda record: record.pop("unchecked")),
        "runtime_env": (RECORD, lambda record: record.update(runtime_env={"LD_PRELOAD": "x.so"})),
        "no plain URL": (STATE, lambda state: state["releases"][TAG].update(base_url="https://a/b\nevil @ https://c")),
    }
    for message, (key, change) in changes.items():
        edit_json(folder, key, change)
        assert message in shelf("release", "dockerfile", TAG, code=1).err
        overwrite(folder, key, whole[key])


def test_notes_are_not_written_from_a_changed_build_record(shelf, folder, signed):
    (record,) = keys_ending(folder, ".build.json")
    edit_json(folder, record, lambda record: record.update(patches=["harmless.patch"]))
    assert "build.json is not as it was signed" in shelf("release", "notes", TAG, code=1).err


def test_one_release_cannot_stand_for_another(shelf, folder, signed, release):
    release(NEXT, "2.0")
    overwrite(folder, f"{NEXT}/release.dsse.json", folder.read(STATEMENT).data)
    assert f"is that of {TAG}" in shelf("release", "verify", NEXT, code=1).err
    overwrite(folder, f"{CHANNEL}/releases/{NEXT}.json", folder.read(RECORD).data)
    assert f"that of {TAG}" in shelf("release", "verify", NEXT, code=1).err


def test_a_page_for_another_project_is_a_difference(shelf, folder, signed):
    folder.write(f"{TAG}/simple/torch/index.html", b"<a href='https://example.invalid/torch.whl'>torch</a>")
    assert "simple/torch/index.html: it is no part" in shelf("release", "verify", TAG, code=1).err


def test_bad_news_and_a_rollback_need_no_key(shelf, folder, signed, release):
    bad = release(NEXT, "2.0")
    shelf("release", "point", STABLE, NEXT)
    Path("ci.key").unlink()
    shelf("release", "withdraw", NEXT, "--reason", "wrong answers")
    shelf("yank", bad.name, "-c", CHANNEL)
    shelf("release", "point", STABLE, TAG)
    shelf("release", "verify", STABLE)
    assert "wrong answers" in shelf("release", "verify", NEXT).err
    assert soundness(shelf, NEXT)["verdict"] == "unsound"
    assert "without the signing key" in shelf("release", "create", f"{CHANNEL}-v2.0", UNCHECKED, code=2).err


def test_a_pass_needs_a_signature_and_a_failure_does_not(shelf, folder):
    set_signing()
    wheel = built_wheel(has_gpu_test=True)
    shelf("publish", wheel, "-c", CHANNEL)

    def claim(**changes):
        edit_json(folder, STATE, lambda state: state["projects"]["apex"]["wheels"][wheel.name].update(changes))

    claim(evidence=[{"kind": "gpu", "status": "passed", "at": "2030"}])
    refused = shelf("release", "create", TAG, UNCHECKED, code=1).err
    assert "has not run" in refused and "no trusted signature" in refused
    claim(evidence=[{"kind": "gpu", "status": "failed", "at": "2030"}])
    assert "failed" in shelf("release", "create", TAG, UNCHECKED, "--allow-untested", "why", code=1).err
    claim(evidence=[], has_gpu_test=False)
    assert "not signed" in shelf("release", "create", TAG, UNCHECKED, code=1).err


def test_an_upload_is_signed_by_publishing_it_again_with_the_key(shelf, folder):
    wheel = built_wheel()
    shelf("publish", wheel, "-c", CHANNEL, "--unused", "*.so")
    set_signing()
    assert "publish it again" in shelf("release", "create", TAG, UNCHECKED, code=1).err
    assert "says otherwise of its unused" in shelf("publish", wheel, "-c", CHANNEL, code=3).err
    shelf("publish", wheel, "-c", CHANNEL, "--unused", "*.so")
    shelf("release", "create", TAG, UNCHECKED)
    shelf("publish", wheel, "-c", CHANNEL, "--unused", "*.a")
    shelf("release", "create", NEXT, UNCHECKED)
    shelf("release", "verify", TAG)


def test_an_older_release_is_signed_only_after_its_digests_were_shown(shelf, folder, release, monkeypatch):
    Path("tool.tar.gz").write_bytes(b"tool")
    release(TAG, "1.0", "--asset", "tool.tar.gz")
    own = (f"{CHANNEL}/blobs/", f"{TAG}/requirements.txt", f"{TAG}/pylock.toml", f"{TAG}/manifest.json", RECORD)
    files = {key: data for key, data in contents(folder).items() if key.startswith(own)}
    set_signing()
    assert f"shelf release sign {TAG}" in shelf("release", "dockerfile", TAG, code=1).err
    monkeypatch.setattr("sys.stdin", io.StringIO(""))
    asked = shelf("release", "sign", TAG, code=1).err
    assert all(file["sha256"] in asked for file in json.loads(folder.read(RECORD).data)["files"])
    assert not keys_ending(folder, ".dsse.json")

    monkeypatch.setattr("sys.stdin", io.StringIO("Yes\r\n"))
    shelf("release", "sign", TAG)
    assert files.items() <= contents(folder).items()
    shelf("release", "verify", TAG)
    shelf("release", "create", NEXT, "--from", TAG, UNCHECKED)
    shelf("release", "verify", NEXT)
    shelf("fsck")


def test_an_older_release_is_not_signed_with_a_record_that_its_wheel_contradicts(shelf, folder, release):
    release()
    (record,) = keys_ending(folder, ".build.json")
    edit_json(folder, record, lambda record: record.update(runtime_env={"LD_PRELOAD": "x.so"}))
    set_signing()
    assert "build record" in shelf("release", "sign", TAG, "--yes", code=1).err


def test_a_key_is_changed_without_a_question(shelf, folder, signed):
    set_signing("new", ["ci", "new"])
    assert len(shelf("release", "sign", TAG, "--json").json["signed_by"]) == 2
    for trusted in ("ci", "new"):
        shelf("release", "verify", TAG, "--key", f"{trusted}.pub")
    set_signing("new", ["new"])
    shelf("release", "create", NEXT, UNCHECKED)
    shelf("release", "verify", NEXT)


def test_a_lost_record_or_state_comes_back_as_it_was_signed(shelf, folder, signed):
    for key in (RECORD, STATE):
        folder.delete(key)
        shelf("fsck", "--fix")
        shelf("release", "verify", TAG)
        assert "signed" in folder.read(f"{TAG}/index.html").data.decode()


def test_a_kill_at_any_write_is_finished_by_the_same_command(shelf, folder, monkeypatch):
    set_signing()
    shelf("publish", built_wheel(), "-c", CHANNEL)
    Path("tool.tar.gz").write_bytes(b"tool")
    before, faults = contents(folder), Faults(monkeypatch, folder)
    create = ("release", "create", TAG, UNCHECKED, "--asset", "tool.tar.gz")
    for writes in range(1, 7):
        faults.reset()
        store = ("--store", copy_of(folder, before, writes).location)
        faults.reset(die_after=writes)
        shelf(*create, "--note", "first", *store, code=4)
        faults.reset()
        shelf(*create, "--note", "second", *store)
        shelf("release", "verify", TAG, *store)


def test_the_server_signs_nothing_and_serves_what_verify_reads(shelf, folder, signed):
    token = shelf("token", "create", "ci", "--upload").out.strip()
    with serving("--public") as server:
        shelf("release", "verify", TAG, "--store", server.url)
        assert server.upload(built_wheel("other"), token).ok
    assert "other-1.0" in shelf("release", "create", NEXT, UNCHECKED, code=1).err
