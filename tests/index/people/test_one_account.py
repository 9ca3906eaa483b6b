"""For one store, the pages, the terminal, the notes and the JSON say the same."""

import re

import pytest

from shelf_index.accounts.soundness import VERDICTS
from shelf_index.accounts.wording import in_full, shown
from shelf_index.channel import Evidence
from tests.helpers.binaries import gpu_library
from tests.helpers.browsing import plain, rows, texts
from tests.helpers.stores import CHANNEL, TORCH, UNCHECKED, publish_build
from tests.helpers.wheels import make_wheel

TAGS = [f"{CHANNEL}-v1.0.{number}" for number in range(5)]
STABLE = f"{CHANNEL}-stable"
KERNEL = "__global__ void scale(float* x) {{ {} }}\n".format
EARLIER = "2026-01-01T00:00:00Z"


def build_of_apex(store, number, flags, body):
    inputs = {"env NVCC_FLAGS": f'"{flags}"', "env API_TOKEN": '"(hidden)"', "patch": str(number) * 64}
    files = {"apex/ops.so": gpu_library("gfx950", kernels=KERNEL(body)), f"apex/only{number}.so": gpu_library("gfx950")}
    parts = {"patch": {"fix.patch": chr(ord("a") + number) * 64}}
    passed = [Evidence("suite", "passed", "image", "gfx950", at=EARLIER)]
    record = {"inputs": inputs, "input_parts": parts, "torch": TORCH, "suite": {"pytest": ["tests"]}}
    return publish_build(store, "apex", f"1.0+lab.{number}", files=files, evidence=passed, **record)


@pytest.fixture
def store(shelf, channel):
    """Its releases, in order: retired; failed since; holding a yanked wheel; withdrawn; and like the first of those."""
    store = channel.store
    publish_build(store, "saver", "1", has_gpu_test=True)
    shelf("publish", make_wheel("dist", "vendor", "1"), "-c", CHANNEL)
    failing = build_of_apex(store, 1, "-O2", "x[0] = 1;")
    waivers = UNCHECKED, "--no-deps", "--allow-untested=no GPU"
    shelf("release", "create", TAGS[0], "saver", *waivers)
    shelf("release", "create", TAGS[1], *waivers)
    shelf("release", "point", STABLE, TAGS[1])
    build_of_apex(store, 2, "-O3 --use_fast_math", "x[0] = x[1] * x[2] + x[3];")
    publish_build(store, "saver", "2")
    shelf("publish", make_wheel("dist", "vendor", "2"), "-c", CHANNEL)
    shelf("release", "create", TAGS[2], *waivers)
    shelf("release", "create", TAGS[3], "apex", *waivers)
    shelf("release", "create", TAGS[4], "--from", TAGS[2], "saver==1", *waivers)
    shelf("yank", "saver==2", "-c", CHANNEL, "--reason", "wrong sums")
    shelf("release", "withdraw", TAGS[3], "--reason", "too slow")
    shelf("release", "retire", TAGS[0], "--apply")
    channel.record_evidence(failing.sha256, Evidence("suite", "failed", "image", "gfx950", "1 of 9 failed"))
    return store


def unmarked(markdown):
    return re.sub(r"\\(.)", r"\1", re.sub(r"(?<!\\)(\*\*|`)", "", markdown))


def test_whether_each_release_is_sound(shelf, page, store):
    listed = {each["tag"]: each["soundness"] for each in shelf("release", "list", "--json").json["releases"]}
    assert [(listed[tag]["verdict"], listed[tag]["marks"][0]) for tag in TAGS] == [
        ("retired", "retired"),
        ("unsound", "failed test"),
        ("unsound", "yanked wheel"),
        ("unsound", "withdrawn"),
        ("caveats", "unchecked"),
    ]
    table, found = shelf("release", "list").out.splitlines(), shelf("find", "saver").out
    for path in ("index.html", f"{CHANNEL}/index.html"):
        page.goto(f"{store.url}/{path}")
        assert {row[0]: row[1] for row in rows(page, ".releases")} == {t: " ".join(listed[t]["marks"]) for t in TAGS}

    for name, tag in {**{tag: tag for tag in TAGS}, STABLE: TAGS[1]}.items():
        soundness, verdict = listed[tag], VERDICTS[listed[tag]["verdict"]]
        described = shelf("release", "show", name, "--json").json
        assert described["soundness"] == soundness
        marks = ", ".join(soundness["marks"])
        assert next(line for line in table if line.startswith(tag)).endswith(marks)
        assert tag == TAGS[3] or re.search(rf"{tag} .*\({marks}\)", found)

        page.goto(f"{store.url}/{name}/index.html")
        assert texts(page, "#soundness b") == [f"Today: {verdict}"]
        assert texts(page, "#soundness li") == [plain("{mark} {text}".format_map(fact)) for fact in soundness["facts"]]
        terminal, notes = shelf("release", "show", name).out, unmarked(shelf("release", "notes", name).out)
        assert f"Today: {verdict}" in plain(terminal) and f"Verdict: {verdict}" in notes
        for text in (terminal, notes):
            assert all("{mark}: {text}".format_map(fact).removeprefix(": ") in text for fact in soundness["facts"])

        for file, row in zip(described["files"], rows(page, "#packages"), strict=True):
            assert ("yanked" in row[0]) == (file["yanked"] is not None)
            if suite := file.get("suite"):
                assert row[-1].endswith(f"suite {suite}")
                assert re.search(rf"{re.escape(file['filename'])}  .* {suite}\n", terminal)
                assert re.search(rf"\| {re.escape(file['filename'])} \|.*\| {suite}", notes)
    shelf("fsck")


