"""`shelf ship`, and the gate that it shares with `release create`, in a host toolchain."""

import venv

import pytest

from shelf_index.channel import Channel, Evidence
from shelf_index.state.evidence import deciding
from shelf_index.stores import open_location
from tests.helpers.binaries import cuda_object, shared_library
from tests.helpers.projects import FIXED_HOST, compiles, counting, stand_in_gpu, write_recipe, write_settings
from tests.helpers.stores import CHANNEL, UNCHECKED, Venv, publish_build
from tests.helpers.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("build_host", "no_gpu")
TAG = "here-gfx950-v1.0.0"
GPU_TEST = "def load():\n    pass\n\n\ndef gpu_test():\n    pass\n"


def declare(*recipes, **toolchain):
    write_settings({**FIXED_HOST, "archs": ["gfx950"], "recipes": list(recipes), **toolchain})


def module(name, text="", **recipe):
    """A recipe whose wheel holds one Python file."""
    return write_recipe(name, counting(f"cp module.py out/{name}.py"), {"module.py": text}, **recipe)


def channel():
    return Channel(open_location(".shelf/store"), "here-gfx950")


def held(tag=TAG):
    return sorted(entry.project or entry.filename for entry in channel().release(tag).files)


@pytest.fixture
def index(monkeypatch, tmp_path):
    """A folder that pip searches beside the registry. A `shelftest` prefix keeps its names off the registry."""
    (tmp_path / "index").mkdir()
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "index"))
    return tmp_path / "index"


def test_a_release_holds_the_set_and_nothing_else(shelf, build):
    for name in ("one", "left"):
        module(name)
    declare("one")
    build("left")
    shelf("publish", make_wheel("dist", "colleague", tag="py3-none-any"), "-c", "here-gfx950")
    out = shelf("ship", "v1.0.0").out
    assert f"Created {TAG}" in out
    assert f"{TAG}/requirements.txt" in out
    assert held() == ["one"]
    assert [check.status for check in channel().release(TAG).check] == ["passed"]


def test_a_second_run_builds_nothing_and_a_taken_tag_is_named_before_any_compile(shelf):
    module("one")
    declare("one")
    shelf("ship", "V1.0.0")
    assert [release["status"] for release in shelf("ship", "1.0.0", "--json").json["releases"]] == ["exists"]
    module("one", "changed = True")
    assert "shelf ship v1.0.0-r2" in shelf("ship", "v1.0.0", code=3).err
    assert compiles() == 1
    assert f"Changes since {TAG}" in shelf("ship", "v1.0.0-r2").out


def test_a_failed_run_takes_no_tag_and_the_next_one_continues(shelf):
    module("one")
    write_recipe("two", "exit 1")
    declare("one", "two")
    assert "No tag was taken" in shelf("ship", "v1.0.0", code=1).err
    assert channel().release(TAG) is None
    module("two")
    shelf("ship", "v1.0.0")
    assert (held(), compiles()) == (["one", "two"], 2)


def test_what_is_bound_to_stop_it_is_said_before_any_compile(shelf, monkeypatch):
    module("one", smoke=GPU_TEST)
    declare("one", "unknown")
    assert "unknown" in shelf("ship", "v1.0.0", code=2).err
    declare("one")
    assert "not a version" in shelf("ship", "latest", code=2).err
    assert "--allow-untested" in shelf("ship", "v1.0.0", code=1).err
    assert f"Would create {TAG}" in shelf("ship", "v1.0.0", "--dry-run", "--allow-untested", "no GPU").out
    assert compiles() == 0
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    stand_in_gpu(monkeypatch, 90500)
    shelf("ship", "v1.0.0")


def test_a_sibling_is_built_first_and_a_change_in_it_rebuilds_its_users(shelf, index):
    make_wheel(index, "base", "9.0", "py3-none-any", {"base.py": "value = 'a public namesake'"})
    module("base", "value = 'first'")
    script = counting("python -c 'import base; print(f\"value = {base.value!r}\")' > out/user.py")
    smoke = "def load():\n    import base, user\n    assert user.value == base.value != 'a public namesake'\n"
    write_recipe("user", script, smoke=smoke, build={"requires": ["base"], "env": {"REQUIRES": "base"}})
    declare("user", "base")
    planned = shelf("plan", "user", "base", "--arch", "gfx950", "--json").json["cells"]
    assert [cell["recipe"] for cell in planned] == ["base", "user"]
    shelf("ship", "v1.0.0")
    module("base", "value = 'second'")
    shelf("ship", "v1.0.1")
    assert compiles() == 4


