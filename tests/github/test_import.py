"""`shelf github import`, from the stand-in and from a folder."""

import random
import time
from dataclasses import replace

import pytest

from shelf_index.channel import Channel
from tests.github.stand_in import REPOSITORY, TOKEN, Reply
from tests.helpers.binaries import cuda_object, gpu_library
from tests.helpers.stand_ins import host_toolchain, library
from tests.helpers.stores import CHANNEL, UNCHECKED, Faults, Venv, broken_links
from tests.helpers.wheels import make_wheel
from tests.rig.daemons import free_port

TAG = f"{CHANNEL}-v0.5.18"
IMPORT = ("github", "import", REPOSITORY, TAG, UNCHECKED)
LACKING = "--allow-lacking=transformer_engine=a small stand-in"
TARBALL = {"gateway-linux-x86_64.tar.gz": random.Random(0).randbytes(300_000)}

APEX_RECORD = """\
open("was-executed", "w")
version='1.9.0'
git_hash='40608ba'
torch_info={'version': '2.11', 'cuda_version': '0.0', 'hip_version': '7.14'}
"""
ENGINE_RECORD = "ROCM_VERSION: 10.0\nGPU_TARGETS: gfx950\nCOMMIT_ID: 9d4b21ce\n"


def files_of(*wheels):
    return {wheel.name: wheel.read_bytes() for wheel in wheels}


def stored_files(store, tag=TAG):
    release = Channel(store, CHANNEL).release(tag)
    return {entry.filename: store.read(entry.path(CHANNEL)).data for entry in release.files}


def engine(version):
    files = {"libtransformer_engine.so": gpu_library("gfx950"), "build_info.txt": ENGINE_RECORD}
    return make_wheel("in", "transformer_engine", version, files={f"transformer_engine/{n}": files[n] for n in files})


def test_bytes_stay_and_provenance_is_read_not_run(shelf, github, store, tmp_path):
    apex = make_wheel("in", "apex", "1.9.0", files={"apex/git_version_info_installed.py": APEX_RECORD})
    files = files_of(apex, engine("2.17.0")) | TARBALL
    github.private, github.page_size = True, 2
    github.add_asset(github.add_release(TAG, files), "half-made.whl", b"", "starter")

    assert "lacks half-made.whl: its upload to GitHub never finished" in shelf(*IMPORT, code=1).err
    said = shelf(*IMPORT, "--drop=half-*", code=1).err
    assert "lacks what the recipe apex expects" in said and "--allow-lacking apex=REASON" in said
    flags = ("--drop=half-*", "--allow-lacking=apex=no ops", "--allow-lacking=transformer_engine=no ops")
    assert "9d4b21ce" in shelf(*IMPORT, *flags, "--dry-run").out
    assert list(store.walk()) == []

    result = shelf(*IMPORT, *flags, "--json").json
    assert result["allow_lacking"]["apex"] == "no ops"
    assert stored_files(store) == files
    assert [(f["commit"], f["targets"]) for f in result["files"]] == [
        ("40608ba", []),
        ("9d4b21ce", ["gfx950"]),
        (None, []),
    ]
    assert result["origin"]["github"] == REPOSITORY
    assert result["origin"]["provenance"][apex.name] == {
        "file": "apex/git_version_info_installed.py",
        "commit": "40608ba",
        "torch": "2.11",
        "gpu_runtime": "7.14",
    }
    assert not (tmp_path / "was-executed").exists()

    assert len(github.calls_to("downloads")) == len(files)  # the dry run's downloads served the real one
    assert not any("Authorization" in call.headers for call in github.calls_to("downloads"))
    assert not [path for path in (tmp_path / "cache/github").iterdir() if path.is_dir()]


@pytest.mark.parametrize(("version", "mangled"), [("1.0+rocm10.gfx950", "1.0.rocm10.gfx950"), ("1.0+7", "1.0.7")])
def test_a_mangled_name_is_flagged_and_restored(shelf, github, store, tmp_path, version, mangled):
    wheel = make_wheel("in", "demo", version)
    github.add_release(TAG, {f"demo-{mangled}-py3-none-any.whl": wheel.read_bytes()})
    result = shelf(*IMPORT, "--json")
    assert "mangled" in result.err
    assert result.json["origin"]["renamed"] == {wheel.name: f"demo-{mangled}-py3-none-any.whl"}
    assert stored_files(store) == files_of(wheel)
    assert "no drift" in shelf(*IMPORT).out

    venv = Venv(tmp_path / "venv", "uv")
    venv.install("--index-url", shelf("url", TAG).out.strip(), "demo")
    assert venv.versions() == {"demo": version}


