"""`shelf clean` deletes only what it knows to be free."""

import errno
import fcntl

import pytest


@pytest.mark.parametrize("fault", ["no locks", "marker cannot be opened"])
def test_a_tree_whose_lock_cannot_be_told_stays(shelf, monkeypatch, tmp_path, fault):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setenv("SHELF_CACHE_DIR", str(tmp_path / "cache"))
    marker = tmp_path / "cache/work/demo_here-gfx950_cp311--x/in-use"
    marker.parent.mkdir(parents=True)
    if fault == "no locks":
        marker.touch()
        monkeypatch.setattr(fcntl, "flock", no_locks)
    else:
        marker.symlink_to(marker.name)

    assert f"delete {marker}" in shelf("clean", "trees").err
    assert marker.parent.is_dir()

    marker.unlink()
    shelf("clean", "trees")
    assert not marker.parent.exists()
