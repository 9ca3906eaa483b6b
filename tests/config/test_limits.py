"""TOML that is too deep or too large, under a cap on memory and time."""

import tomllib
from pathlib import Path

import pytest

from shelf.config.toml_file import MAX_DEPTH, read_toml
from tests.helpers.caps import capped_shelf

DEEP = "line 2 is over the limit of 32"
TOO_MUCH = {
    "dotted key": (".".join("a" * 40_000) + " = 1", DEEP),
    "quoted parts": ("[" + " . ".join(["'a'", '"="'] * 20_000) + "]", DEEP),
    "inline tables": ("a = " + "{a = " * 100_000, DEEP),
    "after a string": ('a = ["""x\\""""", {' + ".".join("a" * 40_000) + " = 1}]", DEEP),
    "strings without end": ('a = """' + '\\"""' * 200_000, "is not valid TOML"),
    "unknown keys": ("\n".join(f"k{number}=1" for number in range(90_000)), "unknown key"),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_settings_past_a_limit_are_refused(name):
    text, expected = TOO_MUCH[name]
    Path("shelf.toml").write_text(f"# settings\n{text}")

    message = capped_shelf("list", code=2)

    assert expected in message and len(message) < 50_000


def test_a_file_without_end_is_refused():
    Path("shelf.toml").symlink_to("/dev/zero")
    assert "over the limit of 1 MiB" in capped_shelf("list", code=2)


def test_strings_comments_and_numbers_do_not_count():
    noise = ".[{" * 100
    lines = [
        f"# {noise} '",
        f'a = "\\"{noise}"',
        f"b = '{noise}\\'",
        f'c = """\n""{noise}\\\n"""""',
        f"d = '''\n''{noise}'''''",
        f"e = [{'1.5, ' * 100}]",
        f"f = {'[' * MAX_DEPTH}{']' * MAX_DEPTH}",
        f"{'.'.join('g' * MAX_DEPTH)} = 1.5",
    ]
    Path("a.toml").write_text("\n".join(lines))

    assert read_toml(Path("a.toml")) == tomllib.loads("\n".join(lines), parse_float=str)
