"""The pages for people in headless Chromium: from a bare bucket, a folder and a server."""

import hashlib
import shlex
from pathlib import Path

import pytest
import requests
from playwright.sync_api import sync_playwright

from shelf_index.channel import Channel, Evidence
from shelf_index.people.pages import MOST_PROJECTS, page_of
from shelf_index.state.channel_state import NEWS
from shelf_index.stores import open_location
from tests.helpers.binaries import gpu_library
from tests.helpers.servers import serving
from tests.helpers.stores import CHANNEL, PYTHON, TORCH, UNCHECKED, Venv, publish_build
from tests.helpers.wheels import make_wheel

OLD, TAG = f"{CHANNEL}-v0.5.9", f"{CHANNEL}-v0.5.10"
MARKUP = '"><img src=x onerror="document.title=1"></p><script>document.title=1</script>'
NAMES = (CHANNEL, OLD, TAG, f"{CHANNEL}-stable")
SOUND = [f"--sound={project}=not at fault" for project in ("apex", "gone", "saver")]


@pytest.fixture(scope="module")
def browser(chromium):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails its test if a page logs an error, or loads anything but itself and its channel's news."""
    faults = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
        yield page
    assert [fault for fault in faults if not str(fault).endswith(f"/{CHANNEL}/{NEWS}")] == []


@pytest.fixture
def store(shelf, request, monkeypatch, tmp_path):
    """Two releases, between which apex changed, one package came and one went."""
    location = str(tmp_path / "the store")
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
    shelf("release", "point", f"{CHANNEL}-stable", TAG, "--reason", MARKUP)
    shelf("release", "withdraw", OLD, "--reason", MARKUP)
    return store


def rows(page, table):
    found = page.locator(f"{table} tbody tr").all()
    return [[" ".join(text.split()) for text in row.locator("th, td").all_inner_texts()] for row in found]


def copied(page, number=0):
    page.get_by_role("button").nth(number).click()
    page.get_by_role("button", name="Copied").wait_for()
    return page.evaluate("navigator.clipboard.readText()")


@pytest.mark.parametrize("store", ["bucket"], indirect=True)
def test_from_the_front_page_of_a_bare_bucket_to_an_install(page, store, tmp_path):
    page.goto(f"{store.url}/index.html")
    assert [row[:4] for row in rows(page, ".releases")] == [
        [f"{TAG} failed test", "stable", TORCH, "3"],
        [f"{OLD} withdrawn", "v0.5.x", TORCH, "3"],
    ]
    page.get_by_role("link", name=CHANNEL, exact=True).click()
    assert f"--index-url {store.url}/{CHANNEL}/simple/ apex" in copied(page)
    page.get_by_role("link", name=TAG).click()

    apex, router, saver = rows(page, "#packages")
    assert apex[:4] == ["apex", "1.1+lab.2", f"3.{PYTHON[3:]}", "gfx942 gfx950"]
    assert apex[4].endswith(" kB")
    assert apex[5:] == ["11111111", "load passed GPU failed", "details"]
    assert (router[2], router[-2], saver[2]) == ("any", "uploaded", "3.10+")
    changes = {row[0]: row[2] for row in rows(page, "#changes")}
    assert changes == {"<b>gateway #1.tar.gz": "added", "apex": "changed", "gone": "removed", "router": "added"}

    pip, install, *arguments = shlex.split(copied(page).replace("\\\n", ""))
    venv = Venv(tmp_path / "venv", "uv")
    venv.install(*arguments)
    assert (pip, install, venv.versions()) == ("pip", "install", {"apex": "1.1+lab.2", "router": "0.3", "saver": "1.0"})

    links = set()
    for name in NAMES:
        page.goto(f"{store.url}/{name}/")
        links |= set(page.evaluate("[...document.links].map(link => link.href)"))
    assert [link for link in links if not requests.get(link).ok] == []


def test_text_stays_text_and_nothing_overflows(page, store):
    file_pages = [info.key for info in store.walk(f"{CHANNEL}/files/")]
    assert len(file_pages) == 6
    for path in ("index.html", *file_pages, *(f"{name}/index.html" for name in NAMES)):
        page.goto(f"{store.url}/{path}")
        assert page.title().endswith("shelf")
        assert (page.locator("img").count(), page.locator("script:not([src])").count()) == (0, 1)
        for width in (340, 900, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert page.locator("table").evaluate_all("tables => tables.every(t => t.scrollWidth <= t.offsetWidth)")
    assert page.locator(".note").inner_text() == MARKUP
    assert rows(page, "#history")[0][3].startswith(f"{MARKUP} Despite: ")
    assert shlex.split(page.locator("pre").last.inner_text()) == ["export", f"A={MARKUP}"]

    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_a_server_shows_them_to_a_token_with_its_own_address(shelf, browser, store):
    login = {"username": "__token__", "password": shelf("token", "create", "browser").out.strip()}
    with serving() as server, browser.new_context(http_credentials=login, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(server.url)
        page.get_by_role("link", name="stable").click()
        assert page.locator("pre").first.inner_text().endswith(f"{server.url}/{CHANNEL}-stable/requirements.txt")
        assert page.get_by_role("button").count() == 0


def test_a_release_shows_the_tests_and_yanks_that_came_after_it(shelf, page, store):
    channel = Channel(store, CHANNEL)
    channel.record_evidence(channel.read().current_of("apex")[0].sha256, Evidence("gpu", "passed", "image", "gfx950"))
    shelf("yank", "router", "--channel", CHANNEL, "--reason", MARKUP)
    page.goto(f"{store.url}/{CHANNEL}-stable/index.html")
    assert rows(page, "#packages")[1][0] == "router yanked"
    assert MARKUP in page.locator("#news").inner_text()
    page.get_by_role("link", name="details").first.click()
    assert ["GPU test", "passed", "image"] in [row[:3] for row in rows(page, "#tests")]


def test_one_click_tells_how_a_wheel_was_made(page, store):
    page.goto(f"{store.url}/{TAG}/index.html")
    assert page.locator("header > *").nth(1).inner_text().startswith("Gate not checked")
    page.get_by_role("link", name="details").first.click()
    wheel = Channel(store, CHANNEL).read().current_of("apex")[0]
    facts = page.locator("#made").inner_text()
    for fact in (wheel.sha256, wheel.commit, wheel.by, TORCH, "gfx942", "gfx950"):
        assert fact in facts
    page.go_back()
    page.locator("#others").get_by_role("link", name="details").click()
    assert hashlib.sha256(b"a tarball").hexdigest() in page.locator("#made").inner_text()


def test_a_later_release_never_changes_an_earlier_page(shelf, store):
    before = store.read(f"{TAG}/index.html").data
    shelf("release", "create", UNCHECKED, f"{OLD}-r2", "--from", OLD, "--no-deps", *SOUND)
    channel = Channel(store, CHANNEL)
    assert page_of(channel, channel.read(), TAG) == before
    assert f"{OLD}-r2" in store.read("index.html").data.decode()


def test_a_large_channel_shows_its_latest_projects(shelf):
    wheels = [make_wheel("dist", f"project{number}x") for number in range(MOST_PROJECTS + 2)]
    shelf("publish", *wheels, "--channel", CHANNEL)
    text = Path(f".shelf/store/{CHANNEL}/index.html").read_text()
    assert [f">project{number}x<" in text for number in (0, 1, 2, MOST_PROJECTS + 1)] == [False, False, True, True]
    assert "2 more packages" in text
