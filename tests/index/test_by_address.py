"""`--store https://…` on MinIO, nginx, Python's file server and `shelf serve`. `Scripted` plays a faulty server."""

import json
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from shelf.support.http import http_session
from shelf_index import blobs
from shelf_index.channel import Channel
from shelf_index.channel_list import CHANNEL_LIST, refresh_channel_list
from shelf_index.errors import StoreError
from shelf_index.stores import web
from tests.helpers.projects import write_settings
from tests.helpers.servers import Files, nginx_with, running, serving, static_server
from tests.helpers.stores import CHANNEL, UNCHECKED, Faults, Venv, built_wheel, overwrite, publish_build, race
from tests.helpers.wheels import make_wheel
from tests.rig.daemons import LOOPBACK, free_port

OLD, NEW, STABLE, OTHER = f"{CHANNEL}-v1.0.0", f"{CHANNEL}-v1.0.1", f"{CHANNEL}-stable", "lab-gfx942"
QUESTIONS = [
    ["list"],
    ["list", STABLE],
    ["find", "kernels"],
    ["release", "list"],
    ["release", "show", STABLE],
    ["release", "diff", OLD, NEW],
    ["release", "notes", NEW],
    ["release", "dockerfile", STABLE],
]


def fill(shelf, store):
    publish_build(store, "elsewhere", channel=OTHER, arch="gfx942")
    for version, tag in (("1+lab", OLD), ("2+lab", NEW)):
        wheel = publish_build(store, "kernels", version, files={"kernels.py": f"VERSION = {version!r}"})
        shelf("release", "create", UNCHECKED, tag)
    shelf("release", "point", STABLE, NEW)
    return wheel


def assert_same_answers(shelf, monkeypatch, url, *, needs_login=False):
    monkeypatch.setenv("SHELF_PUBLIC_URL", url)
    shelf("fsck", "--fix")
    for question in QUESTIONS:
        answer = shelf(*question, "--store", url).out
        implied = ["--secret"] if needs_login and "dockerfile" in question else []
        assert answer.replace(f" --store {url}", "") == shelf(*question, *implied).out, question
    assert f"{NEW} --store {url}" in shelf("release", "show", STABLE, "--store", url).out
    assert f"Did you mean {NEW}" in shelf("release", "show", f"{NEW}1", "--store", url, code=2).err
    image = Venv(Path("image"), "uv")
    image.seed(next(Path("dist").glob("kernels-2*")))
    assert shelf("identify", "--python", image.python, "--store", url, "--json").json["release"] == NEW


def listed(store):
    return json.loads(store.read(CHANNEL_LIST).data)["channels"]


class Scripted(BaseHTTPRequestHandler):
    def __init__(self, answer, *args):
        self.answer = answer
        super().__init__(*args)

    def do_GET(self):
        status, headers, body = self.answer(self)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    log_message = Files.log_message


@pytest.fixture
def scripted():
    with ExitStack() as servers:
        yield lambda answer: servers.enter_context(running(partial(Scripted, answer)))


@pytest.fixture
def static(folder):
    with static_server(folder.root) as url:
        yield url


@pytest.fixture
def netrc(monkeypatch, tmp_path):
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    return tmp_path / "netrc"


def opened(url):
    return web.WebStore(url, http_session(retries=0))


def test_a_static_server_gives_the_same_answers(shelf, folder, static, monkeypatch):
    fill(shelf, folder)
    assert_same_answers(shelf, monkeypatch, static)
    for typed in (f"{static}/", f" {static}/index.html", static.replace("http", "HTTP")):
        assert shelf("list", "--store", typed).out == shelf("list").out
    write_settings()
    assert shelf("check", STABLE, "--toolchain", "here", "--store", static, "--json").json["fits"]
    monkeypatch.delenv("SHELF_PUBLIC_URL")
    shelf("sync", static, "mirror")
    shelf("fsck", "--store", "mirror")


def test_a_bucket_that_denies_missing_keys(shelf, bucket, minio, monkeypatch):
    """AWS does so to a reader who may not list. MinIO does not, so its policy names just the keys that exist."""
    fill(shelf, bucket)
    keys = [f"arn:aws:s3:::{bucket.bucket}/{bucket.prefix}{info.key}" for info in bucket.walk()]
    allowed = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": keys}
    policy = {"Version": "2012-10-17", "Statement": [allowed]}
    minio.client.put_bucket_policy(Bucket=bucket.bucket, Policy=json.dumps(policy))
    assert http_session().get(f"{bucket.url}/absent").status_code == 403
    assert_same_answers(shelf, monkeypatch, bucket.url)
    minio.client.delete_bucket_policy(Bucket=bucket.bucket)
    for question in (["list"], ["release", "show", NEW]):
        assert "answers 403" in shelf(*question, "--store", bucket.url, code=4).err


