"""Files under a toolchain's `constraints`, and globs under its `include`."""

from pathlib import Path

import pytest

from shelf.config.settings import load_settings
from shelf.toolchains.includes import named_file, project_of
from shelf_index.errors import UsageError
from tests.helpers.wheels import make_wheel


def toolchain(line):
    Path("shelf.toml").write_text(f"[toolchain.lab]\n{line}\n")
    return load_settings().toolchain("lab")


@pytest.mark.parametrize("entry", ["constraints.txt", "./constraints.txt", "-c constraints.txt"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_constraints_is_read(entry, encoding):
    text = "# pins\r\nnumpy<2  # for the image\r\n\r\nsix==1.16.0 \\\r\n  --hash=sha256:00\r\n-c more/pins\r\n"
    Path("constraints.txt").write_bytes(text.encode(encoding))
    Path("more").mkdir()
    Path("more/pins").write_text("einops==0.8.1\n-r ../constraints.txt")
    found = toolchain(f'constraints = ["{entry}", "zope.interface<7"]').constraints
    assert found == ["numpy<2", "six==1.16.0", "einops==0.8.1", "zope.interface<7"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "no such file"), ("numpy<<2", "is not a constraint"), ("--index-url=x", "--index-url is no limit")],
)
def test_a_bad_file_of_constraints_stops_only_what_uses_the_toolchain(text, cause):
    if text:
        Path("constraints.txt").write_text(text)
    with pytest.raises(UsageError, match=cause):
        toolchain('constraints = ["constraints.txt"]')
    assert load_settings().toolchain("host")


def test_a_glob_gives_its_wheels(tmp_path, monkeypatch):
    wheels = [make_wheel(tmp_path / "legacy", name) for name in ("one", "two")]
    (tmp_path / "the [project]").mkdir()
    monkeypatch.chdir("the [project]")
    found = toolchain('include = [{ wheel = "../legacy/*.whl", jit = true }]').include
    assert [(project_of(include), include.jit) for include in found] == [("one", True), ("two", True)]
    assert [named_file(load_settings(), include).resolve() for include in found] == wheels

    make_wheel(tmp_path / "legacy", "one", "2.0")
    with pytest.raises(UsageError, match="matches both"):
        toolchain('include = ["../legacy/*.whl"]')
    with pytest.raises(UsageError, match="matches no file"):
        toolchain('include = ["legacy/*.whl"]')


def test_a_wheel_that_was_renamed_is_named_as_such():
    with pytest.raises(UsageError, match="not named like a wheel"):
        project_of(toolchain('include = ["ops.whl"]').include[0])
