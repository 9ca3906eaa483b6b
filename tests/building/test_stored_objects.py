"""The store carries the compiler cache to a builder that has none."""

from pathlib import Path

import pytest

from tests.helpers.projects import HOST, answer_of, wheel_of, write_recipe, write_settings

SCRIPT = "for unit in *.c; do gcc -fPIC -c $unit -o $unit.o; done; gcc -shared *.o -o out/demo.so"


@pytest.fixture
def on_fresh_machine(build):
    """Gives the cell's hits and misses."""
    machines = iter(range(100))

    def run(*flags, answer=42, script=SCRIPT, code=0, **settings):
        write_settings(HOST, compiler_cache={"dir": f"ccache-{next(machines)}", **settings})
        write_recipe(script=script, files={"a.c": f"int answer(void) {{ return {answer}; }}", "b.c": "int b;"})
        (cell,) = build("demo", *flags, code=code)
        return cell["usage"] and (cell["usage"]["cache_hits"], cell["usage"]["cache_misses"])

    return run


def objects():
    return sorted(path for path in Path(".shelf/store/_private/objects").rglob("*") if len(path.name) == 64)


def test_a_cold_cache_starts_from_the_store(on_fresh_machine, store):
    assert [on_fresh_machine(), on_fresh_machine(), on_fresh_machine(answer=43)] == [(0, 2), (2, 0), (1, 1)]


def test_a_failed_build_leaves_its_objects(on_fresh_machine):
    on_fresh_machine(script=f"{SCRIPT} -lnonesuch", code=1)
    assert on_fresh_machine() == (2, 0)


def test_a_trial_reads_them_and_leaves_none(on_fresh_machine):
    on_fresh_machine()
    before = objects()
    assert on_fresh_machine("--no-publish", answer=43) == (1, 1)
    assert objects() == before


def test_a_warm_cache_downloads_nothing(build):
    write_settings(HOST)
    write_recipe()
    build()
    assert "entries from the store" not in Path(build()[0]["log"]).read_text()


@pytest.mark.parametrize("damage", ["changed", "gone", "list"])
def test_damage_is_a_miss_and_is_mended(on_fresh_machine, build, damage):
    on_fresh_machine()
    one, other = objects()
    if damage == "changed":
        one.write_bytes(other.read_bytes())
    elif damage == "gone":
        one.unlink()
    else:
        next(one.parent.glob("*.json")).write_text('{"../../escape": "x"}')

    assert on_fresh_machine() == ((0, 2) if damage == "list" else (1, 1))
    assert on_fresh_machine() == (2, 0)
    assert answer_of(wheel_of(*build())) == 42


def test_gc_keeps_the_newest_builds_entries(shelf, on_fresh_machine):
    on_fresh_machine()
    on_fresh_machine(answer=43)
    assert shelf("gc", "--json").json["objects"] == 0
    assert [shelf("gc", "--min-age", "0", "--json").json["objects"], len(objects())] == [1, 3]

    shelf("gc", "--min-age", "0", "--delete")

    assert [len(objects()), on_fresh_machine(answer=43)] == [2, (2, 0)]
    shelf("remove", "here-gfx950", "--delete")
    shelf("gc", "--min-age", "0", "--delete")
    assert not objects()


def test_one_key_turns_it_off(on_fresh_machine):
    assert [on_fresh_machine(in_store=False), objects()] == [(0, 2), []]
    on_fresh_machine()
    assert on_fresh_machine(in_store=False) == (0, 2)
