"""`-v` shows commands, requests and cache decisions, and never a secret."""

import os
from pathlib import Path

import pytest

from tests.helpers.projects import write_recipe
from tests.helpers.stores import CHANNEL, overwrite, publish_build


def test_the_log_shows_commands_requests_and_decisions_without_secrets(shelf, project, bucket, monkeypatch):
    write_recipe()
    command = ("build", "demo", "--arch", "gfx950", "--env", "API_TOKEN=hunter2-hunter2", "--publish")
    first = shelf("-v", *command).err
    assert all(words in first for words in ("run in the host toolchain", "s3 PutObject", "build (not yet in"))
    assert "debug:" not in shelf(*command).err
    monkeypatch.setenv("SHELF_VERBOSE", "1")
    second = shelf(*command).err
    assert "confirm (no key holds the value of API_TOKEN)" in second
    for secret in ("hunter2", os.environ["AWS_SECRET_ACCESS_KEY"]):
        assert secret not in first + second


@pytest.mark.usefixtures("build_host")
def test_a_failing_nvidia_smi_is_not_taken_for_no_gpu(shelf, monkeypatch):
    Path("nvidia-smi").write_text("#!/bin/sh\necho 'Driver/library version mismatch'; exit 18\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}:{os.environ['PATH']}")
    assert "version mismatch" in shelf("doctor").err


def test_a_damaged_channel_does_not_hide_the_others(shelf, folder):
    publish_build(folder)
    publish_build(folder, channel="other-gfx950")
    overwrite(folder, f"{CHANNEL}/state.json", b"{")
    result = shelf("list")
    assert "other-gfx950" in result.out and "damaged" in result.err
