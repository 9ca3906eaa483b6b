"""The pages for people in headless Chromium: from a bare bucket, a folder and a server."""

import hashlib
import shlex
from pathlib import Path

import pytest
import requests
from msgspec.structs import replace

from shelf_index.channel import Channel, Evidence, now
from shelf_index.people.pages import MOST_PROJECTS, MOST_ROWS, page_of
from shelf_index.state.records import Action, Release
from shelf_index.state.releases import with_releases
from shelf_index.stores import open_location
from tests.helpers.binaries import gpu_library
from tests.helpers.browsing import copied, cut_off, rows, run_line, texts
from tests.helpers.servers import serving
from tests.helpers.stores import CHANNEL, PYTHON, TORCH, UNCHECKED, Venv, publish_build
from tests.helpers.wheels import make_wheel

OLD, TAG, STABLE, SERIES = (f"{CHANNEL}-{name}" for name in ("v0.5.9", "v0.5.10", "stable", "v0.5.x"))
LONG_ALIAS = f"{CHANNEL}-{'W' * 50}"
MARKUP = '"><img src=x onerror="document.title=1"></p><script>document.title=1</script>'
SOUND = [f"--sound={project}=not at fault" for project in ("apex", "gone", "saver")]


@pytest.fixture
def store(shelf, request, monkeypatch, tmp_path):
    """Two releases, between which apex changed, one package came and one went."""
    location = str(tmp_path / "the store's (own) files & more")
    if getattr(request, "param", None) == "bucket":
        minio = request.getfixturevalue("minio")
        location = f"s3://{minio.new_bucket(public=True)}/shelf"
        for name, value in minio.env.items():
            monkeypatch.setenv(name, value)
    monkeypatch.setenv("SHELF_STORE", location)
    store = open_location(location)

    files = {"apex/kernels.so": gpu_library("gfx942", "gfx950")}
    publish_build(store, "apex", "1.0+lab.1", files=files, torch=TORCH)
    publish_build(store, "gone", python="py3")
    publish_build(store, "saver", python="cp310-abi3")
    shelf("release", "create", UNCHECKED, OLD, "--no-deps")
    evidence = [Evidence("load", "passed", MARKUP, "gfx950"), Evidence("gpu", "failed", "image", "gfx950", MARKUP)]
    publish_build(store, "apex", "1.1+lab.2", files=files, torch=TORCH, evidence=evidence, runtime_env={"A": MARKUP})
    shelf("publish", make_wheel("dist", "router", "0.3"), "--channel", CHANNEL)
    Path(asset := "<b>gateway #1.tar.gz").write_bytes(b"a tarball")
    flags = ["--drop", "gone", "--asset", asset, "--note", MARKUP, "--allow-untested", MARKUP, "--no-deps"]
    shelf("release", "create", UNCHECKED, TAG, *flags, "--allow-failed", f"apex={MARKUP}")
    shelf("release", "point", STABLE, TAG, "--reason", MARKUP)
    shelf("release", "withdraw", OLD, "--reason", MARKUP)
    return store


def pages_of(store):
    keys = (info.key for info in store.walk())
    return [key for key in keys if key.endswith(".html") and "/simple/" not in key]


@pytest.mark.parametrize("store", ["bucket"], indirect=True)
def test_from_the_front_page_of_a_bare_bucket_to_an_install(page, store, tmp_path):
    page.goto(f"{store.url}/index.html")
    assert [row[:5] for row in rows(page, ".releases")] == [
        [TAG, "failed test unchecked untested", "stable", TORCH, "3"],
        [OLD, "withdrawn unchecked", "v0.5.x", TORCH, "3"],
    ]
    page.get_by_role("link", name=CHANNEL, exact=True).click()
    page.get_by_role("link", name=TAG).click()

    apex, router, saver = rows(page, "#packages")
    assert apex[:4] == ["apex", "1.1+lab.2", f"3.{PYTHON[3:]}", "gfx942 gfx950"]
    assert apex[4].endswith(" kB")
    assert apex[5:] == ["11111111", "load passed GPU test failed"]
    assert (router[2], router[-1], saver[2]) == ("any", "uploaded load not run", "3.10+")
    changes = ["added <b>gateway #1.tar.gz", f"changed apex {PYTHON}", "removed gone py3", "added router py3"]
    assert texts(page, "#changes h3") == changes
    assert texts(page, "#aliases a") == ["stable"]

    venv = Venv(tmp_path / "venv", "pip")
    run_line(copied(page), venv)
    assert venv.versions() == {"apex": "1.1+lab.2", "router": "0.3", "saver": "1.0"}

    links = set()
    for key in pages_of(store):
        page.goto(f"{store.url}/{key}")
        links |= set(page.evaluate("[...document.links].map(link => link.href)"))
    assert {f"{store.url}/{key}" for key in pages_of(store)} <= links
    assert [link for link in links if not requests.get(link).ok] == []


