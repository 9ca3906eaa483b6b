"""Who gets in."""

from pathlib import Path

import pytest
import requests

from shelf_index import tokens
from tests.helpers.servers import eventually
from tests.helpers.stores import CHANNEL, UNCHECKED, Faults, overwrite, publish_build, race
from tests.helpers.wheels import make_wheel

TAG = f"{CHANNEL}-v1.0"
INDEX = f"/{CHANNEL}/simple/"


def test_create_list_and_revoke(shelf, store, new_token):
    assert "no tokens yet" in shelf("token", "list").err
    secret = new_token("ci", "--upload", "--channel", "lab-MI355X,lab-gfx942", "--expires", "90d")
    other = new_token("images")
    assert len(secret.split()) == 1
    assert all(secret.encode() not in store.read(info.key).data for info in store.walk())
    assert [info.key for info in store.walk()] == ["_private/tokens.json"]

    ci, images = shelf("token", "list", "--json").json["tokens"]
    assert (ci["upload"], ci["channels"], ci["expired"]) == (True, ["lab-gfx942", "lab-gfx950"], False)
    assert ci["expires_at"] > ci["created_at"]
    assert (images["upload"], images["channels"], images["expires_at"]) == (False, [], None)
    assert "lab-gfx942,lab-gfx950" in shelf("token", "list").out

    assert "exists" in shelf("token", "create", "ci", code=3).err
    assert "Did you mean images?" in shelf("token", "revoke", "image", code=2).err
    assert shelf("token", "revoke", other).out == "Revoked images\n"
    assert other not in shelf("token", "revoke", other, code=2).err
    shelf("token", "revoke", "ci")
    assert "stay closed" in shelf("token", "list").err


@pytest.mark.parametrize(
    "arguments",
    [["a b"], [""], ["ci", "--expires", "soon"], ["ci", "--expires", "99999999d"], ["ci", "--channel", ""]],
)
def test_a_wrong_request_makes_no_token(shelf, store, arguments):
    assert shelf("token", "create", *arguments, code=2).out == ""
    assert tokens.read_tokens(store) is None


def test_a_newer_format_is_not_rewritten(shelf, store):
    store.write(tokens.KEY, newer := b'{"format": 2, "more": []}')
    assert "Upgrade shelf" in shelf("token", "create", "ci", code=4).err
    assert store.read(tokens.KEY).data == newer


def test_a_lost_reply_still_gives_the_token(store, new_token, monkeypatch):
    Faults(monkeypatch, store).reset(lose_replies=True)
    secret = new_token("ci")
    assert [token.sha256 for token in tokens.read_tokens(store)] == [tokens.digest(secret.encode())]


@pytest.mark.parametrize("store", ["bucket"], indirect=True)
def test_racing_commands_lose_nothing_and_the_read_policy_hides_the_hashes(store, minio, new_token):
    new_token("old")
    assert race([["token", "revoke", "old"], *(["token", "create", f"job{n}"] for n in range(4))]) == [0] * 5
    assert sorted(token.name for token in tokens.read_tokens(store)) == ["job0", "job1", "job2", "job3"]

    publish_build(store)
    example = (Path(__file__).parents[3] / "index/deploy/read-policy-addresses.json").read_text()
    policy = example.replace(":::wheels", f":::{store.bucket}").replace("203.0.113.0/24", "127.0.0.0/8")
    minio.client.put_bucket_policy(Bucket=store.bucket, Policy=policy)
    assert requests.get(store.url + INDEX).status_code == 200
    assert requests.get(f"{store.url}/{tokens.KEY}").status_code == 403


def test_the_first_token_closes_the_server_for_good(shelf, store, serve, new_token):
    entry = publish_build(store)
    shelf("release", "create", UNCHECKED, TAG)
    paths = ["/", f"/{TAG}/", INDEX, f"{INDEX}apex/", f"/{TAG}/requirements.txt", f"/{TAG}/manifest.json"]
    paths += [f"/{entry.path(CHANNEL)}{end}" for end in ("", ".metadata")]
    server = serve()
    assert {server.status(path) for path in paths} == {200}

    token = new_token("images")
    eventually(lambda: server.status(INDEX) == 401)
    assert {server.status(path) for path in paths} == {401}
    assert {server.status(path, token) for path in paths} == {200}
    assert server.get(INDEX).headers["WWW-Authenticate"].startswith("Basic")
    assert server.status(INDEX, token[:-1]) == 401
    assert requests.get(server.url + INDEX, auth=("alias", token)).status_code == 401
    for header in (f"Bearer {token}", "Basic", "Basic !!!", "Basic é"):
        assert server.get(f"{INDEX}?token={token}", authorization=header).status_code == 401
    assert server.status("/health") == 200

    shelf("token", "revoke", "images")
    eventually(lambda: server.status(INDEX, token) == 401)
    assert (server.status(INDEX), server.status(INDEX, token), serve().status(INDEX)) == (401, 401, 401)
    store.delete(tokens.KEY)
    assert (server.status(INDEX, token), server.status(INDEX)) == (401, 401)  # the first reads the store anew
    assert token[:-1] not in server.log.read_text()


