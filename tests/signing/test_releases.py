"""Signed releases, and a store that someone without the key has written to."""

import io
import json
import shlex
import shutil
from pathlib import Path

import pytest

from shelf.channels.store import open_store
from shelf.config.settings import load_settings
from shelf.evidence.attempts import Attempt
from shelf_index.channel import Channel, Evidence
from shelf_index.stores import open_location
from tests.helpers.servers import serving, static_server
from tests.helpers.signing import edit_json, keys_ending, new_key, set_signing, swap
from tests.helpers.stores import (
    CHANNEL,
    UNCHECKED,
    Faults,
    Venv,
    built_wheel,
    contents,
    copy_of,
    listed,
    overwrite,
    publish_build,
)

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


def test_nothing_is_written_from_a_changed_build_record(shelf, folder, signed):
    (record,) = keys_ending(folder, ".build.json")
    edit_json(folder, record, lambda record: record.update(patches=["harmless.patch"]))
    for command in (["release", "notes", TAG], ["sync", folder.location, "mirror"], ["fsck", "--fix"]):
        assert "build.json is not as it was signed" in shelf(*command, code=1).err
    assert not any(b"harmless" in data for key, data in contents(folder).items() if key != record)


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
    for forged in ({"has_gpu_test": False}, {"has_gpu_test": True, "only_for": ["cp37"]}):
        claim(evidence=[], **forged)
        assert "not signed" in shelf("release", "create", TAG, UNCHECKED, code=1).err

    claim(only_for=[], evidence=[{"kind": "load", "status": "not run", "facts": {"cause": "cannot-load"}}])
    shelf("release", "create", TAG, UNCHECKED, "--allow-untested", "why")
    assert b'"lenient": true' not in folder.read(keys_ending(folder, ".json", "/checks/")[0]).data
    assert json.loads(folder.read(RECORD).data)["files"][0].get("evidence", []) == []


def test_without_the_key_a_failure_is_kept_and_nothing_else(folder, signed):
    Path("ci.key").unlink()
    channel = Channel(open_store(load_settings()), CHANNEL)
    for status in ("failed", "passed", "not run"):
        Attempt(Evidence("suite", status)).record(channel, channel.read().find(signed.name))
    assert [result.status for result in channel.read().find(signed.name).evidence] == ["failed"]


def test_sync_copies_no_file_that_a_forged_failure_names(shelf, folder, signed):
    failure = {"kind": "load", "status": "failed", "image": "other", "log": f"{TAG}/simple/torch/index.html"}
    edit_json(folder, STATE, lambda state: state["projects"]["apex"]["wheels"][signed.name].update(evidence=[failure]))
    folder.write(failure["log"], b"a page")
    shelf("sync", folder.location, "mirror")
    assert not Path("mirror", failure["log"]).exists()


def test_neither_fsck_nor_sync_puts_an_unsigned_wheel_into_an_index(shelf, folder, signed):
    pages = {key: data for key, data in contents(folder).items() if key.startswith(f"{CHANNEL}/simple/apex")}
    publish_build(folder, version="9.0")
    shelf("publish", signed, "-c", CHANNEL)
    for key, data in pages.items():
        overwrite(folder, key, data)
    assert "apex-9.0" in shelf("fsck", "--fix", code=1).out
    assert "so it is left out" in shelf("sync", folder.location, "mirror").err
    assert listed(folder, CHANNEL, "apex") == listed(open_location("mirror"), CHANNEL, "apex") == [signed.name]


def test_fsck_writes_no_page_of_a_record_that_was_planted(shelf, folder, signed):
    folder.write(f"{CHANNEL}/releases/{NEXT}.json", folder.read(RECORD).data.replace(TAG.encode(), NEXT.encode()))
    assert f"{NEXT} is not signed" in shelf("fsck", "--fix", code=1).err
    assert not list(folder.walk(f"{NEXT}/"))


def test_a_release_can_hold_a_signed_wheel_under_other_declarations(shelf, folder):
    set_signing()
    wheel = built_wheel()
    shelf("publish", wheel, "-c", CHANNEL, "--unused", "*.so")
    shelf("github", "import", "dist", TAG, UNCHECKED)
    shelf("release", "verify", TAG)
    folder.delete(STATEMENT)
    assert "is not signed" in shelf("github", "import", "dist", TAG, UNCHECKED, code=1).err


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
    set_signing()
    edit_json(folder, RECORD, lambda release: release.update(runtime_env={"LD_PRELOAD": "x.so"}))
    assert "other variables than its wheels declare" in shelf("release", "sign", TAG, "--yes", code=1).err
    edit_json(folder, record, lambda record: record.update(runtime_env={"LD_PRELOAD": "x.so"}))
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