@pytest.mark.parametrize("digests", [True, False])
def test_a_tag_that_changed_in_place_is_reported(shelf, github, store, digests):
    github.digests, github.redirects = digests, digests
    before = files_of(engine("2.17.0"), make_wheel("in", "gone")) | TARBALL
    github.add_release(TAG, before)
    shelf(*IMPORT, LACKING)
    assert shelf(*IMPORT, "--json").json["status"] == "exists"

    github.releases.clear()
    after = files_of(engine("2.18.0"), make_wheel("in", "new")) | dict.fromkeys(TARBALL, b"other bytes")
    github.add_release(TAG, after)
    for flags in ([], ["--dry-run"]):
        error = shelf(*IMPORT, *flags, code=3).err
        for said in ("changed: transformer_engine-2.17.0", "now transformer_engine-2.18.0", "changed: gateway"):
            assert said in error
        for said in ("added: new-1.0", "removed: gone-1.0", f"--as {TAG}-r2"):
            assert said in error

    shelf(*IMPORT, LACKING, "--as", f"{TAG}-r2")
    assert (stored_files(store), stored_files(store, f"{TAG}-r2")) == (before, after)
    assert f"{TAG}-r2 holds the new content" in shelf(*IMPORT, code=3).err


def test_every_refused_file_is_named_and_nothing_is_imported(shelf, github, store):
    good, second = make_wheel("in", "demo", "1.0"), make_wheel("in", "demo", "2.0")
    wrong_arch = make_wheel("in", "ops", files={"ops/kernels.so": gpu_library("gfx942")})
    junk = {"junk-1.0-py3-none-any.whl": b"not a zip", "../outside.txt": b"text"}
    github.add_release(TAG, files_of(good, second, wrong_arch) | junk)
    error = shelf(*IMPORT, code=1).err
    for said in (
        "no kernels for gfx950",
        "junk-1.0-py3-none-any.whl is damaged",
        "outside.txt",
        "second wheel of demo",
    ):
        assert said in error
    assert list(store.walk()) == []

    assert "Did you mean" in shelf(*IMPORT, "--drop", "junk-1.0-py3-none-any", code=2).err
    shelf(*IMPORT, *(f"--drop={glob}" for glob in ("ops-*", "junk-*", "*.txt", second.name)))
    assert stored_files(store) == files_of(good)


def test_a_folder_needs_no_github(shelf, github, store, tmp_path):
    wheel = make_wheel("assets", "demo", "1.0+lab")
    files = files_of(wheel)
    wheel.rename(wheel.with_name(wheel.name.replace("+", "%2B")))
    (tmp_path / "assets/.DS_Store").touch()
    assert "--as" in shelf("github", "import", "assets", "nightly", code=2).err
    shelf("github", "import", "assets", "nightly", "--as", "lab-MI355X-v0.5.18", UNCHECKED)
    assert (stored_files(store), github.calls) == (files, [])
    assert len(list((tmp_path / "assets").iterdir())) == 2


def test_a_broken_download_resumes_in_the_next_run(shelf, github, store, monkeypatch):
    monkeypatch.delenv("GITHUB_TOKEN")
    github.add_release(TAG, TARBALL)
    github.fail("GET", r"^/\d+$", lambda call: replace(github.answer(call), cut_at=200_000))
    github.fail("GET", r"^/\d+$", Reply(502), times=4)
    error = shelf(*IMPORT, code=4).err
    assert "it resumes" in error
    assert "signature" not in error

    shelf(*IMPORT)
    assert int(github.calls_to("downloads")[-1].headers["Range"][len("bytes=") : -1]) > 100_000
    assert stored_files(store) == TARBALL


def test_a_download_with_another_digest_is_never_imported(shelf, github, store):
    github.add_release(TAG, TARBALL)
    github.fail("GET", r"^/\d+$", Reply(200, bytes(300_000)), times=6)
    assert "digest" in shelf(*IMPORT, code=4).err
    assert list(store.walk()) == []
    shelf(*IMPORT)
    assert stored_files(store) == TARBALL


def test_a_rerun_finishes_an_import_that_died(shelf, github, store, monkeypatch):
    github.add_release(TAG, files := files_of(make_wheel("in")) | TARBALL)
    faults = Faults(monkeypatch, store)
    faults.reset(before=lambda key: setattr(faults, "die_after", 0 if key.endswith("state.json") else None))
    shelf(*IMPORT, code=4)
    faults.reset()
    shelf(*IMPORT)
    assert (stored_files(store), broken_links(store)) == (files, [])
    assert store.read(f"{TAG}/requirements.txt")
    assert len(github.calls_to("downloads")) == len(files)


