"""No command settles a disagreement about a release's bytes by rewriting one side of it."""

import hashlib
import json
import re

import pytest

from tests.helpers.servers import eventually, serving
from tests.helpers.stores import CHANNEL, UNCHECKED, built_wheel, contents, overwrite, publish_build

OTHER, TAG, SERIES, STABLE = (f"{CHANNEL}-{end}" for end in ("v0.9.0", "v1.0.0", "v1.0.x", "stable"))
STATE, RECORD = f"{CHANNEL}/state.json", f"{CHANNEL}/releases/{TAG}.json"
PAGES = ("manifest.json", "requirements.txt", "pylock.toml", "simple/apex/index.html")
WITNESSES = [RECORD, STATE, *(f"{name}/{page}" for name in (TAG, SERIES) for page in PAGES)]
WITNESSES += [f"{TAG}/index.html", f"{CHANNEL}/simple/apex/index.html"]


class Swap:
    """A release, and other bytes for its wheel, which lie in the store under their own digest."""

    def __init__(self, shelf, store):
        self.store = store
        publish_build(store, "engine")
        shelf("release", "create", UNCHECKED, OTHER)
        self.wheel = publish_build(store, "apex", "1+lab", files={"apex.py": "sum = 1"})
        shelf("release", "create", UNCHECKED, TAG)
        other = built_wheel("apex", "1+lab", files={"apex.py": "sum = 2"}).read_bytes()
        self.digest = hashlib.sha256(other).hexdigest()
        for key, data in contents(store).items():
            if self.wheel.sha256 in key:
                store.write(key.replace(self.wheel.sha256, self.digest), other if key.endswith(".whl") else data)

    def tell(self, *keys):
        for key in keys:
            data = self.store.read(key).data.replace(self.wheel.sha256.encode(), self.digest.encode())
            overwrite(self.store, key, data.replace(self.wheel.short_digest.encode(), self.digest[:10].encode()))

    def witnesses(self, *starts):
        starts = starts or (RECORD, f"{TAG}/", f"{SERIES}/", f"{CHANNEL}/simple/apex/")
        return {key: data for key, data in contents(self.store).items() if key.startswith(starts)}


@pytest.fixture
def swap(shelf, folder):
    return Swap(shelf, folder)


def disputed(shelf, *options):
    findings = shelf("fsck", *options, "--json", code=1).json["findings"]
    return {finding["key"] for finding in findings if finding["problem"] == "disputed bytes" and not finding["fixed"]}


def test_fsck_leaves_a_swap_and_mends_the_rest(shelf, store, monkeypatch):
    swap = Swap(shelf, store)
    swap.tell(RECORD, STATE)
    store.delete(f"{OTHER}/pylock.toml")
    before = swap.witnesses()
    monkeypatch.setenv("SHELF_PUBLIC_URL", "https://wheels.example.com")
    assert disputed(shelf, "--fix") >= set(WITNESSES)
    assert swap.witnesses() == before
    assert b"wheels.example.com" in store.read(f"{OTHER}/pylock.toml").data


@pytest.mark.parametrize("witness", WITNESSES)
def test_one_witness_is_enough_on_either_side(shelf, folder, swap, witness):
    sound = contents(folder)
    for changed in ([witness], set(WITNESSES) - {witness}):
        swap.tell(*changed)
        before = swap.witnesses()
        assert witness in disputed(shelf, "--fix")
        assert swap.witnesses() == before
        assert (swap.digest in folder.read(STATE).data.decode()) == (STATE in changed)
        for key, data in sound.items():
            overwrite(folder, key, data)


def test_a_file_that_is_added_or_dropped_is_a_dispute(shelf, folder, swap):
    record = json.loads(folder.read(RECORD).data)
    for page in ("manifest.json", "index.html"):
        folder.delete(f"{TAG}/{page}")
    extra = record["files"][0] | {"project": "extra", "filename": "extra-1-py3-none-any.whl", "sha256": swap.digest}
    for files in ([*record["files"], extra], record["files"][:1]):
        overwrite(folder, RECORD, json.dumps(record | {"files": files}).encode())
        assert f"{TAG}/requirements.txt" in disputed(shelf, "--fix")


def test_pages_that_name_no_other_bytes_are_mended(shelf, folder, swap):
    sound = swap.witnesses()
    changes = [
        lambda data: data[: len(data) // 2].rstrip(),
        lambda data: b"\xff stale",
        lambda data: data.replace(b"%2B", b"+").replace(b"\n", b"\r\n"),
        lambda data: re.sub(rb"file:///\S+?/(?=lab-)", b"https://old.example.com/", data),
    ]
    for change in changes:
        for key in sound.keys() - {RECORD}:
            overwrite(folder, key, change(sound[key]))
        shelf("fsck", "--fix")
        assert swap.witnesses() == sound


def test_deleting_the_false_page_settles_it(shelf, folder, swap):
    sound = swap.witnesses()
    swap.tell(f"{TAG}/pylock.toml")
    assert "delete the false pages" in shelf("fsck", code=1).err
    folder.delete(f"{TAG}/pylock.toml")
    shelf("fsck", "--fix")
    assert swap.witnesses() == sound


@pytest.mark.parametrize("lost", [[STATE], [RECORD], [STATE, RECORD]])
def test_recovery_takes_no_side(shelf, folder, swap, lost):
    swap.tell(f"{TAG}/manifest.json" if RECORD in lost else RECORD)
    for key in lost:
        folder.delete(key)
    before = swap.witnesses()
    assert f"{TAG}/requirements.txt" in disputed(shelf, "--fix")
    assert swap.witnesses() == before
    assert not any(map(folder.stat, lost))


def test_no_command_passes_the_swapped_bytes_on(shelf, folder, swap):
    sound = contents(folder)
    swap.tell(RECORD, STATE)
    before = contents(folder)
    for command in (
        ["release", "dockerfile", SERIES],
        ["release", "create", UNCHECKED, f"{TAG}-r2", "--from", TAG],
        ["release", "point", f"{CHANNEL}-chosen", TAG],
        ["sync", folder.location, "mirror"],
        ["gc", "--delete", "--min-age", 0],
    ):
        assert "name different bytes" in shelf(*command, code=4).err, command
    assert contents(folder) == before
    with serving() as server:
        paths = [f"/{TAG}/requirements.txt", f"/{SERIES}/simple/apex/", f"/{OTHER}/requirements.txt"]
        assert list(map(server.status, paths)) == [503, 503, 200]
        for key in (RECORD, STATE):
            overwrite(folder, key, sound[key])
        eventually(lambda: list(map(server.status, paths)) == [200, 200, 200])


def test_bad_news_still_counts_and_rewrites_nothing_of_the_tag(shelf, folder, swap):
    shelf("release", "point", STABLE, TAG)
    publish_build(folder, "engine", "2")
    shelf("release", "create", UNCHECKED, f"{TAG}-r2")
    swap.tell(RECORD, STATE)
    before = swap.witnesses(RECORD, f"{TAG}/")

    def is_stopped(alias):
        pages = b"".join(folder.read(f"{alias}/{page}").data for page in PAGES[1:])
        return pages.count(b"\nSTOP ") == 2 and b"/blobs/" not in pages

    shelf("release", "withdraw", f"{TAG}-r2")
    assert is_stopped(SERIES) and not is_stopped(STABLE)
    assert "name different bytes" in shelf("release", "withdraw", TAG).err
    assert is_stopped(STABLE)
    shelf("release", "point", STABLE, OTHER)
    assert b"engine @" in folder.read(f"{STABLE}/requirements.txt").data
    assert swap.witnesses(RECORD, f"{TAG}/") == before
