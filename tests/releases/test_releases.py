"""What a release takes, what it refuses, and how aliases move."""

import json
import tomllib
from pathlib import Path

import pytest
from packaging.pylock import Pylock
from packaging.requirements import Requirement

from shelf_index.channel import Evidence
from tests.helpers.stores import CHANNEL, TORCH, UNCHECKED, listed, page, publish_build
from tests.helpers.wheels import make_wheel

TAG, SERIES, STABLE = f"{CHANNEL}-v0.5.1", f"{CHANNEL}-v0.5.x", f"{CHANNEL}-stable"


@pytest.fixture
def release(shelf, folder):
    def create(number, *arguments, code=0):
        result = shelf("release", "create", UNCHECKED, f"{CHANNEL}-v{number}", "--json", *arguments, code=code)
        return result.err if code else [(f["project"] or f["filename"], f["version"]) for f in result.json["files"]]

    return create


def manifest(store, name=TAG):
    return json.loads(store.read(f"{name}/manifest.json").data)


def number_at(store, alias):
    return manifest(store, alias)["tag"].removeprefix(f"{CHANNEL}-v")


def test_a_release_takes_the_current_wheels_and_copies_nothing(shelf, folder, release):
    for version in "123":
        publish_build(folder, version=version)
    shelf("yank", "apex==3", "-c", CHANNEL)
    blobs = list(folder.walk(f"{CHANNEL}/blobs/"))
    assert release("0.5.1", "--dry-run") == [("apex", "2")]
    assert folder.read(f"{TAG}/manifest.json") is None
    assert release("0.5.1") == [("apex", "2")]
    assert list(folder.walk(f"{CHANNEL}/blobs/")) == blobs
    assert "yanked" in release("0.5.2", "apex==3", code=1)


def test_a_tag_means_the_same_bytes_for_ever(shelf, folder, release):
    wheel = publish_build(folder)
    release("0.5.1")

    def frozen():
        keys = [info.key for info in folder.walk(f"{TAG}/") if info.key != f"{TAG}/index.html"]
        return {key: folder.read(key) for key in keys}

    before = frozen()
    assert shelf("release", "create", UNCHECKED, TAG, "--note", "again", "--json").json["status"] == "exists"
    publish_build(folder, version="2")
    assert f"create {TAG}-r2" in release("0.5.1", code=3)
    release("0.5.1-r2")
    publish_build(folder, version="3")
    assert f"create {TAG}-r3" in release("0.5.1", code=3)
    assert TAG in shelf("yank", wheel.filename, "-c", CHANNEL).err
    shelf("release", "withdraw", TAG)
    shelf("gc", "--keep", 1, "--delete")
    shelf("fsck", "--fix")
    assert frozen() == before
    assert folder.stat(wheel.path(CHANNEL))


def test_a_named_selection_and_a_corrected_release(shelf, folder, release):
    old = publish_build(folder, "apex", "1")
    publish_build(folder, "transformer_engine", "1")
    publish_build(folder, "spare", "1")
    Path("gateway.tar.gz").write_text("first")
    first = release("0.5.1", "apex,TransformerEngine", "--asset", "gateway.tar.gz")
    assert first == [("apex", "1"), ("transformer-engine", "1"), ("gateway.tar.gz", "")]
    publish_build(folder, "apex", "2")
    publish_build(folder, "transformer_engine", "2")
    Path("gateway.tar.gz").write_text("second")
    corrected = release("0.5.1-r2", "--from", TAG, "transformer-engine", "--asset", "gateway.tar.gz")
    assert corrected == [("apex", "1"), ("transformer-engine", "2"), ("gateway.tar.gz", "")]
    assets = [folder.read(manifest(folder, tag)["files"][-1]["path"]).data for tag in (TAG, f"{TAG}-r2")]
    assert assets == [b"first", b"second"]
    assert listed(folder, TAG) == ["apex", "transformer-engine"]
    assert release("0.5.2", "--from", SERIES, "--drop", "apex", "--drop", "gateway.tar.gz") == [corrected[1]]
    assert release("0.5.3", old.filename) == [("apex", "1")]
    shelf("yank", old.filename, "-c", CHANNEL)
    assert "is yanked" in release("0.5.4", "--from", TAG, code=1)


def test_each_python_gets_one_wheel_in_every_form(shelf, folder, release):
    shelf("publish", make_wheel("dist", "apex", "0.9"), "-c", CHANNEL)
    publish_build(folder, "apex", "1", "cp312")
    publish_build(folder, "engine", "1", "cp310")
    release("0.5.1")
    lines = [line for line in folder.read(f"{TAG}/requirements.txt").data.decode().splitlines() if line[0] != "#"]
    lines.pop()  # it makes any other Python fail
    requirements = [Requirement(line.partition(" --hash")[0]) for line in lines]
    packages = Pylock.from_dict(tomllib.loads(folder.read(f"{TAG}/pylock.toml").data.decode())).packages
    for python, wanted in {"3.10": ["apex-0.9", "engine-1"], "3.12": ["apex-1"]}.items():
        chosen = [r.url.rpartition("/")[2] for r in requirements if r.marker.evaluate({"python_version": python})]
        assert ["-".join(name.split("-")[:2]) for name in chosen] == wanted
        assert [f"{p.name}-{p.version}" for p in packages if p.marker.evaluate({"python_version": python})] == wanted
    assert page(folder, TAG, "apex").count('data-requires-python="!=3.12.*"') == 1
    assert release("0.5.2", "--python", "3.12") == [("apex", "1")]


