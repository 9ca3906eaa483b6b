"""What is compiled again and what is not, and the reasons that a plan gives."""

import json
import shutil
from pathlib import Path

import pytest

from tests.helpers.projects import (
    FIXED_HOST,
    HOST,
    LIBRARY,
    PYTHON,
    compiles,
    counting,
    member,
    published,
    stand_in_torch,
    start_shelf,
    write_recipe,
    write_settings,
)

PATCH = "--- a/NOTE\n+++ b/NOTE\n@@ -1 +1 @@\n-old\n+{}\n"


def test_a_build_is_stamped_published_and_then_reused(build, plan):
    folder = write_recipe(script=counting())
    assert plan() == ("build", "not yet in here-gfx950")

    (cell,) = build()

    assert (cell["id"], cell["status"], cell["load"]) == (f"demo/here-gfx950/{PYTHON}", "built", "passed")
    (wheel,) = published()
    assert wheel.name == cell["wheel"] and wheel.name.startswith("demo-1.0+here.gfx950.20")
    record = json.loads(member(wheel, "shelf-build.json"))
    assert record["key"] == cell["key"] and record["usage"]["peak_memory"] > 1e6
    (folder / "recipe.toml").write_text("# a comment\n" + (folder / "recipe.toml").read_text())
    assert plan("--jobs", "1") == ("reuse", wheel.name)
    assert [build()[0]["status"], compiles()] == ["reused", 1]


def test_reverting_a_patch_makes_the_earlier_wheel_current(shelf, build, plan):
    patch = write_recipe(script=counting("cp NOTE out/"), files={"NOTE": "old\n"}) / "fix.patch"
    patch.write_text(PATCH.format("first"))
    (first,) = build()
    patch.write_text(PATCH.format("second"))
    assert plan() == ("build", "patch changed")
    assert "-j" in shelf("plan", "demo", "--arch", "gfx950").out
    (second,) = build()
    patch.write_bytes(PATCH.format("first").replace("\n", "\r\n").encode())

    (reverted,) = build()

    assert first["wheel"] < second["wheel"]
    assert [member(wheel, "NOTE") for wheel in published()] == ["first\n", "second\n"]
    assert (reverted["status"], compiles()) == ("reused", 2)
    released = shelf("release", "create", "here-gfx950-v1.0.0", "--dry-run").out
    assert first["wheel"].split("-")[1] in released and second["wheel"].split("-")[1] not in released


def test_torch_and_its_cxx_abi_enter_the_key(build, plan):
    write_settings({"python": stand_in_torch("venv", "2.11.0+rocm10")})
    write_recipe(needs=["torch"])
    build()

    stand_in_torch("venv", "2.12.0+rocm10")
    assert plan() == ("build", "torch 2.11.0+rocm10 → 2.12.0+rocm10")
    stand_in_torch("venv", "2.11.0+rocm10", cxx11_abi=False)
    assert plan() == ("build", "torch C++ ABI cxx11 → pre-cxx11")


def test_one_compile_serves_every_channel_now_and_later(build, plan):
    write_recipe(script=counting(), varies=["python"])

    cells = build("demo", "--arch", "gfx942,MI250X")
    assert plan() == ("reuse", "the same build is in here-gfx90a")
    cells += build()

    assert [cell["status"] for cell in cells] == ["built", "built", "reused"]
    assert [wheel.name.split(".")[2] for wheel in published()] == ["gfx90a", "gfx942", "gfx950"]
    assert compiles() == 1


def test_a_rebuild_that_gives_the_same_payload_keeps_the_wheel(build):
    write_recipe(script=counting())
    (first,) = build()

    (rebuilt,) = build("demo", "--rebuild")

    assert (rebuilt["status"], rebuilt["wheel"], rebuilt["usage"]["cache_hits"]) == ("reused", first["wheel"], 0)
    assert [compiles(), len(published())] == [2, 1]


def test_a_rebuild_that_gives_another_payload_stays_current(build):
    write_recipe(script=counting("date +%N > out/time"))
    (first,) = build()

    (rebuilt,) = build("demo", "--rebuild")

    assert rebuilt["status"] == "built" and rebuilt["wheel"] > first["wheel"]
    assert [build()[0]["wheel"], compiles()] == [rebuilt["wheel"], 2]


def test_a_rebuild_that_failed_continues(build):
    write_recipe(script=f"{LIBRARY}; test ! -e '{Path.cwd()}/fail'")
    build()
    Path("fail").touch()
    build("demo", "--rebuild", code=1)
    Path("fail").unlink()

    (continued,) = build("demo", "--rebuild")

    assert continued["usage"]["cache_hits"] == 1


