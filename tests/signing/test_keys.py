import stat
import tomllib
from pathlib import Path

import pytest

from tests.helpers.projects import commit_all, git
from tests.helpers.signing import new_key, set_signing
from tests.helpers.stores import CHANNEL, UNCHECKED, built_wheel
from tests.signing.kms import stand_in_kms

TAG = f"{CHANNEL}-v1.0"
ARN = "arn:aws:kms:eu-north-1:111122223333:key/1234"


def release(shelf):
    shelf("publish", built_wheel(), "-c", CHANNEL)
    shelf("release", "create", TAG, UNCHECKED)
    return shelf("release", "verify", TAG, "--json").json["signed_by"]


def test_a_new_key_is_private_stays_out_of_git_and_works_as_printed(shelf, folder):
    Path("keys").mkdir()
    Path("keys/.gitignore").write_text("*.tmp")
    created = shelf("key", "create", "keys/ci")
    assert stat.S_IMODE(Path("keys/ci.key").stat().st_mode) == 0o600
    commit_all(".")
    assert git(".", "ls-files", "keys").split() == ["keys/.gitignore", "keys/ci.pub"]

    assert tomllib.loads(created.out) == {"signing": {"key": "keys/ci.key", "trusted": ["keys/ci.pub"]}}
    Path("shelf.toml").write_text(created.out)
    assert release(shelf)[0] in created.err


def test_a_second_key_adds_no_second_table(shelf):
    set_signing()
    created = shelf("key", "create", "new")
    assert not created.out and 'add "new.pub" to `trusted`' in created.err


def test_a_key_is_never_overwritten(shelf):
    shelf("key", "create", "ci")
    before = Path("ci.key").read_bytes()
    assert "never overwritten" in shelf("key", "create", "ci.key", code=3).err
    assert Path("ci.key").read_bytes() == before


@pytest.mark.parametrize("form", ["path", "text", "crlf", "one line"])
def test_the_variable_holds_a_path_or_the_key_itself(shelf, folder, monkeypatch, form):
    keyid = new_key("ci")
    set_signing(key=None)
    text = Path("ci.key").read_text()
    forms = {
        "path": " ci.key\n",
        "text": text,
        "crlf": text.replace("\n", "\r\n"),
        "one line": text.replace("\n", "\\n"),
    }
    monkeypatch.setenv("SHELF_SIGNING_KEY", forms[form])
    assert release(shelf) == [keyid]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_keys_that_windows_saved_are_the_same_keys(shelf, folder, encoding):
    keyid = new_key("ci")
    set_signing()
    for path in (Path("ci.key"), Path("ci.pub")):
        path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert release(shelf) == [keyid]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('key = "ci.key"', "trusted"),
        ('key = "ci.key"\ntrusted = []', "at least one public key"),
        ('key = "ci.key"\ntrusted = "other.pub"', "not among the trusted"),
        ('key = "ci.key"\ntrusted = "ci.key"', "is a private key"),
        ('key = "ci.pub"\ntrusted = "ci.pub"', "does not give a private key"),
        ('key = "ci.key"\ntrusted = "shelf.toml"', "not a public key"),
        ('key = "ci.key"\ntrusted = "gone.pub"', "cannot read the public key"),
        ('key = "-----BEGIN PRIVATE KEY-----abc"\ntrusted = "ci.pub"', "this file is shared"),
        ('key = "gone.key"\ntrusted = "ci.pub"', "without the signing key"),
    ],
)
def test_a_slip_in_the_table_stops_before_anything_is_written(shelf, folder, table, message):
    new_key("ci"), new_key("other")
    Path("shelf.toml").write_text(f"[signing]\n{table}\n")
    assert message in shelf("publish", built_wheel(), "-c", CHANNEL, code=2).err
    assert not list(folder.walk())


def test_a_key_with_nothing_trusted_says_that_it_signs_nothing(shelf, folder, monkeypatch):
    new_key("ci")
    monkeypatch.setenv("SHELF_SIGNING_KEY", "ci.key")
    assert "so nothing is signed" in shelf("publish", built_wheel(), "-c", CHANNEL).err


@pytest.mark.parametrize(
    ("typed", "region"), [("alias/ci", "eu-west-1"), (ARN, "eu-north-1"), ("awskms:///alias/ci", "eu-west-1")]
)
def test_a_kms_key_signs_and_is_not_needed_to_verify(shelf, folder, monkeypatch, typed, region):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    with stand_in_kms("alias/ci", ARN) as (address, logins):
        monkeypatch.setenv("AWS_ENDPOINT_URL_KMS", address)
        Path("shelf.toml").write_text(shelf("key", "create", "ci", "--kms", typed).out)
        release(shelf)
        assert all(f"/{region}/kms/" in login for login in logins)

        monkeypatch.setenv("SHELF_SIGNING_KEY", "awskms:alias/none")
        assert "There is no such key" in shelf("publish", built_wheel("other"), "-c", CHANNEL, code=4).err
    assert not Path("ci.key").exists()
    shelf("release", "verify", TAG)