@pytest.mark.usefixtures("build_host")
def test_all_findings_come_at_once(shelf, folder, release):
    Path("shelf.toml").write_text('[toolchain.lab]\nbuilder = "host"\nrecipes = ["apex", "flash_attn", "engine"]')
    publish_build(folder, "apex", "1", "cp312", torch=TORCH, gpu_runtime="rocm 7.2", runtime_env={"MODE": "0"})
    publish_build(folder, "engine", "1", "cp312", ["apex>=2"], torch="2.12.0", runtime_env={"MODE": "1"})
    publish_build(folder, "engine", "1", "cp310", gpu_runtime="rocm 10.0", runtime_env={"BAD": "a\nRUN b"})
    said = release("0.5.1", code=1)
    for finding in (
        f"mixes torch builds ({TORCH} in apex cp312; 2.12.0 in engine cp312)",
        "mixes GPU runtimes",
        "flash_attn is missing",
        "apex is missing for cp310",
        "requires apex>=2",
        "MODE=",
        "'BAD'",
    ):
        assert finding in said
    assert "apex-1" in shelf("release", "create", UNCHECKED, TAG, "--dry-run", code=1).out
    assert shelf("release", "list", "--json").json["releases"] == []


def test_uploaded_wheels_that_pin_two_torches_do_not_mix(shelf, release):
    wheels = [make_wheel(".", name, requires=[f"torch=={torch}"]) for name, torch in {"a": TORCH, "b": "2.9.1"}.items()]
    shelf("publish", *wheels, "-c", CHANNEL)
    assert "mixes torch" in release("0.5.1", code=1)


def test_the_gpu_gate(shelf, channel, release):
    store = channel.store
    tested = publish_build(store, "apex", has_gpu_test=True, evidence=[Evidence("load", "passed")])
    publish_build(store, "router")
    shelf("publish", make_wheel(".", "vendor"), "-c", CHANNEL)
    assert f"{tested.filename} has not run" in release("0.5.1", code=1)
    channel.record_evidence(tested.sha256, Evidence("gpu", "failed", "image", "gfx950"))
    assert f"{tested.filename} failed" in release("0.5.1", "--allow-untested", "no MI355X this week", code=1)
    release("0.5.1", "--allow-untested", " ", code=2)
    release("0.5.1", "--allow-failed", "apex=one flaky test")
    assert manifest(store)["allow_failed"] == {"apex": "one flaky test"}
    marks = [(file["gpu_test"], file["uploaded"]) for file in manifest(store)["files"]]
    assert marks == [("failed", False), ("none", False), ("uploaded", True)]
    channel.record_evidence(tested.sha256, Evidence("gpu", "passed", "image", "gfx950"))
    release("0.5.2", "--from", TAG)
    assert manifest(store, f"{CHANNEL}-v0.5.2").get("allow_failed") is None
    assert shelf("release", "show", TAG, "--json").json["files"][0]["gpu_test"] == "passed"
    assert manifest(store)["files"][0]["gpu_test"] == "failed"
    shelf("fsck")


def test_a_series_follows_the_highest_number(shelf, folder, release):
    publish_build(folder)
    for number, expected in [("0.5.9", "0.5.9"), ("0.5.10", "0.5.10"), ("0.5.9-r2", "0.5.10"), ("0.6.0", "0.5.10")]:
        release(number)
        assert number_at(folder, SERIES) == expected
    release("0.5.10-r2")
    assert number_at(folder, SERIES) == "0.5.10-r2"
    shelf("release", "withdraw", f"{CHANNEL}-v0.5.10-r2", "--reason", "slow")
    assert number_at(folder, SERIES) == "0.5.10"
    shelf("release", "point", STABLE, f"{CHANNEL}-v0.5.10-r2", code=3)
    assert "withdrawn" in shelf("release", "list").out.splitlines()[2]
    assert "slow" in shelf("release", "dockerfile", f"{CHANNEL}-v0.5.10-r2").err
    shelf("release", "withdraw", f"{CHANNEL}-v0.5.10-r2", "--undo")
    assert number_at(folder, SERIES) == "0.5.10-r2"