def test_a_cycle_is_refused_with_its_names(shelf):
    module("hen", build={"requires": ["egg"]})
    module("egg", build={"requires": ["Hen"]})
    declare("hen", "egg")
    message = shelf("ship", "v1.0.0", code=2).err
    assert "hen" in message and "egg" in message


def test_includes_extras_and_constraints_are_resolved(shelf, index):
    make_wheel(
        index,
        "shelftest_ready",
        tag="py3-none-any",
        requires=['shelftest-optional; extra == "more"', "shelftest-bound"],
    )
    make_wheel(index, "shelftest_optional", tag="py3-none-any")
    for version in ("1.0", "2.0"):
        make_wheel(index, "shelftest_bound", version, "py3-none-any")
    declare(include=["shelftest-ready[more]==1.0"], constraints=["shelftest-bound<2"])
    shelf("ship", "v1.0.0")
    assert {entry.project: entry.version for entry in channel().release(TAG).files} == dict.fromkeys(
        ("shelftest-ready", "shelftest-optional", "shelftest-bound"), "1.0"
    )


def test_a_glob_of_wheels_and_a_file_of_constraints(shelf, index, tmp_path):
    make_wheel("legacy", "shelftest_one", requires=["shelftest-bound"])
    make_wheel("legacy", "shelftest_two")
    for version in ("1.0", "2.0"):
        make_wheel(index, "shelftest_bound", version)
    (tmp_path / "constraints.txt").write_text("shelftest-bound<2\n")
    declare(include=["legacy/*.whl"], constraints=["constraints.txt"])
    shelf("ship", "v1.0.0")
    assert {entry.project: entry.version for entry in channel().release(TAG).files} == dict.fromkeys(
        ("shelftest-one", "shelftest-two", "shelftest-bound"), "1.0"
    )


def test_an_included_wheel_that_needs_jit_says_so(shelf):
    fatbin = cuda_object("sm80", "compute80", flags=["-fatbin"])
    wheel = str(make_wheel("legacy", files={"demo/__init__.py": "", "demo/ops.fatbin": fatbin}))
    declare(include=[wheel], archs=["sm100"])
    assert "jit = true" in shelf("ship", "v1.0.0", code=1).err
    declare(include=[{"wheel": wheel, "jit": True}], archs=["sm100"])
    assert shelf("ship", "v1.0.0", "--json").json["releases"][0]["files"][0]["jit"] is True


def test_a_requirement_that_shelfs_own_tools_have_still_joins_the_release(shelf, tmp_path):
    bare = tmp_path / "bare"
    venv.create(bare, symlinks=True)
    module("one", "import build", build={"env": {"REQUIRES": "build"}})
    declare("one", python=str(bare / "bin/python"))
    shelf("ship", "v1.0.0")
    assert "build" in held()


def test_a_module_with_a_syntax_error_does_not_load(shelf):
    module("one", "def broken(:")
    declare("one")
    assert "SyntaxError" in shelf("ship", "v1.0.0", "--allow-untested", "no waiver covers it", code=1).err


def test_a_wheel_that_no_longer_loads_is_not_released(shelf, build, tmp_path):
    needed = tmp_path / "needed"
    needed.touch()
    module("one", f"open({str(needed)!r}).close()")
    declare("one")
    build("one")
    needed.unlink()
    assert "FileNotFoundError" in shelf("release", "create", TAG, code=1).err


def test_wheels_that_load_alone_must_load_together(shelf):
    for name in ("one", "two"):
        module(name, "import sys\nassert not hasattr(sys, 'taken'), 'registered twice'\nsys.taken = True")
    declare("one", "two")
    assert "registered twice" in shelf("ship", "v1.0.0", code=1).err


def test_a_dependency_for_the_other_vendor_is_refused_with_who_requires_it(shelf, index):
    make_wheel(index, "shelftest_helper", files={"helper/libhelper.so": shared_library(needed=["libcudart.so.13"])})
    module("one", build={"env": {"REQUIRES": "shelftest-helper"}})
    declare("one")
    message = shelf("ship", "v1.0.0", code=1).err
    assert "is required by one, and it is built for CUDA" in message
    assert "links libcudart.so.13" in message


def test_a_requirement_of_the_image_that_the_set_breaks_is_a_finding(shelf, tmp_path):
    image = Venv(tmp_path / "image", "uv")
    image.seed(make_wheel("dist", "one", "0.5", "py3-none-any"), make_wheel("dist", "resident", requires=["one<1"]))
    module("one")
    declare("one", python=str(image.python))
    assert "resident" in shelf("ship", "v1.0.0", code=1).err
    assert image.versions() == {"one": "0.5", "resident": "1.0"}