def test_shelf_serve_behind_a_prefix(shelf, store, nginx, netrc, monkeypatch, tmp_path):
    fill(shelf, store)
    netrc.write_text(f"machine {LOOPBACK} login __token__ password {shelf('token', 'create', 'all').out}")
    port = free_port()
    with (
        nginx_with(f"location /shelf/ {{ proxy_pass http://127.0.0.1:{port}/; }}", tmp_path) as proxy,
        serving("--port", str(port), env={"SHELF_PUBLIC_URL": f"{proxy}/shelf"}),
    ):
        assert_same_answers(shelf, monkeypatch, f"{proxy}/shelf", needs_login=True)


def test_shelf_serve_keeps_to_a_tokens_limits(shelf, folder, netrc):
    wheel = fill(shelf, folder)
    blob = wheel.path(CHANNEL)
    signatures = [f"{blob}.dsse.json", f"{NEW}/release.dsse.json"]
    hidden = ["_private/a.dsse.json", f"{CHANNEL}/a.dsse.json", f"{NEW}/notes.json", f"{blob}.json"]
    hidden += [f"{CHANNEL}/blobs/{'0' * 64}/orphan.whl{end}" for end in (".dsse.json", blobs.KERNELS)]
    for key in (*signatures, blob + blobs.KERNELS, *hidden):
        folder.write(key, b"{}")
    served = [*signatures, blob + blobs.KERNELS, f"{CHANNEL}/state.json", f"{CHANNEL}/releases/{NEW}.json"]
    ours, theirs = (shelf("token", "create", name, "--channel", name).out.strip() for name in (CHANNEL, OTHER))
    with serving() as server:
        for key in served:
            assert server.get(f"/{key}", ours).content == folder.read(key).data
            assert (server.status(f"/{key}"), server.status(f"/{key}", theirs)) == (401, 403), key
        for key in hidden:
            assert server.status(f"/{key}", ours) in (403, 404), key
        assert server.status(f"/{CHANNEL_LIST}") == 401

        def said(*question, code):
            result = shelf(*question, "--store", server.url, code=code)
            return result.out + result.err

        assert "netrc" in said("list", code=4)
        netrc.write_text(f"machine {LOOPBACK} login __token__ {theirs}")
        assert "cannot be read" in said("list", code=2)
        netrc.write_text(f"machine {LOOPBACK} login __token__ password {theirs}")
        assert OTHER in said("list", code=0)
        assert CHANNEL not in said("list", code=0)
        assert f"limited to {OTHER}" in said("release", "show", NEW, code=4)
        netrc.write_text(f"machine {LOOPBACK} login __token__ password {ours}")
        assert NEW in said("release", "show", STABLE, code=0)


def test_a_token_stays_with_the_stores_own_address(scripted, netrc):
    netrc.write_text("default login __token__ password secret\n")
    logins = {}

    def elsewhere(request):
        logins[request.path] = request.headers["Authorization"]
        return 200, {}, b"far"

    other = scripted(elsewhere)
    moves = {"/shelf/port": f"{other}/shelf/port", "/shelf/path": "/shelf-2/path", "/shelf/own": "/shelf/here"}

    def store(request):
        if request.path.startswith("/shelf/") and not request.headers["Authorization"]:
            return 401, {}, b""
        return (302, {"Location": moves[request.path]}, b"") if request.path in moves else elsewhere(request)

    reader = opened(f"{scripted(store)}/shelf")
    assert {reader.read(key).data for key in ("port", "path", "own")} == {b"far"}
    assert {path for path, login in logins.items() if login} == {"/shelf/here"}
    assert len(logins) == 3


def test_tls_is_checked_and_cannot_be_left(shelf, folder, static, nginx, monkeypatch, tmp_path):
    wheel = fill(shelf, folder)
    subject = ["-subj", "/CN=test", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
    files = ["-keyout", "tls.key", "-out", "tls.crt"]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files], check=True)
    address = f"{LOOPBACK}:{free_port()}"
    site = f"""listen {address} ssl; ssl_certificate tls.crt; ssl_certificate_key tls.key; root "{folder.root}";
        location ~ ^/moved(/.*) {{ return 302 {static}$1; }}"""
    with nginx_with(site, tmp_path):
        with pytest.raises(StoreError, match="certificate verify failed"):
            opened(f"https://{address}").read(CHANNEL_LIST)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "tls.crt"))
        assert_same_answers(shelf, monkeypatch, f"https://{address}")
        assert "without TLS" in shelf("list", "--store", f"https://{address}/moved", code=4).err
        assert blobs.download(opened(f"https://{address}/moved"), CHANNEL, wheel, tmp_path).is_file()


