"""What a compile sees, and what stops one from starting."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from shelf.building.machine import Budget, Limits, machine_limits
from shelf.config.recipe import Build
from tests.helpers.projects import (
    compiles,
    counting,
    member,
    published,
    stand_in_gpu,
    stand_in_torch,
    write_recipe,
    write_settings,
)
from tests.helpers.wheels import make_wheel

DUMP = "python -c 'import json, os; print(json.dumps(dict(os.environ)))' > out/env.json"


def seen():
    return json.loads(member(published()[-1], "env.json"))


def test_only_declared_variables_reach_the_build(build, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-O0")
    monkeypatch.setenv("https_proxy", "http://user:hunter2@127.0.0.1:9")
    setup = ["export MAX_JOBS=128 PYTORCH_ROCM_ARCH=gfx906 BUILD_VERSION=9 KEPT=yes", "export HF_TOKEN=hunter2 GONE=1"]
    write_settings({"python": sys.executable, "setup": setup})
    env = {"ARCH": "{arch}", "JOBS": "{jobs}", "TEXT": "$(touch x); `y` ${ORIGIN} é"}
    write_recipe(script=DUMP, build={"env": env, "unset": "GONE", "network": True, "config_settings": {"a": "{arch}"}})

    build("demo", "--arch", "MI355X", "--jobs", "3")

    env = seen()
    assert {name: env[name] for name in ("ARCH", "JOBS", "MAX_JOBS", "KEPT", "TEXT", "SETTINGS")} == {
        "ARCH": "gfx950",
        "JOBS": "3",
        "MAX_JOBS": "3",
        "KEPT": "yes",
        "TEXT": "$(touch x); `y` ${ORIGIN} é",
        "SETTINGS": "{'a': 'gfx950'}",
    }
    assert not {"CFLAGS", "PYTORCH_ROCM_ARCH", "BUILD_VERSION", "GONE", "AWS_SECRET_ACCESS_KEY"} & env.keys()
    assert "hunter2" not in json.dumps(env)


@pytest.mark.parametrize(("env", "setting"), [({}, "0x1"), ({"GLIBC_TUNABLES": "glibc.malloc.hugetlb=0"}, "0x0")])
def test_a_build_asks_glibc_for_huge_pages_unless_its_recipe_declines(build, env, setting):
    write_recipe(script="ld.so --list-tunables > out/tunables", build={"env": env})
    build()
    assert f"glibc.malloc.hugetlb: {setting} " in member(*published(), "tunables")


@pytest.mark.usefixtures("build_host")
def test_a_saved_plan_takes_a_credential_from_its_builders_environment(shelf, monkeypatch):
    write_recipe(script='test "$MY_TOKEN" = hunter2; touch out/x')
    plan = shelf("plan", "demo", "--arch", "gfx950", "--env", "MY_TOKEN=hunter2", "--publish", "--json").out
    Path("plan.json").write_text(plan)
    assert "hunter2" not in plan and "MY_TOKEN" in shelf("build", "--plan", "plan.json", code=2).err
    monkeypatch.setenv("MY_TOKEN", "hunter2")

    shelf("build", "--plan", "plan.json")

    other = shelf("build", "demo", "--arch", "gfx950", "--env", "MY_TOKEN=another", "--json", code=1)
    assert other.json["cells"][0]["failure"]["phase"] == "compile"


def test_a_slurm_jobs_memory_for_each_cpu_is_a_limit(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    assert machine_limits().memory == 200 << 20


def test_builds_go_on_where_files_cannot_be_locked(build, monkeypatch):
    def unsupported(*_):
        raise OSError(524, "Unknown error 524")

    monkeypatch.setattr("fcntl.flock", unsupported)
    write_recipe()

    assert build("demo", "--no-publish")[0]["status"] == "built"


def test_a_compile_may_hold_more_files_open_than_the_shell_that_started_it():
    write_recipe(script="""python -c 'files = [open("build.sh") for _ in range(2000)]'; touch out/x""")
    command = ["prlimit", "--nofile=1024:", sys.executable, "-m", "shelf", "build", "demo", "--arch", "gfx950"]

    result = subprocess.run(command, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("network", [False, True])
def test_a_compile_has_a_network_only_if_it_asks(build, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"import socket; socket.create_connection({server.getsockname()})"
        write_recipe(script=f'python -c "{connect}"; touch out/x', build={"network": network})

        (cell,) = build(code=0 if network else 1)

    assert network or (cell["failure"]["kind"], "network = true" in cell["failure"]["hint"]) == ("network", True)


@pytest.mark.parametrize(("gpu", "cross_compiled"), [(90402, True), (90500, False)])
def test_a_gpu_is_shown_only_if_it_is_of_the_arch(build, monkeypatch, gpu, cross_compiled):
    stand_in_gpu(monkeypatch, gpu)
    write_recipe(script=DUMP, build={"gpu": True})

    (cell,) = build()

    assert [seen()[f"{name}_VISIBLE_DEVICES"] == "0,1" for name in ("ROCR", "CUDA")] == [not cross_compiled] * 2
    assert json.loads(member(published()[0], "shelf-build.json"))["cross_compiled"] == cross_compiled
    assert any("cross-compiled" in note for note in cell["notes"]) == cross_compiled


def test_build_requirements_are_for_the_build_alone_and_leave_torch(build, monkeypatch, tmp_path):
    links = tmp_path / "links"
    make_wheel(links, "helper", tag="py3-none-any", files={"helper.py": b""}, requires=["torch", "second"])
    make_wheel(links, "second", tag="py3-none-any", files={"second.py": b""})
    make_wheel(links, "torch", "9.0", tag="py3-none-any", files={"torch.py": b"raise SystemExit('public torch')"})
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(links))
    write_settings({"python": stand_in_torch("venv", "2.11.0+rocm10")})
    write_recipe(
        script="python -c 'import helper, second, torch'; touch out/x", build={"requires": ["helper", "torch>=9"]}
    )

    build()

    assert not list(Path("venv").rglob("helper*"))
    write_recipe(build={"requires": ["nonesuch"]})
    failure = build(code=1)[0]["failure"]
    assert failure["phase"] == "requirements" and "nonesuch" in failure["message"]


@pytest.mark.parametrize(
    ("recipe", "arguments", "expected", "code"),
    [
        ({"needs": ["rocm", "torch"]}, [], "needs rocm and torch, which toolchain here", 2),
        ({"build": {"programs": ["nonesuch"]}}, [], "needs nonesuch", 2),
        ({"archs": ["gfx942"]}, [], "does not support gfx950: it supports gfx942", 2),
        ({"smoke": "def load(:"}, [], "smoke.py is not valid Python", 2),
        ({}, ["--python", "3.29"], "has no Python 3.29", 2),
        ({}, ["--store", "shelf.toml/store"], "shelf.toml", 4),
    ],
)
def test_what_cannot_work_stops_the_whole_run_before_any_compile(shelf, recipe, arguments, expected, code):
    write_recipe("fine", counting())
    write_recipe(**recipe)

    assert expected in shelf("build", "fine", "demo", "--arch", "gfx950", *arguments, code=code).err
    assert compiles() == 0


def test_paths_with_spaces_and_accents(build, monkeypatch, tmp_path):
    folder = tmp_path / "mes données, à moi"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("SHELF_CACHE_DIR", str(folder / "le cache"))
    write_settings()

    (cell,) = build(write_recipe().absolute())

    assert (cell["load"], cell["usage"]["cache_misses"]) == ("passed", 1)


def test_limits_follow_the_tightest_cgroup(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text("7000000\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/step/cpu.max").write_text("50000 100000\n")
    (tmp_path / "membership").write_text("0::/job/step\n")

    assert machine_limits(tmp_path, tmp_path / "membership") == Limits(cores=1, memory=7_000_000)


def test_builds_share_cores_and_memory():
    budget = Budget(Limits(cores=64, memory=100 * 10**9))

    def waits():
        raise TimeoutError

    with budget.claim(Build(max_jobs=8), waits) as narrow, budget.claim(Build(memory_per_job="3GB"), waits) as wide:
        assert (narrow, wide) == (8, 28)
        with pytest.raises(TimeoutError), budget.claim(Build(), waits):
            pass
    with budget.claim(Build(memory_per_job="1TB"), waits) as jobs:
        assert jobs == 1


def test_narrow_builds_run_side_by_side(build):
    meet = 'touch "{0}/$ARCH"; until [ -e "{0}/gfx950" -a -e "{0}/gfx942" ]; do sleep 0.05; done; touch out/x'
    write_recipe(script=meet.format(Path.cwd()), build={"max_jobs": 1, "timeout": "60s", "env": {"ARCH": "{arch}"}})

    assert [cell["status"] for cell in build("demo", "--arch", "gfx950 gfx942", "--jobs", "2")] == ["built"] * 2