def test_text_stays_text_and_nothing_is_cut_off(shelf, page, store):
    shelf("release", "point", LONG_ALIAS, TAG, "--reason", MARKUP)
    shelf("yank", "router", "--channel", CHANNEL, "--reason", MARKUP)
    page.emulate_media(color_scheme="dark")
    assert len(pages_of(store)) == 17
    for key in pages_of(store):
        page.goto(f"{store.url}/{key}")
        if key.startswith(TAG):
            page.select_option("#other", OLD)
            page.locator("#comparison article").first.wait_for()
        assert page.title().endswith("shelf")
        assert (page.locator("img").count(), page.locator("script:not([src])").count()) == (0, 1)
        assert cut_off(page) == {}, key

    page.goto(f"{store.url}/{LONG_ALIAS}/index.html")
    assert page.locator("header .note").inner_text() == MARKUP
    assert f"was yanked: {MARKUP}" in page.locator("#soundness").inner_text()
    assert rows(page, "#history")[0][3].startswith(f"{MARKUP} Despite: ")
    assert shlex.split(page.locator("pre").last.inner_text()) == ["export", f"A={MARKUP}"]

    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_a_server_needs_no_script_and_gives_its_own_address(shelf, open_page, store):
    login = {"username": "__token__", "password": shelf("token", "create", "browser").out.strip()}
    shelf("yank", "router", "--channel", CHANNEL)
    with serving() as server:
        page = open_page(http_credentials=login, java_script_enabled=False)
        page.goto(server.url)
        page.get_by_role("link", name="stable").click()
        assert texts(page, "#soundness b") == ["Today: not sound"]
        assert page.locator("pre").first.inner_text().endswith(f"{server.url}/{STABLE}/requirements.txt")
        assert page.get_by_role("button").count() == 0


def test_without_a_script_a_stored_page_does_not_claim_to_be_of_today(shelf, open_page, store):
    shelf("yank", "router", "--channel", CHANNEL)
    page = open_page(java_script_enabled=False)
    page.goto(f"{store.url}/{TAG}/index.html")
    assert texts(page, "#soundness b") == ["When this page was written: usable, with caveats"]
    page.get_by_role("link", name="The channel's page").click()
    assert rows(page, ".releases")[0][1].startswith("yanked wheel")


def test_the_channels_line_installs_the_wheel_that_its_table_shows(shelf, page, store, tmp_path):
    for version in ("3.0", "2.0"):
        shelf("publish", make_wheel("dist", "answer", version), "--channel", CHANNEL)
    page.goto(f"{store.url}/{CHANNEL}/index.html")
    assert rows(page, "#packages")[0][:2] == ["answer", "2.0"]
    venv = Venv(tmp_path / "venv", "pip")
    run_line(copied(page), venv)
    assert venv.versions() == {"answer": "2.0"}
    page.get_by_role("link", name=TAG).click()
    run_line(copied(page), venv)
    assert venv.versions()["router"] == "0.3"


def test_no_line_is_offered_that_cannot_work(shelf, page, store):
    def offers(name):
        page.goto(f"{store.url}/{name}/index.html")
        return [page.locator("pre").count() > 0, "pip install" in shelf("release", "show", name).out]

    assert (offers(OLD), offers(SERIES)) == ([True, True], [False, False])
    assert texts(page, "#soundness b") == ["Today: not sound"]
    shelf("release", "point", SERIES, TAG)
    shelf("release", "retire", OLD, "--apply")
    assert offers(OLD) == [False, False]
    assert "pip install" not in shelf("release", "notes", OLD).out