def test_a_faulty_server_is_refused(scripted, folder, monkeypatch, tmp_path):
    monkeypatch.setattr(web, "MAX_READ", 1 << 20)
    faults = {
        "limit of 1 MiB": [(200, {}, bytes(1 << 20) + b"!"), (200, {"Content-Length": 1 << 40}, b"")],
        "limit of 10 times": [(302, {"Location": "/again"}, b"")],
        "cannot be read": [(200, {"Content-Length": 9}, b"cut"), (302, {"Location": "file:///absent"}, b"")],
        "answers 403": [(403, {}, b"<html>Forbidden</html>")],
        "answers 500": [(500, {}, b"")],
    }
    for message, replies in faults.items():
        for reply in replies:
            with pytest.raises(StoreError, match=message):
                opened(scripted(lambda _, reply=reply: reply)).read("key")
    with pytest.raises(StoreError, match="another part"):
        list(opened(scripted(lambda _: (206, {"Content-Range": "bytes 5-6/9"}, b"56"))).stream("key", 1, 3))
    wheel = publish_build(folder)
    longer = folder.read(wheel.path(CHANNEL)).data + b"more"
    with pytest.raises(StoreError, match="damaged"):
        blobs.download(opened(scripted(lambda _: (200, {}, longer))), CHANNEL, wheel, tmp_path)


def test_commands_that_write_say_so_before_any_work(shelf, scripted, monkeypatch):
    asked = []
    url = scripted(asked.append)
    monkeypatch.setenv("SHELF_STORE", url)
    for command in (
        *(["build", "absent"], ["ship", "v1"], ["test", NEW], ["publish", "absent.whl", "-c", CHANNEL], ["init"]),
        *(["release", "create", NEW], ["release", "point", STABLE, NEW], ["release", "withdraw", NEW]),
        *(["yank", "apex", "-c", CHANNEL], ["fsck"], ["gc"], ["remove", CHANNEL], ["serve"], ["token", "list"]),
        ["sync", "here", url],
    ):
        assert "an address can only be read" in shelf(*command, code=2).err, command
    assert asked == []
    with_token = url.replace("//", "//__token__:hunter2@")
    assert "netrc" in shelf("list", "--store", with_token, code=2).err
    for wrong in ("https://", f"{url}?sig=1", f"http://{LOOPBACK}:port"):
        shelf("list", "--store", wrong, code=2)


def test_an_older_store_gets_its_list_from_fsck(shelf, folder, static):
    fill(shelf, folder)
    folder.delete(CHANNEL_LIST)
    assert "fsck --fix" in shelf("list", "--store", static, code=4).err
    assert "fsck --fix" in shelf("release", "show", f"{NEW}1", "--store", static, code=2).err
    shelf("release", "show", STABLE, "--store", static)
    assert CHANNEL_LIST in shelf("fsck").err
    shelf("fsck", "--fix")
    assert listed(folder) == [OTHER, CHANNEL]

    overwrite(folder, CHANNEL_LIST, b'{"channels": 3}')
    assert "damaged" in shelf("list", "--store", static, code=4).err
    assert CHANNEL_LIST in shelf("fsck", code=1).out
    shelf("fsck", "--fix")
    shelf("remove", OTHER, "--delete")
    assert listed(folder) == [CHANNEL]


def test_a_lost_state_is_named_or_bridged(shelf, folder, static):
    fill(shelf, folder)
    folder.delete(f"{CHANNEL}/state.json")
    for question in (["list"], ["release", "show", NEW]):
        assert "state.json is missing" in shelf(*question, "--store", static, code=4).err
    with serving() as server:
        assert NEW in shelf("release", "show", STABLE, "--store", server.url).out


@pytest.mark.parametrize("fixture", ["format1", "format2"])
def test_older_formats_are_read(shelf, folder, static, fixture):
    shutil.copytree(Path(__file__).with_name(fixture), folder.root)
    tag = Channel(folder, CHANNEL).read().tags[-1]
    with serving() as server:
        for url in (static, server.url):
            assert shelf("list", tag, "--store", url).out == shelf("list", tag).out


def test_racing_writers_all_get_on_the_list(store):
    names = [f"lab{number}-gfx950" for number in range(5)]
    assert race([["publish", make_wheel("."), "-c", name] for name in names]) == [0] * 5
    assert listed(store) == names


def test_a_channel_that_comes_back_during_its_removal_stays_listed(folder, monkeypatch):
    publish_build(folder)
    state, page = f"{CHANNEL}/state.json", f"{CHANNEL}/simple/index.html"
    saved = folder.read(state).data
    folder.delete(state)
    folder.delete(page)
    Faults(monkeypatch, folder).reset(before=lambda key: folder.path(state).write_bytes(saved))
    refresh_channel_list(folder)
    assert listed(folder) == [CHANNEL]


def test_printed_lines_go_on_at_the_same_address_with_its_token(shelf, folder, netrc):
    shelf("publish", built_wheel(), "-c", CHANNEL)
    shelf("release", "create", f"{CHANNEL}-v9.0", UNCHECKED)
    token = shelf("token", "create", "reader").out.strip()
    with serving() as server:
        netrc.write_text(f"machine {LOOPBACK} login __token__ password {token}")
        line = shelf("release", "show", f"{CHANNEL}-v9.0", "--store", server.url).out.splitlines()[-1]
        assert "type=secret" in shelf(*line.split()[1:]).out
        assert "https://" in shelf("list", "--store", server.url.removeprefix("http://"), code=2).err
