"""Where no digest names the environment, a build confirms the wheel, once for a plan."""

import shutil
from pathlib import Path

import pytest

from tests.helpers.projects import HOST, LIBRARY, compiles, counting, published, write_recipe, write_settings

SET = {**HOST, "recipes": ["demo"], "archs": ["gfx950"]}


def test_a_host_confirms_its_wheel_through_the_cache(shelf, build, plan):
    write_settings(HOST)
    write_recipe(script=counting())
    (first,) = build()
    assert plan() == ("confirm", "a host has no digest")
    assert len(shelf("plan", "demo", "--arch", "gfx950", "--format", "github").json["include"]) == 1

    (second,) = build()

    assert (second["status"], second["wheel"], second["usage"]["cache_misses"]) == ("reused", first["wheel"], 0)
    assert [compiles(), len(published())] == [2, 1]


def test_a_build_with_a_network_is_confirmed_even_on_a_fixed_host(build, plan):
    write_recipe(build={"network": True})
    build()
    assert plan() == ("confirm", "no key names what it downloads")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["--shm-size=2g", "-e", "A=1"], "reuse"), (["-v", "/tmp:/mnt"], "confirm"), (["--env", "HOME"], "confirm")],
)
def test_an_image_is_confirmed_if_anything_of_this_machine_gets_in(build, plan, rocm_image, arguments, status):
    write_settings({"image": rocm_image, "engine": "podman", "engine_args": arguments})
    write_recipe(script="touch out/demo.py")
    build()
    assert plan()[0] == status


def test_a_fingerprint_stands_for_a_digest(build, plan, monkeypatch):
    write_settings({**HOST, "fingerprint": "ci-${RUNNER_IMAGE}"})
    write_recipe(script=counting())
    monkeypatch.setenv("RUNNER_IMAGE", "1")
    (first,) = build()
    assert plan() == ("reuse", first["wheel"])

    monkeypatch.setenv("RUNNER_IMAGE", "2")
    assert plan() == ("build", "fingerprint changed")
    assert [build()[0]["wheel"], build()[0]["wheel"], compiles()] == [first["wheel"], first["wheel"], 2]


@pytest.mark.parametrize("fingerprint", ["", " ", "$NOT_SET", "ci-$EMPTY", "$(hostname)"])
def test_a_fingerprint_that_names_nothing_is_refused(shelf, monkeypatch, fingerprint):
    monkeypatch.setenv("EMPTY", "")
    write_settings({**HOST, "fingerprint": fingerprint})
    write_recipe()
    assert "fingerprint" in shelf("plan", "demo", "--arch", "gfx950", code=2).err


def test_a_cell_is_confirmed_once_for_a_plan(shelf, build):
    write_settings(SET)
    write_recipe(script=counting())
    build()
    shelf("plan", "demo", "--arch", "gfx950", "--save", "plan.json")
    shelf("build", "--plan", "plan.json")
    build()  # another plan comes between
    assert compiles() == 3

    shelf("build", "--plan", "plan.json")
    shelf("ship", "v1.0.0", "--plan", "plan.json")
    shelf("ship", "v1.0.0")
    shelf("release", "create", "here-gfx950-v1.0.1")
    assert [compiles(), len(published())] == [3, 1]
    shelf("ship", "v1.0.2")
    assert [compiles(), len(published())] == [4, 1]


def test_ship_refuses_a_plan_for_other_recipes(shelf):
    write_settings(SET)
    write_recipe()
    shelf("plan", "demo", "--arch", "gfx950", "--env", "A=1", "--save", "trial.json")
    shelf("plan", "demo", "--arch", "gfx950", "--save", "plan.json")
    write_recipe(build={"env": {"NEW": 1}})
    assert "trial" in shelf("ship", "v1.0.0", "--plan", "trial.json", code=2).err
    assert "env NEW" in shelf("ship", "v1.0.0", "--plan", "plan.json", code=1).err


def test_an_unpublished_wheel_is_not_trusted_on_a_host(build):
    write_settings(HOST)
    script = f"cp {Path.cwd()}/outside out/"
    Path("outside").write_text("old")
    write_recipe(script=script)
    build("demo", "--no-publish")
    Path("outside").write_text("new")
    assert build()[0]["status"] == "built"


def test_new_checks_are_stamped_though_the_payload_is_the_same(build):
    write_settings(HOST)
    write_recipe()
    (first,) = build()
    write_recipe(runtime={"env": {"FUSED": 0}})
    assert build()[0]["wheel"] > first["wheel"]


def test_a_mode_is_part_of_the_payload(build):
    write_recipe(script="echo text > out/tool")
    build()
    write_recipe(script="echo text > out/tool; chmod +x out/tool")
    assert build()[0]["status"] == "built"


def test_assets_are_confirmed_too(build):
    write_settings(HOST)
    write_recipe(build={"command": ["cp", f"{Path.cwd()}/outside", "made"]}, output={"assets": ["made"]})
    results = []
    for text in ("one", "one", "two", "one"):
        Path("outside").write_text(text)
        results += build()
    assert [cell["status"] for cell in results] == ["built", "reused", "built", "reused"]
    assert results[0]["files"] == results[3]["files"] != results[2]["files"]


def test_a_lost_history_costs_only_a_build(build, plan):
    write_recipe(script=counting())
    (first,) = build()
    shutil.rmtree(".shelf/store/_private")
    assert plan() == ("reuse", first["wheel"])
    write_recipe(script=counting(f"{LIBRARY}; true"))
    build()
    next(Path(".shelf/store/_private/builds").rglob("*.json")).write_text("[{")
    assert [build()[0]["wheel"], compiles()] == [first["wheel"], 3]