def test_a_projects_page_says_which_releases_hold_each_build(shelf, page, store):
    unreleased = publish_build(store, "apex", "1.2", torch=TORCH, has_gpu_test=True)
    shelf("yank", unreleased.filename, "--channel", CHANNEL, "--reason", "wrong sums")
    page.goto(f"{store.url}/{TAG}/index.html")
    page.locator("#packages").get_by_role("link", name="apex").click()
    assert [(row[0], row[2], row[-1]) for row in rows(page, "#builds")] == [
        ("1.2", "yanked wrong sums", "no release"),
        ("1.1+lab.2", "current", f"{TAG} stable failed test unchecked untested"),
        ("1.0+lab.1", "earlier", f"{OLD} v0.5.x withdrawn unchecked"),
    ]
    page.get_by_role("link", name="1.2").click()
    assert texts(page, ".alert") == ["Yanked: wrong sums"]
    assert ["GPU test", "not run"] in rows(page, "#tests")
    page.get_by_role("navigation").get_by_role("link", name=CHANNEL).click()
    assert page.locator("h1").inner_text().startswith(CHANNEL)


def test_one_click_tells_how_a_file_was_made(page, store):
    channel = Channel(store, CHANNEL)
    wheel = channel.read().current_of("apex")[0]
    channel.record_evidence(wheel.sha256, Evidence("reproduction", "passed", facts={"by": "a reviewer"}))
    page.goto(f"{store.url}/{TAG}/index.html")
    assert rows(page, "#packages")[0][-1] == "load passed GPU test failed"
    page.locator("#packages").get_by_role("link", name="1.1").click()
    assert rows(page, "#tests")[-1][:2] == ["reproduction", "passed"]
    facts = page.locator("#made").inner_text()
    for fact in (wheel.sha256, wheel.commit, wheel.by, TORCH, "gfx942", "gfx950"):
        assert fact in facts
    assert ["binaries", "apex/kernels"] in rows(page, "#contents")
    page.get_by_role("navigation").get_by_role("link", name=CHANNEL).click()
    page.locator("#assets").get_by_role("link").click()
    assert hashlib.sha256(b"a tarball").hexdigest() in page.locator("#made").inner_text()
    assert texts(page, "#holders a") == [TAG, "stable"]


def test_of_many_releases_each_can_be_reached(page, channel):
    publish_build(channel.store)
    wheels = tuple(channel.read().current())
    first = Release(f"{CHANNEL}-v1.0", Action("me", now()), channel.store.url, wheels)
    copies = [replace(first, tag=f"{CHANNEL}-v1.{number}") for number in range(MOST_ROWS + 5)]
    channel.update(lambda state: with_releases(state, copies))
    for path, holder in ((f"{CHANNEL}/index.html", "#all-releases"), (f"{CHANNEL}/projects/apex.html", "#builds")):
        page.goto(f"{channel.store.url}/{path}")
        page.locator("summary").click()
        page.locator(holder).get_by_role("link", name=first.tag, exact=True).click()
        assert page.locator("h1").inner_text() == f"{first.tag} release"


def test_a_later_release_never_changes_an_earlier_page(shelf, store):
    before = store.read(f"{TAG}/index.html").data
    shelf("release", "create", UNCHECKED, f"{OLD}-r2", "--from", OLD, "--no-deps", *SOUND)
    channel = Channel(store, CHANNEL)
    assert page_of(channel, channel.read(), TAG) == before
    assert f"{OLD}-r2" in store.read("index.html").data.decode()


def test_a_large_channel_shows_its_latest_projects_and_names_the_rest(shelf):
    wheels = [make_wheel("dist", f"project{number}x") for number in range(MOST_PROJECTS + 2)]
    shelf("publish", *wheels, "--channel", CHANNEL)
    table, _, rest = Path(f".shelf/store/{CHANNEL}/index.html").read_text().partition("Other projects")
    for number, is_shown in {0: False, 1: False, 2: True, MOST_PROJECTS + 1: True}.items():
        assert (f">project{number}x<" in table, f">project{number}x<" in rest) == (is_shown, not is_shown)
