"""What installers read from a server."""

import asyncio
import hashlib
import time
from types import SimpleNamespace
from urllib.parse import parse_qs, urljoin, urlsplit

import pytest
import requests

from shelf_index.channel import Channel
from shelf_index.server import fresh
from shelf_index.server.pages import HTML, SIMPLE_HTML, SIMPLE_JSON, negotiate
from shelf_index.stores import open_location
from tests.helpers.servers import JSON, eventually, serving
from tests.helpers.stores import CHANNEL, UNCHECKED, Venv, overwrite, page, publish_build
from tests.helpers.wheels import make_wheel

TAG = f"{CHANNEL}-v0.5.18"
PAGE = f"/{CHANNEL}/simple/flash-attn/"


def blob(entry):
    return f"/{entry.path(CHANNEL)}".replace("+", "%2B")


@pytest.mark.parametrize("store", ["folder", "bucket"], indirect=True)
def test_pip_and_uv_install_from_a_closed_store(shelf, store, serve, new_token, tmp_path):
    publish_build(store, "apex", "1.0+lab.gfx950.1")
    shelf("release", "create", UNCHECKED, TAG)
    publish_build(store, "apex", "2.0+lab.gfx950.2")
    token, server = new_token("images"), serve()
    (netrc := tmp_path / "netrc").write_text(f"machine 127.0.0.1 login __token__ password {token}\n")

    for installer in ("pip", "uv"):
        venv = Venv(tmp_path / installer, installer)
        venv.env |= {"PIP_NO_INPUT": "1"}
        venv.install("--index-url", f"{server.url}/{CHANNEL}/simple/", "apex", succeeds=False)
        venv.install("--index-url", f"{server.with_token(token)}/{CHANNEL}/simple/", "Apex")
        assert venv.versions() == {"apex": "2.0+lab.gfx950.2"}
        venv.env["NETRC"] = str(netrc)
        lock = f"{server.url}/{CHANNEL}-v0.5.x/requirements.txt"
        venv.install("--no-index", "--no-deps", "--require-hashes", "--force-reinstall", "-r", lock)
        assert venv.versions() == {"apex": "1.0+lab.gfx950.1"}
    assert token not in server.log.read_text()


@pytest.fixture
def wheel():
    return make_wheel("dist", "flash_attn", "2.8.3+lab.1", metadata="Requires-Python: >=3.10")


@pytest.fixture
def server(shelf, serve, wheel):
    """Serves a release of the wheel, and two later versions that are yanked."""
    shelf("publish", wheel, "--channel", CHANNEL)
    shelf("release", "create", UNCHECKED, TAG)
    for version, reason in (("2.9", "<b>slow</b>"), ("3.0", "")):
        shelf("publish", make_wheel("dist", "flash_attn", version), "--channel", CHANNEL)
        shelf("yank", f"flash-attn=={version}", "--channel", CHANNEL, "--reason", reason)
    return serve()


def test_pages_are_the_buckets(store, server):
    for name in (CHANNEL, TAG, f"{CHANNEL}-v0.5.x"):
        for end in ("", "index.html"):
            assert server.get(f"/{name}/simple/{end}").text == page(store, name)
            assert server.get(f"/{name}/simple/flash-attn/{end}").text == page(store, name, "flash-attn")
    assert server.get(f"/{TAG}/manifest.json").content == store.read(f"{TAG}/manifest.json").data
    assert f'url = "{server.url}/{CHANNEL}/blobs/' in server.get(f"/{TAG}/pylock.toml").text


def test_pages_come_as_json_too(server, wheel):
    assert server.get(f"/{CHANNEL}/simple/", accept=JSON).json()["projects"] == [{"name": "flash-attn"}]

    reply = server.get(PAGE, accept=JSON)
    content = reply.json()
    assert (reply.headers["Content-Type"], reply.headers["Vary"]) == (JSON, "Accept")
    assert (content["meta"], content["name"]) == ({"api-version": "1.1"}, "flash-attn")
    assert content["versions"] == ["2.8.3+lab.1", "2.9", "3.0"]
    assert [file["yanked"] for file in content["files"]] == [False, "<b>slow</b>", True]
    file = content["files"][0]
    assert (file["size"], file["requires-python"]) == (wheel.stat().st_size, ">=3.10")
    assert time.strptime(file["upload-time"], "%Y-%m-%dT%H:%M:%SZ")


def test_a_json_page_leads_to_the_wheel_and_its_metadata(server, wheel):
    file = server.files("flash-attn")[0]
    url = urljoin(server.url + PAGE, file["url"])
    assert "%2B" in url
    assert requests.get(url).content == wheel.read_bytes()
    assert hashlib.sha256(wheel.read_bytes()).hexdigest() == file["hashes"]["sha256"]
    assert hashlib.sha256(requests.get(f"{url}.metadata").content).hexdigest() == file["core-metadata"]["sha256"]