def test_what_changed(shelf, page, store):
    old, new = TAGS[1:3]
    apex, saver, vendor = shelf("release", "diff", old, new, "--json").json["differences"]
    assert apex["fields"]["env.NVCC_FLAGS"] == ["-O2", "-O3 --use_fast_math"]
    assert {"patch (fix.patch)", "kernels.code"} <= set(apex["fields"]) and "patch" not in apex["fields"]
    assert (list(apex["kernel_figures"]), apex["not_compared"]) == (["scale(float*)"], ["env.API_TOKEN"])
    assert "unknown" in vendor["remarks"][0]

    terminal, notes = shelf("release", "diff", old, new).out, unmarked(shelf("release", "notes", new).out)
    page.goto(f"{store.url}/{new}/index.html")
    stored = rows(page, "#changes")
    assert [f"{title}: {value}" for title, value in stored] == re.findall(r"(?m)^    (.*: .*)", terminal)
    assert all(f"- {title}: {value}\n" in notes for title, value in stored)
    for difference in (apex, saver, vendor):
        for name, (before, after) in difference["fields"].items():
            assert [name, f"{shown(before)} → {shown(after)}"] in stored
    remarks = [remark for difference in (apex, saver, vendor) for remark in difference["remarks"]]
    assert texts(page, "#changes .note") == remarks and all(
        remark in terminal and remark in notes for remark in remarks
    )

    # The browser's own comparison lacks only the rows about single kernels.
    page.select_option("#other", old)
    page.locator("#comparison article").first.wait_for()
    assert rows(page, "#comparison") == [row for row in stored if not row[0].startswith("kernels ")]
    for part in ("h3", ".files", ".note"):
        assert texts(page, f"#comparison {part}") == texts(page, f"#changes {part}")
    page.locator("#changes").get_by_role("link", name=apex["old"]).click()
    assert ["env.NVCC_FLAGS", "-O2"] in rows(page, "#made")


def test_an_aliass_page_compares_its_target_with_the_newest(shelf, page, store):
    page.goto(f"{store.url}/{STABLE}/index.html")
    page.locator("#comparison article").first.wait_for()
    assert re.fullmatch(rf"From {TAGS[1]} failed test .* to {TAGS[4]} unchecked .*", texts(page, "#comparison > p")[0])
    assert [text.split()[1] for text in texts(page, "#comparison h3")] == ["apex", "vendor"]

    page.select_option("#other", TAGS[3])
    page.locator("#comparison .removed").first.wait_for()
    differences = shelf("release", "diff", STABLE, TAGS[3], "--json").json["differences"]
    assert texts(page, "#comparison h3") == ["{change} {name} {python}".format_map(each) for each in differences]

    shelf("release", "point", STABLE, TAGS[4])
    page.reload()
    assert texts(page, "#comparison") == ["It points at the channel's newest release."]


def test_what_a_file_is(shelf, page, store):
    (file,) = shelf("find", "apex==1.0+lab.2", "--details", "--json").json["files"]
    details = [[name, in_full(value)] for name, value in file["details"].items()]
    assert ["patch (fix.patch)", "c" * 64] in details and ["kernels", "2"] in details

    page.goto(f"{store.url}/{CHANNEL}/files/{file['sha256'][:10]}.html")
    assert rows(page, "#made") + rows(page, "#contents") == details
    assert texts(page, "#holders a:not(.badge)") == [release["tag"] for release in reversed(file["releases"])]
    assert [row[1] for row in rows(page, "#tests")] == ["not run", "none: its recipe has none", "passed"]
    assert file["results"] == {"load": "not run", "gpu": "none", "suite": "passed"}
    terminal = shelf("find", file["filename"], "--details").out
    assert all(f"    {name}: {value}\n" in terminal for name, value in details)