def test_a_series_does_not_cross_a_change_of_torch(shelf, folder, release):
    publish_build(folder, version="1", torch=TORCH)
    publish_build(folder, "saver")
    release("0.5.1")
    release("0.5.2", "saver")
    publish_build(folder, version="2", torch="2.12.0+rocm10")
    assert "torch differs" in shelf("release", "create", UNCHECKED, f"{CHANNEL}-v0.5.3").err
    assert number_at(folder, SERIES) == "0.5.2"
    assert listed(folder, SERIES, "apex") == []
    shelf("release", "point", SERIES, "--follow")
    release("0.5.4")
    assert number_at(folder, SERIES) == "0.5.4"


def test_an_alias_pointed_by_hand_stays(shelf, folder, release, monkeypatch):
    monkeypatch.setenv("LOGNAME", "builder")
    first = publish_build(folder, version="1")
    release("0.5.1")
    publish_build(folder, version="2")
    release("0.5.2")
    shelf("release", "point", "lab-MI355X-v0.5.x", TAG, "--reason", "loss spikes")
    release("0.5.3")
    assert listed(folder, SERIES, "apex") == [first.filename]
    move = shelf("release", "show", SERIES, "--json").json["alias"]["history"][-1]
    assert (move["tag"], move["reason"], move["by"].partition("@")[0]) == (TAG, "loss spikes", "builder")
    assert move["at"] in shelf("release", "show", SERIES).out
    assert "still points at it" in shelf("release", "withdraw", TAG).err
    assert "data-yanked" in page(folder, SERIES, "apex")
    shelf("release", "point", SERIES, "--follow")
    assert number_at(folder, SERIES) == "0.5.3"
    shelf("fsck")


@pytest.mark.parametrize(
    "arguments",
    [
        ["create", CHANNEL],
        ["create", SERIES],
        ["create", "other-gfx950-v1"],
        ["create", f"{CHANNEL}-v2", "apx"],
        ["create", f"{CHANNEL}-v2", "--asset", "absent"],
        ["create", f"{CHANNEL}-v2", "--drop", "absent"],
        ["point", f"{CHANNEL}-v0.5.2", TAG],
        ["point", CHANNEL, TAG],
        ["point", f"{CHANNEL}-gfx942", TAG],
        ["point", "other-gfx942-stable", TAG],
        ["point", f"{CHANNEL}-../x", TAG],
        ["point", STABLE],
        ["point", STABLE, f"{CHANNEL}-v9"],
        ["withdraw", SERIES],
        ["show", CHANNEL],
    ],
    ids=" ".join,
)
def test_wrong_usage_changes_nothing(shelf, channel, release, arguments):
    publish_build(channel.store)
    release("0.5.1")
    before = channel.read()
    shelf("release", *arguments, code=2)
    assert channel.read() is before


def test_diff_names_versions_commits_flags_sizes_and_ops(shelf, folder, release):
    def files(*ops):
        return {f"apex/{op}.cpython-312-x86_64-linux-gnu.so": op * 50 for op in ops}

    publish_build(folder, "apex", "1", "cp312", files=files("amp_C", "bnp"), env={"OPS": "0"})
    publish_build(folder, "same")
    publish_build(folder, "gone")
    release("0.5.1")
    source = {"kind": "git", "location": "https://git.example.com/apex", "digest": "2" * 40}
    publish_build(folder, "apex", "2", "cp312", files=files("amp_C", "wgrad", "z"), env={"OPS": "1"}, source=source)
    publish_build(folder, "new")
    release("0.5.2", "--drop", "gone")
    apex, *others = shelf("release", "diff", TAG, SERIES, "--json").json["differences"]
    assert [(other["name"], other["change"]) for other in others] == [("gone", "removed"), ("new", "added")]
    assert set(apex["fields"]) == {"version", "source.location", "commit", "env.OPS", "size", "sha256"}
    assert (apex["ops_added"], apex["ops_removed"]) == (["apex/wgrad", "apex/z"], ["apex/bnp"])
    assert "env.OPS: 0 → 1" in shelf("release", "diff", TAG).out


def test_what_people_write_stays_text(shelf, folder, release):
    text = '"><script>x</script>\n--index-url http://127.0.0.1:1\nRUN false \x1b[2J\udcff'
    publish_build(folder, version="1")
    Path("<b>&'$(x).tar.gz").write_text("x")
    release("0.5.1", "--note", text, "--allow-untested", text, "--asset", "<b>&'$(x).tar.gz")
    shelf("release", "point", STABLE, TAG, "--reason", text)
    shelf("yank", "apex", "-c", CHANNEL, "--reason", text)
    shelf("release", "withdraw", TAG, "--reason", text)
    assert "&#34;&gt;&lt;script&gt;" in page(folder, CHANNEL, "apex")
    for key in (info.key for info in folder.walk()):
        content = folder.read(key).data
        assert not key.endswith(".html") or (b"<script>x" not in content and b"<b>&'" not in content)
        assert not key.endswith((".txt", ".toml")) or b"--index-url" not in content
    assert "RUN false" not in shelf("release", "dockerfile", TAG).out
    assert "\x1b" not in shelf("release", "show", STABLE).out + shelf("list", CHANNEL).out
    assert manifest(folder)["created"]["reason"] == text.replace("\udcff", "?")