def test_each_form_of_a_page_has_its_own_etag(server):
    reply = server.get(PAGE, accept=JSON)
    etag = reply.headers["ETag"]
    assert server.get(PAGE, accept=JSON, if_none_match=f'"other", W/{etag}').status_code == 304
    assert server.get(PAGE, if_none_match=etag).status_code == 200
    head = server.get(PAGE, method="HEAD", accept=JSON)
    assert (head.content, head.headers["ETag"], int(head.headers["Content-Length"])) == (b"", etag, len(reply.content))
    assert server.get(PAGE, accept="application/xml").status_code == 406


def test_names_that_are_nearly_right_redirect_and_others_are_404(server):
    for typed in ("Flash_Attn/", "Flash.Attn", "flash-attn", "FLASH__attn/index.html"):
        moved = server.get(f"/{CHANNEL}/simple/{typed}")
        assert (moved.status_code, urljoin(moved.url, moved.headers["Location"])) == (301, server.url + PAGE)
    for path in (f"/{TAG}", f"/{TAG}/simple"):
        assert urljoin(server.url + path, server.get(path).headers["Location"]) == f"{server.url}{path}/"
    for path in (f"/{CHANNEL}/simple/torch/", "/other-gfx950/simple/", f"/{CHANNEL}-v9/", f"/{CHANNEL}/pylock.toml"):
        assert server.status(path) == 404


@pytest.mark.parametrize(
    ("accept", "form"),
    [
        ("", HTML),
        ("*/*", HTML),
        ("text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", HTML),
        (f"{SIMPLE_JSON}, {SIMPLE_HTML}; q=0.1, text/html; q=0.01", SIMPLE_JSON),
        (f"{SIMPLE_JSON};q=0.2, {SIMPLE_HTML}", SIMPLE_HTML),
        (f"{SIMPLE_JSON}, */*", SIMPLE_JSON),
        ("application/vnd.pypi.simple.latest+json", SIMPLE_JSON),
        ("text/html;q=0, application/*", SIMPLE_JSON),
        (f"{SIMPLE_JSON};q=much, text/html;q=0.1", HTML),
    ],
)
def test_the_form_follows_the_accept_header(accept, form):
    assert negotiate(accept) == form


@pytest.mark.parametrize("store", ["folder", "bucket"], indirect=True)
def test_streamed_files_have_ranges(store, serve):
    entry = publish_build(store, "apex", "1.0+lab.1")
    server, path, data = serve("--stream"), blob(entry), store.read(entry.path(CHANNEL)).data
    whole = server.get(path)
    assert (whole.status_code, whole.content, whole.headers["Accept-Ranges"]) == (200, data, "bytes")
    assert server.get(path, if_none_match=whole.headers["ETag"]).status_code == 304
    assert server.get(path, method="HEAD").headers["Content-Length"] == str(len(data))

    end = len(data) - 1
    for asked, first, last in (("0-0", 0, 0), ("10-", 10, end), ("-7", end - 6, end), ("5-99999", 5, end)):
        part = server.get(path, range=f"bytes={asked}", if_range=whole.headers["ETag"])
        assert (part.status_code, part.content) == (206, data[first : last + 1])
        assert part.headers["Content-Range"] == f"bytes {first}-{last}/{len(data)}"
    for asked in ("bytes=0-1,5-6", "bytes=9-2", "bytes=-", "lines=1-2"):
        assert server.get(path, range=asked).content == data
    assert server.get(path, range="bytes=1-2", if_range='"other"').content == data
    for asked in (f"{len(data)}-", "-0"):
        assert server.get(path, range=f"bytes={asked}").status_code == 416

    store.delete(entry.path(CHANNEL))
    assert server.status(path) == 503
    assert "shelf fsck" in server.log.read_text()


@pytest.mark.parametrize("store", ["bucket"], indirect=True)
def test_files_in_a_bucket_go_out_as_short_presigned_redirects(store, serve):
    entry = publish_build(store, "apex", "1.0+lab.1")
    server = serve()
    reply = server.get(blob(entry))
    target = reply.headers["Location"]
    assert (reply.status_code, reply.headers["Cache-Control"]) == (302, "no-store")
    assert parse_qs(urlsplit(target).query)["X-Amz-Expires"] == ["300"]
    assert hashlib.sha256(requests.get(target).content).hexdigest() == entry.sha256
    assert requests.get(target.partition("?")[0]).status_code == 403
    assert server.get(blob(entry), method="HEAD").headers["Content-Length"] == str(entry.size)


