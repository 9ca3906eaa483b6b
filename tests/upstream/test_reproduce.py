"""A real sdist, built again from a signed release alone."""

from pathlib import Path

import pytest

from tests.helpers.projects import write_settings
from tests.helpers.signing import set_signing

pytestmark = pytest.mark.upstream


def test_torch_memory_saver_is_reproduced_from_an_empty_cache_with_no_project(shelf, rocm_image, monkeypatch, tmp_path):
    declared = {"image": rocm_image, "engine": "podman", "archs": ["gfx950"], "recipes": ["torch_memory_saver"]}
    write_settings(declared)
    set_signing()
    shelf("ship", "v1.0", "--allow-untested", "no GPU")

    Path("shelf.toml").write_text('[signing]\ntrusted = "ci.pub"\n')
    monkeypatch.setenv("SHELF_CACHE_DIR", str(tmp_path / "empty"))
    done = shelf("reproduce", "here-gfx950-v1.0")
    assert "1 of 1 files" in done.out
    assert "compile" in done.err and "not the recorded one" not in done.err
