"""A real Slurm of one node. Its GPUs, and the topology that shows one, are stand-ins."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from tests.helpers.projects import (
    HOST,
    LIBRARY,
    PYTHON,
    compiles,
    counting,
    member,
    published,
    stand_in_gpu,
    start_shelf,
    wait_until,
    write_recipe,
    write_settings,
)
from tests.helpers.signing import set_signing

ON_SLURM = ("--executor", "slurm")
GPU_TEST = "def gpu_test():\n    pass\n"


@pytest.fixture(autouse=True)
def cluster(slurm, project, monkeypatch):
    for name, value in slurm.env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def jobs(slurm):
    """The name, state and GRES of each job since the test began, by id."""

    def listing():
        rows = (line.split("|") for line in slurm.run("squeue", "-h", "-t", "all", "-o", "%A|%j|%T|%b").splitlines())
        return {int(number): tuple(rest) for number, *rest in rows}

    earlier = listing().keys()
    return lambda: {number: job for number, job in sorted(listing().items()) if number not in earlier}


def test_shards_and_their_last_job_sign_with_a_key_from_the_environment(shelf, build, plan, monkeypatch):
    write_recipe()
    set_signing(key=None)
    key = Path("ci.key").read_text()
    Path("ci.key").unlink()
    monkeypatch.setenv("SHELF_SIGNING_KEY", key)
    built = shelf("build", "demo", "--arch", "gfx950", "--shards", "2", *ON_SLURM)
    assert "signed" not in built.err
    assert plan()[0] == "reuse" and published("*.provenance.dsse.json")
    jobs = Path(os.environ["SHELF_CACHE_DIR"], "slurm")
    assert not any(key.splitlines()[1].encode() in file.read_bytes() for file in jobs.rglob("*") if file.is_file())


def start_held_build():
    write_recipe(script=counting(f"until [ -e '{Path.cwd()}/go' ]; do sleep 0.1; done; {LIBRARY}"))
    process = start_shelf("build", "demo", "--arch", "gfx950", *ON_SLURM, "--json")
    wait_until(compiles)
    return process


def test_with_no_settings_each_missing_build_is_one_job(build, jobs):
    write_recipe("done")
    build("done", "--arch", "gfx950,gfx942")
    write_recipe(script=counting(), varies=["python"])
    write_recipe("broken", "echo 'int a = ;' > a.c; gcc -c a.c", varies=["python"])

    cells = build("done", "demo", "broken", "--arch", "gfx950,gfx942", *ON_SLURM, code=1)

    assert [cell["status"] for cell in cells] == ["reused"] * 2 + ["built"] * 2 + ["failed"] * 2
    assert (cells[-1]["failure"]["kind"], compiles(), len(published("demo-*.whl"))) == ("compiler", 1, 2)
    assert [name for name, _, _ in jobs().values()] == [f"{name}/here-gfx950/{PYTHON}" for name in ("demo", "broken")]


def test_only_tests_and_recipes_that_ask_hold_a_gpu(shelf, build, slurm, jobs, monkeypatch):
    stand_in_gpu(monkeypatch, 90500)
    request = {"partition": slurm.partition, "constraint": slurm.feature, "gres": f"{slurm.gres}:1", "time": 10}
    write_settings(slurm={"cpus": 3, "arch": {"MI355X": request}})
    write_recipe(script="echo $MAX_JOBS > out/jobs", smoke=GPU_TEST, build={"max_jobs": 1})
    write_recipe("hungry", build={"gpu": True})

    cells = build("demo", "hungry", *ON_SLURM)

    assert [(cell["status"], cell["gpu_test"]) for cell in cells] == [("built", "passed"), ("built", "none")]
    holds_gpu = {name.partition("/")[0]: "gpu" in gres for name, _, gres in jobs().values()}
    assert holds_gpu == {"demo": False, "hungry": True, "test:demo": True}
    assert not json.loads(member(published("hungry-*.whl")[0], "shelf-build.json"))["cross_compiled"]
    build("demo", "hungry", *ON_SLURM)
    assert len(jobs()) == 3
    shelf("release", "create", "here-gfx950-v1.0.0")


@pytest.mark.parametrize("request_", [{"partition": "nonesuch"}, {"constraint": "gfx000"}, {"gres": "gpu:9"}])
def test_a_request_that_cannot_be_met_fails_at_once(shelf, jobs, request_):
    write_settings(slurm={"arch": {"gfx950": request_}})
    write_recipe(smoke=GPU_TEST)

    assert "the cluster cannot run a job" in shelf("build", "demo", "--arch", "gfx950", *ON_SLURM, code=2).err
    assert not jobs()


def test_a_setting_cannot_add_a_line_to_the_job_script(shelf):
    write_settings(slurm={"account": "a\ntouch escaped"})

    assert "slurm.account" in shelf("build", "demo", "--arch", "gfx950", *ON_SLURM, code=2).err


@pytest.mark.parametrize("how", [("--signal=KILL", "--full"), ()], ids=["killed", "ended as when preempted"])
def test_a_killed_job_is_tried_again(slurm, jobs, how):
    process = start_held_build()

    slurm.run("scancel", *how, *map(str, jobs()))
    wait_until(lambda: compiles() == 2)
    Path("go").touch()

    out, err = process.communicate()
    assert (json.loads(out)["cells"][0]["status"], len(jobs()), "try 2 of 3" in err) == ("built", 2, True)


def test_a_job_that_reaches_its_time_limit_says_so(slurm, jobs):
    write_settings(slurm={"time": 1})
    process = start_held_build()

    slurm.run("scontrol", "update", f"JobId={min(jobs())}", "EndTime=now+1")

    failure = json.loads(process.communicate()[0])["cells"][0]["failure"]
    assert (failure["phase"], failure["kind"], len(jobs())) == ("compile", "time limit", 1)


def test_ctrl_c_cancels_the_jobs(jobs):
    process = start_held_build()

    process.send_signal(signal.SIGINT)

    process.communicate()
    assert process.returncode == 130
    wait_until(lambda: [state for _, state, _ in jobs().values()] == ["CANCELLED"])


def test_a_second_run_follows_a_job_that_is_still_there(jobs):
    write_settings(HOST)
    lost = start_held_build()
    lost.kill()
    lost.communicate()

    process = start_shelf("build", "demo", "--arch", "gfx950", *ON_SLURM, "--json")
    assert any("submitted earlier" in line for line in process.stderr)
    Path("go").touch()

    assert json.loads(process.communicate()[0])["cells"][0]["status"] == "built"
    assert (len(jobs()), compiles()) == (1, 1)


def test_a_second_run_takes_what_the_lost_run_built_and_a_third_confirms_it(build, jobs):
    write_settings(HOST)
    lost = start_held_build()
    lost.kill()
    lost.communicate()
    Path("go").touch()
    wait_until(lambda: [state for _, state, _ in jobs().values()] == ["COMPLETED"])

    build("demo", "--arch", "gfx950", *ON_SLURM)
    assert (len(jobs()), compiles()) == (1, 1)
    (cell,) = build("demo", "--arch", "gfx950", *ON_SLURM)
    assert (cell["status"], compiles()) == ("reused", 2)


@pytest.mark.parametrize("default", ["YES", "NO"], ids=["another is the default", "none is"])
def test_a_job_is_sized_by_the_partition_that_the_environment_names(build, slurm, jobs, monkeypatch, default):
    monkeypatch.setenv("SBATCH_PARTITION", slurm.partition)
    write_recipe()
    slurm.run("scontrol", "update", f"PartitionName={slurm.partition}", "Default=NO")
    slurm.run("scontrol", "create", "PartitionName=empty", f"Default={default}")
    try:
        build("demo", "--arch", "gfx950", *ON_SLURM)
    finally:
        slurm.run("scontrol", "delete", "PartitionName=empty")
        slurm.run("scontrol", "update", f"PartitionName={slurm.partition}", "Default=YES")

    assert slurm.run("squeue", "-h", "-t", "all", "-o", "%C", "-j", str(min(jobs()))).strip() == "8"


def test_a_refused_job_fails_its_cell_alone(build, monkeypatch):
    picky = Path("bin/sbatch").absolute()
    picky.parent.mkdir()
    picky.write_text(f'#!/bin/sh\ngrep -qs job-name=refused -- "$1" && exit 1\nexec {shutil.which("sbatch")} "$@"\n')
    picky.chmod(0o755)
    monkeypatch.setenv("PATH", str(picky.parent), prepend=":")
    write_recipe()
    write_recipe("refused")

    assert [cell["status"] for cell in build("demo", "refused", *ON_SLURM, code=1)] == ["built", "failed"]