@pytest.mark.parametrize("store", ["bucket"], indirect=True)
def test_replicas_show_anyones_publish(shelf, store, serve):
    publish_build(store, "apex", "1.0")
    shelf("release", "create", UNCHECKED, TAG)
    replicas, alias = [serve(), serve()], f"{CHANNEL}-v0.5.x"
    assert [len(server.files("apex")) for server in replicas] == [1, 1]

    entry = publish_build(store, "apex", "2.0")
    assert replicas[0].status(blob(entry)) == 302  # at once, since another replica may already link to it
    shelf("release", "create", UNCHECKED, f"{CHANNEL}-v0.5.19")
    publish_build(store, "apex", "1.0", channel="new-gfx942")
    for server in replicas:
        eventually(lambda server=server: "new-gfx942" in server.get("/").text)
        eventually(lambda server=server: server.status(f"/{CHANNEL}-v0.5.19/") == 200)
        assert len(server.files("apex")) == 2
        assert [file["filename"] for file in server.files("apex", name=alias)] == [entry.filename]
    assert len({server.get(f"/{CHANNEL}/simple/apex/").headers["ETag"] for server in replicas}) == 1


def test_what_a_server_knows_is_never_two_seconds_old(monkeypatch):
    """Tokens and channels both go through `Fresh`. The clock is a stand-in."""
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(fresh, "time", SimpleNamespace(monotonic=lambda: clock.now))
    read_at = fresh.Fresh(lambda: clock.now)

    async def ask_after(*pauses):
        answers = []
        for pause in pauses:
            clock.now += pause
            answers.append(await read_at.get())
        return answers

    assert asyncio.run(ask_after(0, 0.5, 1.25)) == [100, 100, 101.75]


def test_only_what_the_state_lists_is_served(store, serve, new_token, tmp_path):
    entry, token = publish_build(store), new_token("reader")
    (tmp_path / "outside.txt").write_text("outside")
    store.write("_private/logs/build.log", b"log")
    store.write(f"{CHANNEL}/blobs/{'0' * 64}/orphan.whl", b"orphan")
    server, folder = serve(), blob(entry).rpartition("/")[0]
    assert server.get(f"{blob(entry)}.build.json", token).json()["recipe"] == "apex"
    for path in (
        *("/_private/tokens.json", "/_private/logs/build.log", "/_private/", "/.lock", f"/{CHANNEL}/other.json"),
        *(f"/{CHANNEL}/blobs/{'0' * 64}/orphan.whl", f"{folder}/", f"{folder}/..%2F..%2Fstate.json"),
        *("/..%2Foutside.txt", f"/{CHANNEL}/..%2F_private%2Ftokens.json", f"/{CHANNEL}/%00", f"/{'a-' * 500}a/"),
    ):
        assert (server.status(path), server.status(path, token)) == (401, 404), path


def test_a_damaged_channel_fails_alone(store, serve):
    publish_build(store)
    publish_build(store, channel="other-gfx942")
    overwrite(store, f"{CHANNEL}/state.json", b"{")
    server = serve()
    reply = server.get(f"/{CHANNEL}/simple/")
    assert reply.status_code == 503
    assert store.location not in reply.text
    assert "state.json is damaged" in server.log.read_text()
    assert len(server.files("apex", name="other-gfx942")) == 1
    assert "other-gfx942" in server.get("/").text


def test_the_public_url_goes_into_absolute_links_and_sigterm_ends_cleanly(shelf, tmp_path):
    store = open_location(str(tmp_path / ".shelf/store"))
    publish_build(store)
    shelf("release", "create", UNCHECKED, TAG)
    generation = Channel(store, CHANNEL).read().generation
    with serving(env={"SHELF_PUBLIC_URL": "https://wheels.example.com/gpu/"}) as server:
        assert server.url.startswith("http://127.0.0.1:")
        assert f"https://wheels.example.com/gpu/{CHANNEL}/blobs/" in server.get(f"/{TAG}/requirements.txt").text
        assert f"-r https://wheels.example.com/gpu/{TAG}/requirements.txt" in server.get(f"/{TAG}/").text
        assert "Choose another --port" in shelf("serve", "--port", urlsplit(server.url).port, code=2).err
    assert server.process.returncode == 0
    assert Channel(store, CHANNEL).read().generation == generation


def test_a_server_that_cannot_start_says_why(shelf, monkeypatch, minio):
    assert "is not a size" in shelf("serve", "--max-upload", "big", code=2).err
    assert "not an address" in shelf("serve", "--host", "", code=2).err
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    assert "does not exist" in shelf("serve", "--store", "s3://no-such-bucket", code=4).err
    monkeypatch.setattr("shelf.support.extras.find_spec", lambda name: None)
    assert "extra [serve]" in shelf("serve", code=2).err