def test_tokens_that_cannot_be_read_close_the_server(store, serve, new_token):
    publish_build(store)
    never_closed = serve()
    store.write(tokens.KEY, b"not JSON")
    eventually(lambda: never_closed.status(INDEX) == 401)
    started_so = serve()
    assert "tokens.json is damaged" in started_so.log.read_text()
    for server in (never_closed, started_so):
        assert (server.status(INDEX), server.status(INDEX, "any"), server.status("/health")) == (401, 503, 503)

    overwrite(store, tokens.KEY, b'{"format": 1, "generation": 1, "tokens": []}')
    token = new_token("images")
    eventually(lambda: started_so.status(INDEX, token) == 200)


def test_a_token_can_be_limited_to_channels_and_in_time(shelf, store, serve, new_token):
    ours, theirs = publish_build(store), publish_build(store, channel=f"{CHANNEL}-big-gfx942")
    publish_build(store, channel="other-gfx942")
    shelf("release", "create", UNCHECKED, TAG)
    token, server = new_token("team", "--channel", CHANNEL, "--upload"), serve()

    for path in (INDEX, f"/{TAG}/simple/apex/", f"/{CHANNEL}-v1.0.x/", f"/{ours.path(CHANNEL)}"):
        assert server.status(path, token) == 200
    for name in ("other-gfx942", f"{CHANNEL}-big-gfx942"):
        assert {server.status(path, token) for path in (f"/{name}/simple/", f"/{theirs.path(name)}")} == {403}
        assert server.upload(make_wheel("dist"), token, name).status_code == 403
        assert name not in server.get("/", token).text
    assert (server.status("/unknown-gfx942/", token), server.status(f"/{CHANNEL}-v9/", token)) == (403, 404)

    assert server.status(INDEX, new_token("today", "--expires", "12h")) == 200
    brief = new_token("brief", "--expires", "1s")
    eventually(lambda: "expired" in server.get(INDEX, brief).text)
    assert server.status(INDEX, brief) == 401
    assert "(expired)" in shelf("token", "list").out


def test_public_opens_reading_but_not_uploads(store, serve, new_token):
    publish_build(store)
    reader, uploader, wheel = new_token("reader"), new_token("ci", "--upload"), make_wheel("dist")
    server = serve("--public")
    assert server.status(INDEX) == 200
    assert [server.upload(wheel, token).status_code for token in (None, reader, uploader)] == [401, 403, 200]


def test_another_address_than_loopback_needs_tokens(shelf, store):
    assert "--public" in shelf("serve", "--host", "0.0.0.0", code=2).err


PASTED = ["{}\r", "{}\r\n", " {} ", "\ufeff{}\r", '"{}"', "__token__:{}", "https://__token__:{}@wheels.example.com/"]


def test_a_token_is_revoked_however_it_was_pasted(shelf, store, new_token):
    for form in [*PASTED, "\udcff\udcfe{}\r"]:  # the last is what bash leaves of a UTF-16 file
        assert shelf("token", "revoke", form.format(new_token("ci"))).out == "Revoked ci\n"
    assert shelf("token", "revoke", new_token("ci").upper()).out == "Revoked ci\n"
    new_token("ci\r")
    assert shelf("token", "revoke", "\ufeffci\r").out == "Revoked ci\n"

    first, second = new_token("first"), new_token("second")
    assert "several tokens" in shelf("token", "revoke", f"{first}\n{second}", code=2).err
    for part in (first[:30], first.removeprefix("shelf_")):
        refusal = shelf("token", "revoke", part, code=2).err
        assert "cut short" in refusal and part not in refusal
    assert len(tokens.read_tokens(store)) == 2


def test_a_token_logs_in_however_it_was_pasted(store, serve, new_token):
    token, server = new_token("images"), serve()
    assert {server.status("/", form.format(token).encode()) for form in PASTED} == {200}
    assert server.status("/", token + "0") == 401