@pytest.mark.parametrize("toolchain", [FIXED_HOST, HOST], ids=["by key", "by payload"])
def test_yanked_code_is_refused_until_the_yank_is_undone(shelf, build, toolchain):
    write_settings(toolchain)
    write_recipe(script=counting())
    (first,) = build()
    shelf("yank", first["wheel"], "--channel", "here-gfx950", "--reason", "wrong results")

    assert "wrong results" in build(code=1)[0]["failure"]["message"]
    assert compiles() == (1 if toolchain is FIXED_HOST else 2)
    write_recipe(script=counting(), build={"env": {"UNRELATED": 1}})
    assert "--undo" in build(code=1)[0]["failure"]["hint"]

    shelf("yank", first["wheel"], "--channel", "here-gfx950", "--undo")
    assert build()[0]["wheel"] == first["wheel"]


def test_a_yank_covers_the_same_code_under_a_later_stamp_and_no_other_code(shelf, build):
    write_recipe()
    (first,) = build()
    write_recipe(runtime={"env": {"FUSED": 0}})
    build()
    shelf("yank", first["wheel"], "--channel", "here-gfx950", "--reason", "wrong results")
    assert "wrong results" in build(code=1)[0]["failure"]["message"]

    write_recipe(script=LIBRARY.replace("42", "43"))
    assert build()[0]["status"] == "built"


def test_a_failed_check_costs_no_compile(build, plan):
    write_recipe(script=counting(), expect={"files": ["ops.so"]})
    (cell,) = build(code=1)
    assert cell["failure"]["phase"] == "verify" and "ops.so" in cell["failure"]["message"] and not published()

    write_recipe(script=counting(), expect={"files": ["demo.so"]})

    assert plan() == ("reuse", "compiled here earlier, and not yet published")
    assert [build()[0]["status"], compiles(), len(published())] == ["reused", 1, 1]


def test_new_expectations_are_checked_against_a_published_wheel(build):
    write_recipe(script=counting())
    build()
    write_recipe(script=counting(), expect={"files": ["ops.so"]})
    assert build(code=1)[0]["failure"]["phase"] == "verify"
    write_recipe(script=counting(), runtime={"env": {"FUSED": 0}})

    build()

    assert json.loads(member(published()[-1], "shelf-build.json"))["runtime_env"] == {"FUSED": "0"}
    assert compiles() == 1


def test_a_changed_smoke_script_is_run_again(build, plan):
    smoke = write_recipe(script=counting(), smoke="def load(): pass") / "smoke.py"
    (first,) = build()
    smoke.write_text("# a comment\ndef load():\n    pass\n")
    assert plan() == ("reuse", first["wheel"])
    smoke.write_text("def load(): assert False")

    assert plan() == ("reuse", "checked and stamped again: smoke.py changed")
    assert [build(code=1)[0]["load"], compiles()] == ["failed", 1]


def test_a_matrix_typed_loosely_is_the_same_matrix(shelf):
    write_recipe()

    loose = shelf("plan", "Demo", "--arch", "MI355X;gfx950:xnack-", "GFX942", "--python", PYTHON, PYTHON[2:])

    assert loose.out == shelf("plan", "demo", "--arch", "gfx950,gfx942").out


def test_a_failed_upload_costs_no_compile(build):
    blobs = Path(".shelf/store/here-gfx950/blobs").absolute()
    write_recipe(script=counting(f"mkdir -p '{blobs.parent}'; touch '{blobs}' out/x"))
    assert build(code=4)[0]["failure"]["phase"] == "publish"
    blobs.unlink()

    assert [build()[0]["status"], compiles()] == ["reused", 1]


def test_a_reused_build_finishes_lagging_pages(build):
    write_recipe()
    (cell,) = build()
    shutil.rmtree(".shelf/store/here-gfx950/simple")

    build()

    assert cell["wheel"] in Path(".shelf/store/here-gfx950/simple/demo/index.html").read_text()


def test_a_damaged_store_is_an_error_and_not_a_miss(shelf):
    write_recipe(script=counting())
    Path(".shelf/store/here-gfx950").mkdir(parents=True)
    Path(".shelf/store/here-gfx950/state.json").write_text("{")

    assert "damaged" in shelf("build", "demo", "--arch", "gfx950", code=4).err
    assert compiles() == 0


@pytest.mark.parametrize("trial", [("--env", "A=1"), ("--option", "lean"), ("--source", "other")])
def test_a_trial_goes_to_dist_until_it_is_told_to_publish(build, plan, trial):
    folder = write_recipe(script=counting(), option={"lean": {"build": {"env": {"LEAN": 1}}}})
    (shutil.copytree(folder / "src", Path("other")) / "EXTRA").touch()

    (cell,) = build("demo", *trial)

    assert Path(cell["path"]) == Path("dist", cell["wheel"]).absolute() and not published()
    assert plan()[0] == "build"
    assert [build("demo", *trial, "--publish")[0]["status"], compiles(), len(published())] == ["reused", 1, 1]


@pytest.mark.usefixtures("build_host")
def test_two_processes_compile_one_key_once():
    write_recipe(script=counting("sleep 1; touch out/x"))

    processes = [start_shelf("build", "demo", "--arch", "gfx950", "--json") for _ in range(2)]

    statuses = [json.loads(process.communicate()[0])["cells"][0]["status"] for process in processes]
    assert [sorted(statuses), compiles(), len(published())] == [["built", "reused"], 1, 1]
