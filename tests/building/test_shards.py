"""One build over several jobs, on a real Slurm of one node and as a CI matrix."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

from shelf.building.parallel.reports import part_of
from shelf.building.parallel.shard import Shard
from tests.helpers.projects import (
    FIXED_HOST,
    HOST,
    answer_of,
    published,
    start_shelf,
    wait_until,
    write_recipe,
    write_settings,
)

pytestmark = pytest.mark.usefixtures("build_host")

# It notes who compiles what, and holds unit5 for as long as the file `hold` exists.
COMPILER = """#!/bin/sh
case " $* " in *" -E "* | *" -### "*) ;; *" -c "*)
    unit=$(echo "$*" | grep -o 'unit[0-9]' | head -1)
    while [ "$unit" = unit5 ] && [ -e '{folder}/hold' ]; do touch '{folder}/held'; sleep 0.1; done
    echo "$unit" >> '{folder}/compiled' ;;
esac
exec /usr/bin/gcc "$@"
"""
UNITS = {f"unit{number}.c": f"int unit{number}(void) {{ return {number}; }}\n" for number in range(1, 9)}
UNITS["unit9.c"] = "int unit5(void); int answer(void) { return unit5(); }\n"
ONCE_EACH = Counter(name.removesuffix(".c") for name in UNITS)
SHARDED = ("build", "demo", "--arch", "gfx950", "--executor", "slurm", "--shards", 3, "--json")


@pytest.fixture(autouse=True)
def recipe(project, monkeypatch):
    compiler = Path("noting/gcc").absolute()
    compiler.parent.mkdir()
    compiler.write_text(COMPILER.format(folder=Path.cwd()))
    compiler.chmod(0o755)
    monkeypatch.setenv("PATH", f"{compiler.parent}:{os.environ['PATH']}")
    write_settings(compiler_cache={"dir": "ccache"}, slurm={"cpus": 1})
    script = "for unit in unit*.c; do gcc -fPIC -c $unit -o $unit.o; done; gcc -shared *.o -o out/demo.so"
    write_recipe(script=script, files=UNITS)


@pytest.fixture
def queue(slurm, monkeypatch):
    """The id, name, state and GRES of each job since the test began."""
    for name, value in slurm.env.items():
        monkeypatch.setenv(name, value)

    def listing():
        lines = slurm.run("squeue", "-h", "-r", "-t", "all", "-o", "%i|%j|%T|%b").splitlines()
        return [line.split("|") for line in lines]

    earlier = {job[0] for job in listing()}
    return lambda: [job for job in listing() if job[0] not in earlier]


def compiled():
    return Counter(Path("compiled").read_text().split())


def test_an_array_compiles_each_unit_once_and_a_last_job_makes_the_wheel(shelf, queue, monkeypatch):
    # As on sites that preset a GPU, and from inside another job.
    monkeypatch.setenv("SBATCH_GRES", "gpu:1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1")
    (cell,) = shelf(*SHARDED).json["cells"]
    assert (cell["status"], cell["load"], answer_of(*published())) == ("built", "passed", 5)
    assert compiled() == ONCE_EACH
    assert "only listed units" not in Path(cell["log"]).read_text()
    assert Counter(name.startswith("shard:") for _, name, _, _ in queue()) == {True: 3, False: 1}
    assert not any("gpu" in gres for *_, gres in queue())
    assert not list(Path(".shelf/store/_private").glob("shards/*/*"))


def test_a_shard_that_is_killed_costs_only_its_unfinished_units(slurm, queue):
    Path("hold").touch()
    process = start_shelf(*SHARDED)

    def running_shards():
        return [job for job, name, state, _ in queue() if name.startswith("shard:") and state == "RUNNING"]

    wait_until(lambda: Path("held").exists() and len(running_shards()) == 1)
    slurm.run("scancel", "--signal=KILL", "--full", *running_shards())
    wait_until(lambda: not running_shards())
    Path("hold").unlink()
    output, errors = process.communicate(timeout=300)
    assert [cell["status"] for cell in json.loads(output)["cells"]] == ["built"], errors
    assert compiled() == ONCE_EACH


@pytest.mark.parametrize(("toolchain", "through"), [(FIXED_HOST, "remote"), (FIXED_HOST, "store"), (HOST, "store")])
def test_a_ci_matrix_of_shards_gives_the_payload_of_one_machine(shelf, build, toolchain, through):
    def become_runner(name):
        sharing = {"remote": f"file:{Path.cwd()}/remote", "in_store": False} if through == "remote" else {}
        write_settings(toolchain, compiler_cache={"dir": f"ccache-{name}", **sharing})

    become_runner("planner")
    plan = ("plan", "demo", "--arch", "gfx950", "--shards", 2, "--format", "github-shards", "--save", "plan.json")
    jobs = shelf(*plan).json["include"]
    assert [job["shard"] for job in jobs] == ["1/2", "2/2"]
    for job in jobs:
        become_runner(job["shard"][0])
        shelf("build", "--plan", "plan.json", "--only", job["only"], "--shard", job["shard"])
    assert (compiled(), published()) == (ONCE_EACH, [])
    become_runner("last")
    shelf("build", "--plan", "plan.json")
    assert (compiled(), answer_of(*published())) == (ONCE_EACH, 5)
    (alone,) = build("demo", "--rebuild")
    assert (alone["status"], alone["usage"]["cache_misses"]) == ("reused", len(UNITS))


def test_shards_compile_a_build_that_deletes_its_files(shelf):
    script = "mkdir copy; cp unit*.c copy; cd copy; for unit in *.c; do gcc -fPIC -c $unit -o $unit.o; done\n"
    write_recipe(script=script + "gcc -shared *.o -o ../out/demo.so; cd ..; rm -r copy", files=UNITS)
    shelf("plan", "demo", "--arch", "gfx950", "--shards", 2, "--format", "github-shards", "--save", "plan.json")
    for shard in ("1/2", "2/2"):
        shelf("build", "--plan", "plan.json", "--shard", shard)
    assert compiled() == ONCE_EACH
    shelf("build", "--plan", "plan.json")
    assert (compiled(), answer_of(*published())) == (ONCE_EACH, 5)


def test_shards_are_balanced_by_measured_times():
    times = {"a": 9, "b": 5, "c": 4, "d": 1, "e": 1}
    parts = [part_of(list(times), times, Shard(number, 2)) for number in (1, 2)]
    assert parts == [["a", "d"], ["b", "c", "e"]]


@pytest.mark.parametrize("arguments", [("--shards", 2), ("--shard", "1/2"), ("--plan", "plan.json", "--shard", "3/2")])
def test_shards_without_machines_to_run_them_are_wrong_usage(shelf, arguments):
    shelf("plan", "demo", "--arch", "gfx950", "--shards", 2, "--format", "github-shards", "--save", "plan.json")
    request = () if "--plan" in arguments else ("demo", "--arch", "gfx950")
    assert "shard" in shelf("build", *request, *arguments, code=2).err