def test_assets_are_built_once_with_a_record(shelf):
    command = ["sh", "-c", counting("echo tool > tool.tar.gz; echo pins > Cargo.lock")]
    write_recipe(
        "tool", varies=[], build={"command": command, "lock_files": "Cargo.lock"}, output={"assets": "tool.tar.gz"}
    )
    declare("tool", archs=["gfx950", "gfx942"])
    shelf("ship", "v1.0.0")
    shelf("ship", "v1.0.1")
    (asset,) = channel().release(TAG).files
    assert (asset.filename, compiles()) == ("tool.tar.gz", 1)
    assert channel().build_record(asset)["lock_files"] == {"Cargo.lock": "pins\n"}


def test_a_rollback_takes_every_arch_and_names_the_culprit(shelf):
    module("one")
    declare("one", archs=["gfx950", "gfx942"])
    shelf("ship", "v1.0.0")
    module("one", "wrong = True")
    shelf("ship", "v1.0.1")
    assert "shelf yank" in "".join(vars(shelf("release", "withdraw", "v1.0.1", "--reason", "wrong sums")).values())
    shelf("release", "point", "stable", "v1.0.0")
    for arch in ("gfx950", "gfx942"):
        for alias in ("stable", "v1.0.x"):
            assert shelf("release", "show", f"here-{arch}-{alias}", "--json").json["tag"] == f"here-{arch}-v1.0.0"
    assert "--sound one=REASON" in shelf("ship", "v1.0.2", "--dry-run", code=1).err
    assert "Did you mean one?" in shelf("ship", "v1.0.2", "--sound", "onee=typo", code=2).err
    shelf("ship", "v1.0.2", "--sound", "one=the data was at fault", "--arch", "gfx950")
    assert channel().release("here-gfx950-v1.0.2").sound == {"one": "the data was at fault"}


def test_pointing_at_a_release_with_a_yanked_wheel_warns_and_is_recorded(shelf):
    module("one")
    declare("one")
    shelf("ship", "v1.0.0")
    assert "here-gfx950-v1.0.x" in "".join(vars(shelf("yank", "one", "-c", "here-gfx950")).values())
    assert "yanked" in shelf("release", "point", "here-gfx950-stable", TAG).err
    assert "yanked" in channel().read().aliases["here-gfx950-stable"].history[-1].warnings[0]


def test_a_failed_suite_needs_its_own_waiver_and_no_alias_follows(shelf):
    folder = module("one", test={"pytest": ["test_it.py"], "gpu": False})
    (folder / "src/test_it.py").write_text("def test_it():\n    assert 1 + 1 == 3\n")
    declare("one")
    assert "--allow-failed one=REASON" in shelf("ship", "v1.0.0", "--allow-untested", "no GPU in CI", code=1).err
    assert "passes it over" in shelf("ship", "v1.0.0", "--allow-failed", "one=under study").err
    assert (channel().release(TAG).allow_failed, channel().read().aliases) == ({"one": "under study"}, {})


def test_faults_of_included_wheels_are_named_before_any_compile(shelf):
    module("one")
    shelf("publish", make_wheel("old", "tool", "1.0+a", files={"tool.py": ""}), "-c", "here-gfx950")
    shelf("yank", "tool", "-c", "here-gfx950", "--reason", "wrong sums")
    make_wheel("legacy", "tool", "1.0+b", files={"tool.py": ""})
    make_wheel("legacy", "rival", files={"tool.py": "other = True"})
    declare("one", include=["legacy/*.whl"])
    said = shelf("ship", "v1.0.0", code=1).err
    assert "which was yanked: wrong sums" in said and "both install tool.py" in said
    assert compiles() == 0


def test_a_pass_in_another_image_does_not_cover_a_failure_in_this_one():
    results = [Evidence("gpu", "failed", "ours@1", "gfx950"), Evidence("gpu", "passed", "theirs@2", "gfx950")]
    assert [deciding(results, "gpu", image).status for image in ("ours@1", None)] == ["failed", "failed"]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_requirements_of_a_release_for_two_pythons_fail_on_a_third(shelf, folder, tmp_path, installer):
    for python in ("cp38", "cp39"):
        publish_build(folder, python=python)
    shelf("release", "create", UNCHECKED, f"{CHANNEL}-v1.0.0")
    requirements = folder.root / f"{CHANNEL}-v1.0.0/requirements.txt"
    Venv(tmp_path / "third", installer).install("--no-deps", "-r", requirements, succeeds=False)


def test_the_toolchain_of_a_test_can_be_typed_in_capitals(shelf, build, monkeypatch):
    module("one", smoke=GPU_TEST)
    declare("one")
    build("one")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    stand_in_gpu(monkeypatch, 90500)
    results = shelf("test", "here-gfx950", "--toolchain", "HERE", "--json").json["results"]
    assert [result["status"] for result in results] == ["passed"]
