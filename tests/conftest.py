import json
import os
import sys
from dataclasses import dataclass

import pytest
from hypothesis import settings

from shelf.cli.app import main

pytest_plugins = ["tests.rig.fixtures", "tests.helpers.fixtures"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    """Probes and build tools are slow to make and the same for every test."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path, shared_cache):
    for name in list(os.environ):
        if name.startswith(("SHELF_", "AWS_", "GITHUB_", "GH_")) and not name.startswith("SHELF_RIG"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file:http:ssh")  # so no shipped recipe's server is ever asked
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("SHELF_CACHE_DIR", str(shared_cache))
    monkeypatch.chdir(tmp_path)


@dataclass
class Result:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def shelf(capsys, monkeypatch):
    """Runs the command line in this process, in the test's own folder, and checks its exit code."""

    def run(*args, code=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["shelf", *map(str, args)])
        with pytest.raises(SystemExit) as ended:
            main()
        result = Result(*capsys.readouterr())
        assert (ended.value.code or 0) == code, f"exit {ended.value.code}\n{result.out}\n{result.err}"
        return result

    return run