def test_rate_limits_are_waited_out_as_github_asks(shelf, github, pauses):
    github.add_release(TAG, TARBALL)
    exhausted = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 600}
    github.fail("GET", "/tags/", Reply(403, {"message": "API rate limit exceeded"}, exhausted))
    github.fail("GET", "/tags/", Reply(429, {"message": "slow down"}, {"retry-after": 17}))
    github.fail("GET", "/assets$", Reply(403, {"message": "You have exceeded a secondary rate limit"}), times=2)
    assert "waiting 17s" in shelf(*IMPORT).err
    assert 500 < pauses[0] <= 601
    assert pauses[1:] == [17, 60, 120]

    github.fail("GET", "/tags/", Reply(403, {}, exhausted | {"x-ratelimit-reset": int(time.time()) + 3000}))
    assert "rate limit" in shelf(*IMPORT, code=4).err
    assert len(pauses) == 4


def test_each_failure_names_its_cause(shelf, github, monkeypatch):
    github.add_release(f"{CHANNEL}-v0.5.17")
    assert f"Did you mean {CHANNEL}-v0.5.17?" in shelf(*IMPORT, code=2).err
    assert "no files" in shelf("github", "import", REPOSITORY, f"{CHANNEL}-v0.5.17", code=1).err
    assert "Is it private?" in shelf("github", "import", "example/other", TAG, code=2).err
    for source in ("./missing", "wheels", "a/b/c", "example/.."):
        assert "OWNER/REPO" in shelf("github", "import", source, TAG, code=2).err

    github.add_release(TAG, TARBALL)
    github.fail("GET", "/tags/", Reply(200, b"<html>"))
    assert "does not answer like" in shelf(*IMPORT, code=4).err
    github.fail("GET", "/assets$", Reply(200, [], {"Link": f'<{github.urls["downloads"]}/1>; rel="next"'}))
    assert "another host" in shelf(*IMPORT, code=4).err
    assert github.calls_to("downloads") == []

    monkeypatch.setenv("GITHUB_TOKEN", "expired")
    assert "Bad credentials" in shelf(*IMPORT, code=4).err
    monkeypatch.setenv("GITHUB_TOKEN", f"{TOKEN}\nmore")
    assert TOKEN not in shelf(*IMPORT, code=2).err
    monkeypatch.delenv("GITHUB_TOKEN")
    monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{free_port()}")
    assert "cannot be reached" in shelf(*IMPORT, code=4).err


@pytest.mark.usefixtures("build_host")
def test_a_wheel_with_an_undefined_symbol_is_refused_with_or_without_the_toolchain(shelf):
    make_wheel("assets", files={"demo/__init__.py": "", "demo/libops.so": library(calls=["gone"])})
    assert "--unchecked REASON" in shelf("github", "import", "assets", TAG, code=1).err
    host_toolchain()
    assert "gone" in shelf("github", "import", "assets", TAG, UNCHECKED, code=1).err
    (file,) = shelf("github", "import", "assets", TAG, "--unused", "demo/libops.so", "--json").json["files"]
    assert file["unused"] == ["demo/libops.so"]


def test_jit_must_be_meant_and_is_kept(shelf):
    make_wheel("assets", files={"demo/ops.fatbin": cuda_object("sm80", "compute80", flags=["-fatbin"])})
    command = ("github", "import", "assets", "lab-sm100-v1.0", UNCHECKED)
    assert "--jit" in shelf(*command, code=1).err
    shelf(*command, "--jit")
    assert "JIT:" in shelf("release", "show", "lab-sm100-v1.0").out


def test_yanked_code_is_not_imported(shelf):
    shelf("publish", make_wheel("old", version="1.0+a", files={"demo.py": ""}), "-c", CHANNEL)
    shelf("yank", "demo", "-c", CHANNEL, "--reason", "wrong sums")
    make_wheel("assets", version="1.0+b", files={"demo.py": ""})
    assert "yanked: wrong sums" in shelf("github", "import", "assets", TAG, UNCHECKED, code=1).err


def test_a_reply_that_is_nested_too_deep(shelf, github):
    github.fail("GET", "/tags/", Reply(200, b"[" * 100_000))
    assert "does not answer like" in shelf(*IMPORT, code=4).err
