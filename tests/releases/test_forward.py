"""`shelf publish --repository-url`, to a real pypiserver and to another shelf."""

import hashlib
import sys

import pytest
import requests

from tests.helpers.stores import CHANNEL, UNCHECKED, Venv, publish_build
from tests.helpers.wheels import make_wheel
from tests.rig.daemons import daemon, free_port
from tests.rig.downloads import pypi_tree

TAG = f"{CHANNEL}-v1.0"


@pytest.fixture
def store(folder):
    return folder


@pytest.fixture
def credentials(monkeypatch):
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.null.Keyring")
    monkeypatch.setenv("TWINE_USERNAME", "__token__")
    monkeypatch.setenv("TWINE_PASSWORD", "any-password")


@pytest.fixture
def pypiserver(tmp_path):
    port, log = free_port(), tmp_path / "pypiserver.log"
    (packages := tmp_path / "packages").mkdir()
    flags = ["-v", "-i", "127.0.0.1", "-p", str(port), "-a", ".", "-P", ".", "--disable-fallback", "--hash-algo=sha256"]
    command = [sys.executable, "-m", "pypiserver", "run", *flags, packages]
    env = {"PYTHONPATH": str(pypi_tree("pypiserver"))}
    with daemon(*command, env=env, log=log, ready=lambda: answers(f"http://127.0.0.1:{port}/")):
        yield f"http://127.0.0.1:{port}/"


def answers(url):
    try:
        return requests.get(url).ok
    except requests.ConnectionError:
        return False


def test_a_release_reaches_pypiserver_once(shelf, store, credentials, pypiserver, tmp_path):
    apex, other = publish_build(store, "apex", "1.0+lab.1"), publish_build(store, "flash_attn", "2.8.3", build="7")
    (tmp_path / "gateway.tar.gz").write_bytes(b"asset")
    shelf("release", "create", UNCHECKED, TAG, "--asset", "gateway.tar.gz")
    shelf("publish", f"dist/{other.filename}", "--repository-url", pypiserver)

    result = shelf("publish", TAG, "--repository-url", pypiserver, "--json")
    assert {file["filename"]: file["new"] for file in result.json["files"]} == {
        apex.filename: True,
        other.filename: False,
    }
    assert "Leaving out gateway.tar.gz" in result.err
    assert hashlib.sha256((tmp_path / "packages" / apex.filename).read_bytes()).hexdigest() == apex.sha256
    venv = Venv(tmp_path / "venv", "uv")
    venv.install("--index-url", f"{pypiserver}simple/", "apex", "flash-attn")
    assert venv.versions() == {"apex": "1.0+lab.1", "flash_attn": "2.8.3"}

    rival, new = (
        make_wheel("rival", "apex", "1.0+lab.1", "-".join(apex.filename[:-4].split("-")[2:])),
        make_wheel("new"),
    )
    assert "other bytes" in shelf("publish", new, rival, "--repository-url", pypiserver, code=3).err
    assert len(list((tmp_path / "packages").iterdir())) == 2


def test_each_failure_has_its_exit_code(shelf, store, serve, new_token, credentials, monkeypatch):
    wheel, token = make_wheel("dist"), new_token("ci", "--upload")
    url = f"{serve().url}/{CHANNEL}/upload/"
    assert "TWINE_PASSWORD" in shelf("publish", wheel, "--repository-url", url, code=4).err
    monkeypatch.setenv("TWINE_PASSWORD", token)
    assert "takes no uploads" in shelf("publish", wheel, "--repository-url", url + "more/", code=2).err
    assert "sent" in shelf("publish", wheel, "--repository-url", url).out
    assert "already there" in shelf("publish", wheel, "--repository-url", url).out
    assert "not a release" in shelf("publish", CHANNEL, "--repository-url", url, code=2).err
    assert "not an upload address" in shelf("publish", wheel, "--repository-url", "devpi", code=2).err

    dead = f"http://user:{token}@127.0.0.1:{free_port()}/"
    error = shelf("publish", wheel, "--repository-url", dead, code=4).err
    assert "cannot be reached" in error
    assert token not in error
    monkeypatch.delenv("TWINE_PASSWORD")
    assert "no credentials" in shelf("publish", wheel, "--repository-url", url, code=2).err
    monkeypatch.setattr("shelf.support.extras.find_spec", lambda name: None)
    assert "extra [twine]" in shelf("publish", wheel, "--repository-url", url, code=2).err
