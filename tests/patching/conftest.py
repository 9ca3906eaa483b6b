import os

import pytest


@pytest.fixture(autouse=True)
def _project(project, monkeypatch):
    """With no git identity, and none of this machine's git settings."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_EDITOR", "true")
