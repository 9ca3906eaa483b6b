"""JSON that is too deep or too large, and the warning for a store that does not exist yet."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shelf_index import json_input, tokens
from shelf_index.errors import StoreError
from shelf_index.json_input import MAX_BYTES, MAX_DEPTH, OverLimit, parse_json
from tests.helpers.caps import capped_shelf
from tests.helpers.stores import CHANNEL, built_wheel, overwrite, publish_build

STATE = f"{CHANNEL}/state.json"


@given(st.text('[]{}"\\x'), st.booleans(), st.integers(1, 50))
def test_only_real_nesting_counts(text, in_tables, slice_size):
    value = text
    for _ in range(MAX_DEPTH):
        value = {text: value} if in_tables else [text, value]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_input, "_SLICE", slice_size)
        assert parse_json(json.dumps(value)) == value
        with pytest.raises(OverLimit):
            parse_json(json.dumps([value]))


@pytest.mark.parametrize(("key", "command"), [(STATE, ["list", CHANNEL]), (tokens.KEY, ["token", "list"])])
def test_a_stored_file_past_a_limit_is_refused(folder, key, command):
    publish_build(folder)
    overwrite(folder, key, b'{"x": ' + b"[" * 5_000_000 + b"]" * 5_000_000 + b"}")
    assert "limit of 100 levels" in capped_shelf(*command, code=4)

    os.truncate(folder.path(key), 10 * MAX_BYTES)  # a hole, which takes no room
    assert "limit of 256 MiB" in capped_shelf(*command, code=4)
    assert publish_build(folder, channel="other-gfx942").project == "apex"


def test_json_that_could_not_be_read_again_is_not_written(store, monkeypatch):
    store.write("old.json", b"[1, 2, 3]")
    monkeypatch.setattr(json_input, "MAX_BYTES", 8)

    with pytest.raises(StoreError, match="over the limit"):
        store.read("old.json")
    with pytest.raises(StoreError, match="over the limit"):
        store.write("new.json", b"[1, 2, 3]")
    assert store.stat("new.json") is None


@pytest.mark.parametrize(
    ("settings", "flags", "warns"),
    [
        (None, [], False),
        ('store = "store"', [], False),
        ('store = "store"', ["--store", "stroe"], True),
        ('store = "../unmounted/store"', [], True),
    ],
)
def test_only_a_new_store_that_may_be_a_slip_gets_a_warning(shelf, monkeypatch, settings, flags, warns):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    if settings:
        Path("shelf.toml").write_text(settings)

    assert ("creating a new store" in shelf("publish", built_wheel(), "-c", CHANNEL, *flags).err) == warns
