"""`shelf github export`, to the stand-in."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import requests

from shelf_index.channel import Channel, Evidence
from tests.github.stand_in import RELEASES, REPOSITORY, TOKEN, Reply
from tests.helpers.stores import CHANNEL, UNCHECKED, Venv, publish_build

TAG = f"{CHANNEL}-v0.5.18"
EXPORT = ("github", "export", TAG, REPOSITORY)
VERSION = "1.9.0+lab.gfx950.20260101"
UPLOAD = ("POST", "/assets$")


@pytest.fixture
def files(shelf, store):
    """The files of a release in the store."""
    apex = publish_build(store, "apex", VERSION)
    Path("gateway.tar.gz").write_bytes(b"a tarball")
    shelf("release", "create", UNCHECKED, TAG, "--asset", "gateway.tar.gz")
    return {apex.filename: Path("dist", apex.filename).read_bytes(), "gateway.tar.gz": b"a tarball"}


def exported(github, manifest="manifest.json"):
    (release,) = github.releases
    assert (release.tag, release.draft) == (TAG, False)
    files = release.files
    assert {file["filename"] for file in json.loads(files.pop(manifest))["files"]} == files.keys()
    return files


def changes(github):
    return [(call.method, call.host) for call in github.calls if call.method != "GET"]


def test_an_image_installs_as_it_does_today(shelf, github, files, tmp_path):
    assert "to upload" in shelf(*EXPORT, "--dry-run").out
    assert changes(github) == []
    result = shelf("github", "export", f"{CHANNEL}-v0.5.x", REPOSITORY, "--json").json
    assert (exported(github), github.latest) == (files, None)
    assert (result["tag"], [file["new"] for file in result["files"]]) == (TAG, [True] * 3)
    assert changes(github) == [("POST", "api"), *[("POST", "uploads")] * 3, ("PATCH", "api")]
    assert next(json.loads(call.body) for call in github.calls if call.method == "POST")["draft"] is True

    # One anonymous call, every wheel and tarball by its browser address, and a glob.
    (downloads := tmp_path / "downloads").mkdir()
    for asset in requests.get(f"{github.urls['api']}{RELEASES}/tags/{TAG}").json()["assets"]:
        if asset["name"].endswith((".whl", ".tar.gz")):
            (downloads / asset["name"]).write_bytes(requests.get(asset["browser_download_url"]).content)
    venv = Venv(tmp_path / "venv", "pip")
    venv.install("--no-index", *downloads.glob("apex-*.whl"))
    assert venv.versions() == {"apex": VERSION}


@pytest.mark.parametrize("digests", [True, False])
def test_a_rerun_changes_nothing_and_an_import_finds_no_drift(shelf, github, files, digests):
    github.digests = digests
    shelf(*EXPORT)
    github.calls.clear()
    assert [file["new"] for file in shelf(*EXPORT, "--json").json["files"]] == [False] * 3
    assert changes(github) == []
    assert "no drift" in shelf("github", "import", REPOSITORY, TAG).out
    imported = shelf("github", "import", REPOSITORY, TAG, UNCHECKED, "--store", "elsewhere", "--json").json
    assert [file["filename"] for file in imported["files"]] == list(files)


@pytest.mark.parametrize("digests", [True, False])
@pytest.mark.parametrize(
    "rival",
    [
        lambda name, data: {name: bytes(len(data))},
        lambda name, data: {name.replace("+", "."): data},
        lambda name, data: {name.replace("1.9.0", "1.8.0"): data},
    ],
    ids=["other bytes", "mangled", "other version"],
)
def test_nothing_is_overwritten_and_no_package_gets_a_second_file(shelf, github, files, digests, rival):
    github.digests = digests
    github.add_release(TAG, rival(*next(iter(files.items()))))
    assert "never replaces" in shelf(*EXPORT, code=3).err
    assert changes(github) == []


def test_an_export_becomes_the_latest_release_only_when_asked(shelf, github, files):
    github.latest = "v2.0"
    shelf(*EXPORT)
    shelf(*EXPORT, "--latest", "--dry-run")
    assert (exported(github), github.latest) == (files, "v2.0")
    shelf(*EXPORT, "--latest")
    assert github.latest == TAG


def test_python_chooses_where_a_release_has_several(shelf, github, store):
    wheels = [publish_build(store, "apex", VERSION, python) for python in ("cp310", "cp312")]
    saver = publish_build(store, "saver", "1.0", "cp310-abi3")
    Path("manifest.json").write_text("{}")
    shelf("release", "create", UNCHECKED, TAG, "--asset", "manifest.json")
    assert "--python 3.10 or 3.12" in shelf(*EXPORT, code=2).err
    shelf(*EXPORT, "--python", "3.12")
    assert exported(github, "shelf-manifest.json").keys() == {wheels[1].filename, saver.filename, "manifest.json"}
    shelf(*EXPORT, "--python", "3.10", code=3)


def test_failures_that_pass_leave_one_whole_release(shelf, github, files):
    def half_made(call):
        github.add_asset(github.releases[0], call.query["name"], b"", "starter")
        return Reply(502)

    def lost_reply(call):
        return replace(github.answer(call), cut_at=1)

    def damaged(call):
        return github.answer(replace(call, body=bytes(len(call.body))))

    github.fail("POST", "/releases$", lost_reply)
    for fault in (half_made, Reply(429, {}, {"retry-after": 1}), damaged, lost_reply):
        github.fail(*UPLOAD, fault)
    github.fail("DELETE", "", lost_reply)
    github.fail("PATCH", "", Reply(502))
    shelf(*EXPORT)
    assert (exported(github), github.faults) == (files, [])


def test_an_export_that_fails_stays_a_draft_and_resumes(shelf, github, files):
    github.fail(*UPLOAD, github.answer)
    github.fail(*UPLOAD, Reply(502), times=5)
    assert "it resumes" in shelf(*EXPORT, code=4).err
    (draft,) = github.releases
    assert (draft.draft, len(draft.assets)) == (True, 1)

    github.add_asset(draft, "gateway.tar.gz", b"", "starter")
    github.page_size = 2
    others = [github.add_release(f"other-{number}") for number in range(5)]
    assert [file["new"] for file in shelf(*EXPORT, "--json").json["files"]] == [False, True, True]
    del github.releases[: len(others)]
    assert exported(github) == files


def test_a_name_that_comes_back_changed_is_removed(shelf, github, files):
    github.fail(
        *UPLOAD, lambda call: github.answer(replace(call, query={"name": call.query["name"].replace("+", " ")}))
    )
    assert "GitHub renamed" in shelf(*EXPORT, code=1).err
    assert [(release.draft, release.files) for release in github.releases] == [(True, {})]


def test_what_cannot_be_exported_is_refused_before_any_change(shelf, github, files, monkeypatch):
    Path("release notes.txt").write_text("notes")
    shelf("release", "create", UNCHECKED, f"{TAG}-r2", "--asset", "release notes.txt")
    assert "would rename release notes.txt" in shelf("github", "export", f"{TAG}-r2", REPOSITORY, code=1).err
    shelf("release", "withdraw", f"{TAG}-r2", "--reason", "a slip")
    assert "withdrawn" in shelf("github", "export", f"{TAG}-r2", REPOSITORY, code=3).err
    assert "404" in shelf("github", "export", TAG, "example/other", code=4).err
    monkeypatch.delenv("GITHUB_TOKEN")
    assert "needs a token" in shelf(*EXPORT, code=2).err
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    shelf(*EXPORT, "--dry-run")
    monkeypatch.setattr("shelf.github.exporting.SIZE_LIMIT", 100)
    assert "2 GiB" in shelf(*EXPORT, code=1).err
    assert changes(github) == []


def test_a_failure_since_the_release_needs_a_reason_and_comes_back_with_an_import(shelf, github, store, files):
    channel = Channel(store, CHANNEL)
    channel.record_evidence(channel.release(TAG).wheels[0].sha256, Evidence("gpu", "failed", "image", "gfx950"))
    assert "--allow-failed apex=REASON" in shelf(*EXPORT, code=1).err
    assert changes(github) == []
    shelf(*EXPORT, "--allow-failed", "apex=under study")
    assert json.loads(github.releases[0].files["manifest.json"])["allow_failed"] == {"apex": "under study"}

    elsewhere = ("github", "import", REPOSITORY, TAG, UNCHECKED, "--store", "elsewhere")
    assert "--allow-failed apex=REASON" in shelf(*elsewhere, code=1).err


def test_an_export_that_lost_a_file_is_not_imported(shelf, github, files):
    shelf(*EXPORT)
    Path("assets").mkdir()
    for name, content in github.releases[0].files.items():
        Path("assets", name).write_bytes(content)
    Path("assets/gateway.tar.gz").unlink()
    command = ("github", "import", "assets", TAG, UNCHECKED, "--store", "elsewhere")
    assert "lacks gateway.tar.gz: its manifest lists it" in shelf(*command, code=1).err
    shelf(*command, "--drop", "gateway.tar.gz")


def test_a_python_that_some_project_lacks_is_refused(shelf, github, store):
    publish_build(store, "apex", python="cp310")
    publish_build(store, "engine", python="cp312")
    shelf("release", "create", UNCHECKED, TAG)
    assert "no wheel of apex for Python 3.12" in shelf(*EXPORT, "--python", "3.12", code=1).err
