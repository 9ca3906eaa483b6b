"""A survey compiles a serial build's units side by side. Whatever it gets wrong, the wheel is that of a plain build."""

import os
from pathlib import Path

import pytest

from tests.helpers.projects import HOST, answer_of, member, published, write_recipe, write_settings

# A tree with many sources is surveyed at once, and any other at its fourth unit in turn.
SLOW_COMPILER = """#!/bin/sh
case " $* " in *" -E "* | *" -### "*) ;; *" -c "*) echo "+$*" >> '{log}'; sleep 0.5; echo - >> '{log}' ;; esac
exec /usr/bin/gcc "$@"
"""
FIRST = 'for n in 1 2 3 4; do echo "int first$n;" > first$n.c; gcc -fPIC -c first$n.c -o first$n.o; done\n'
LINK = "\ngcc -shared *.o -o out/demo.so"
UNITS = {f"unit{number}.c": f"int unit{number}(void) {{ return {number}; }}\n" for number in range(8)}
IN_TURN = "for unit in unit*.c; do gcc -fPIC -c $unit -o $unit.o; done"


@pytest.fixture(autouse=True)
def slow_compiler(project, monkeypatch):
    compiler = Path("slow/gcc").absolute()
    compiler.parent.mkdir()
    compiler.write_text(SLOW_COMPILER.format(log=Path("compiled").absolute()))
    compiler.chmod(0o755)
    monkeypatch.setenv("PATH", f"{compiler.parent}:{os.environ['PATH']}")
    write_settings(compiler_cache={"dir": "ccache"})
    return compiler


@pytest.fixture
def surveyed(build):
    def run(script, files=None, code=0, **settings):
        write_recipe(script=script, files=files, build={"memory_per_job": "10MB", **settings})
        (cell,) = build("demo", "--jobs", 2, code=code)
        return cell

    return run


def compiled():
    return [line for line in Path("compiled").read_text().splitlines() if line != "-"]


def most_at_once():
    running = most = 0
    for line in Path("compiled").read_text().splitlines():
        running += -1 if line == "-" else 1
        most = max(most, running)
    return most


def has_surveyed(cell):
    return "only listed units" in Path(cell["log"]).read_text()


def test_units_are_compiled_once_and_side_by_side_into_the_same_bytes(surveyed):
    cell = surveyed(IN_TURN + LINK, UNITS)
    assert has_surveyed(cell)
    assert (len(compiled()), most_at_once()) == (8, 2)
    assert (cell["usage"]["cache_hits"], cell["usage"]["cache_misses"]) == (0, 8)

    Path("compiled").unlink()
    write_settings(compiler_cache={"dir": "another", "in_store": False})
    plain = surveyed(IN_TURN + LINK, UNITS, survey=False, env={"AGAIN": 1})
    assert not has_surveyed(plain)
    assert (len(compiled()), most_at_once(), plain["wheel"]) == (8, 1, cell["wheel"])


def test_kernels_are_compiled_before_other_units(surveyed):
    kernels = {"late.cu": "int one;\n", "late.hip": "int other;\n"}
    surveyed(IN_TURN + "; for unit in late.*; do gcc -fPIC -x c -c $unit -o $unit.o; done" + LINK, UNITS | kernels)
    assert ["late." in line for line in compiled()] == [True] * 2 + [False] * 8


def test_a_build_that_is_parallel_already_runs_once_on_few_cores(surveyed):
    cell = surveyed("ls unit*.c | xargs -P2 -I{} gcc -fPIC -c {} -o {}.o" + LINK, UNITS)
    assert not has_surveyed(cell)
    assert (len(compiled()), most_at_once()) == (8, 2)


def test_a_build_that_only_starts_in_parallel_is_surveyed_from_there(surveyed):
    start = "gcc -fPIC -c unit0.c -o unit0.c.o & gcc -fPIC -c unit1.c -o unit1.c.o; wait\n"
    assert has_surveyed(surveyed(start + IN_TURN.replace("unit*", "unit[2-7]") + LINK, UNITS))
    assert len(compiled()) == 8


def test_under_ninja_the_real_build_need_not_preprocess(surveyed):
    rules = "rule cc\n  command = gcc -fPIC -MMD -MF $out.d -c $in -o $out\n  depfile = $out.d\n  deps = gcc\n"
    files = UNITS | {"build.ninja": rules + "".join(f"build {unit}.o: cc {unit}\n" for unit in UNITS)}
    surveyed("ninja -j1" + LINK + "; cp ../ccache-stats.log out/stats", files, requires=["ninja"])
    assert member(*published(), "stats").count("direct_cache_hit") == len(UNITS)


def test_a_header_that_only_the_surveyed_units_read_is_an_input(surveyed, build):
    write_settings(HOST, compiler_cache={"dir": "ccache"})
    Path("outside").mkdir()
    Path("outside/answer.h").write_text("#define ANSWER 41\n")
    script = f"{IN_TURN}; gcc -fPIC -I{Path.cwd()}/outside -c answer.c -o answer.o{LINK}"
    assert has_surveyed(surveyed(script, UNITS | {"answer.c": ANSWER["answer.c"]}))

    Path("outside/answer.h").write_text("#define ANSWER 42\n")
    assert [cell["status"] for cell in build("demo", "--jobs", 2)] == ["built"]
    assert sorted(map(answer_of, published())) == [41, 42]


def test_one_job_is_never_surveyed(build):
    write_recipe(script=IN_TURN + LINK, files={f"unit{number}.c": f"int a{number};" for number in range(4)})
    assert not has_surveyed(*build("demo", "--jobs", 1))


def test_units_with_response_files_that_are_gone_are_surveyed(surveyed):
    script = 'for unit in unit*.c; do echo "-fPIC -c $unit -o $unit.o" > flags; gcc @flags; rm flags; done'
    assert has_surveyed(surveyed(script + LINK, UNITS))
    assert (len(compiled()), most_at_once()) == (8, 2)


DELETING = {
    "its sources": "mkdir -p copy/inc; cp unit*.c copy; echo > copy/inc/made.h; cd copy\n"
    "for unit in *.c; do gcc -fPIC -include inc/made.h -c $unit -o ../$unit.o; done; cd ..; rm -r copy" + LINK,
    "its build folder": "mkdir -p build/objects; cd build\n"
    "for unit in ../unit*.c; do gcc -fPIC -c $unit -o objects/${unit#../}.o; done\n"
    "gcc -shared objects/*.o -o ../out/demo.so; cd ..; rm -r build",
    "each source after its compile": "for unit in unit*.c; do cp $unit made-$unit; ln -s made-$unit link-$unit\n"
    "gcc -fPIC -c link-$unit -o $unit.o; rm made-$unit link-$unit; done" + LINK,
}


@pytest.mark.parametrize("what", DELETING)
def test_a_build_that_deletes_its_files_is_compiled_side_by_side(surveyed, what):
    log = Path(surveyed(DELETING[what], UNITS)["log"]).read_text()
    assert log.count(".c took ") == 8
    assert (len(compiled()), most_at_once()) == (8, 2)


def test_a_warm_cache_compiles_nothing(surveyed):
    surveyed(IN_TURN + LINK, UNITS)
    cell = surveyed(IN_TURN + LINK, UNITS, env={"AGAIN": 1})
    assert (len(compiled()), cell["usage"]["cache_hits"]) == (8, 8)


@pytest.mark.usefixtures("build_host")
def test_units_that_ccache_refuses_are_named_and_compiled_only_by_the_real_build(shelf):
    script = IN_TURN.replace("-fPIC", "-fPIC -save-temps") + "\ngcc -shared *.c.o -o out/demo.so"
    write_recipe(script=script, files=UNITS, build={"memory_per_job": "10MB"})
    built = shelf("build", "demo", "--arch", "gfx950", "--jobs", 2)
    assert "ccache refuses 8 units" in built.err and "unsupported_compiler_option" in built.err
    assert len(compiled()) == 8


MISLEADING = {
    "runs what it compiled": (
        "mkdir tool; gcc -c generate.c -o tool/generate.o; gcc tool/generate.o -o tool/generate\n"
        "tool/generate > answer.h; gcc -fPIC -c answer.c -o answer.o"
    ),
    "goes on when what it compiled does not run": (
        "mkdir tool; gcc -c generate.c -o tool/generate.o\n"
        "(gcc tool/generate.o -o tool/generate && tool/generate || echo '#define ANSWER 0') > answer.h\n"
        "gcc -fPIC -c answer.c -o answer.o"
    ),
    "rewrites a generated header": (
        "echo '#define ANSWER 42' > answer.h; gcc -fPIC -c answer.c -o answer.o; echo '#define ANSWER 0' > answer.h"
    ),
    "removes a generated header": "echo '#define ANSWER 42' > answer.h; gcc -fPIC -c answer.c -o answer.o; rm answer.h",
    "probes the compiler in its tree": (
        "echo 'int a = ;' > probe.c; gcc -c probe.c -o probe.out && value=0 || value=42\n"
        'echo "#define ANSWER $value" > answer.h; gcc -fPIC -c answer.c -o answer.o'
    ),
    "has two units with one object path": (
        "echo > answer.h; gcc -fPIC -DANSWER=42 -c answer.c -o same.out; cp same.out answer.o\n"
        "gcc -fPIC -DANSWER=0 -Danswer=other -c answer.c -o same.out; cp same.out other.o"
    ),
}
ANSWER = {
    "answer.c": '#include "answer.h"\nint answer(void) { return ANSWER; }\n',
    "generate.c": '#include <stdio.h>\nint main(void) { puts("#define ANSWER 42"); return 0; }\n',
}


@pytest.mark.parametrize("kind", MISLEADING)
def test_a_build_that_misleads_the_survey_gives_the_right_wheel(surveyed, kind):
    assert has_surveyed(surveyed(FIRST + MISLEADING[kind] + LINK, ANSWER))
    assert answer_of(*published()) == 42


def test_cmakes_probes_get_true_answers(surveyed):
    lists = """
        cmake_minimum_required(VERSION 3.18)
        project(demo C)
        include(CheckCSourceCompiles)
        check_c_source_compiles("int main(void) { return 0; }" SOUND)
        check_c_source_compiles("int main(void) { return gone; }" BROKEN)
        file(GLOB units unit*.c)
        add_library(demo SHARED answer.c ${units})
        if(SOUND AND NOT BROKEN)
            file(WRITE answer.h "#define ANSWER 42")
        endif()
    """
    script = "cmake -B b -DCMAKE_C_COMPILER=gcc; make -C b; cp b/libdemo.so out/demo.so"
    assert has_surveyed(surveyed(script, ANSWER | UNITS | {"CMakeLists.txt": lists}))
    assert answer_of(*published()) == 42


def test_one_run_reports_every_unit_that_fails(surveyed):
    broken = {"unit0.c": "int a = first_fault;", "unit6.c": "#include <second_fault.h>"}
    in_colour = IN_TURN.replace("-fPIC", "-fPIC -fdiagnostics-color=always")
    cell = surveyed(in_colour + LINK, UNITS | broken, code=1)
    failure, log = cell["failure"], Path(cell["log"]).read_text()
    assert failure["kind"] == "compiler" and "\x1b" not in log
    assert log.index("the survey, which only lists units") < log.index("was the survey") < log.index("the real build")
    assert all(word in str(failure) for word in ("unit0.c", "first_fault", "unit6.c", "second_fault"))

    Path("compiled").unlink()
    surveyed(in_colour + LINK, UNITS)
    assert len(compiled()) == 2


def test_a_unit_that_is_killed_is_tried_again_with_fewer_beside_it(surveyed, slow_compiler):
    kill = f'case " $* " in *" -E "*) ;; *" -c "*unit7*) mkdir {Path.cwd()}/once 2>/dev/null && kill -9 $$ ;; esac\n'
    slow_compiler.write_text(slow_compiler.read_text().replace("\n", f"\n{kill}", 1))
    cell = surveyed(IN_TURN + LINK, UNITS)
    assert "unit7.c ran out of memory; going on with 1 at a time" in Path(cell["log"]).read_text()


def test_hipcc_units_are_surveyed_in_a_container(shelf, rocm_image):
    write_settings({"image": rocm_image, "engine": "podman"}, compiler_cache={"dir": "ccache"})
    kernel = "#include <hip/hip_runtime.h>\n__global__ void twice{}(float* x) {{ x[0] *= 2; }}\n"
    files = {f"k{number}.hip": kernel.format(number) for number in range(4)}
    script = "for k in *.hip; do hipcc --offload-arch=gfx950 -fPIC -c $k -o $k.o; done" + LINK + " -lamdhip64"
    write_recipe(script=script, files=files, needs="rocm", build={"memory_per_job": "10MB"})
    (cell,) = shelf("build", "demo", "--arch", "gfx950", "--jobs", 2, "--json").json["cells"]
    assert has_surveyed(cell)
    assert (cell["usage"]["cache_hits"], cell["usage"]["cache_misses"]) == (0, 4)


def test_nvcc_units_are_surveyed_on_the_host(shelf, nvcc, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(Path(nvcc).resolve().parents[1]))
    files = {f"k{number}.cu": f"__global__ void twice{number}(float* x) {{ x[0] *= 2; }}\n" for number in range(4)}
    script = "for k in *.cu; do nvcc -arch=sm_90 -Xcompiler=-fPIC -c $k -o $k.o; done\n"
    script += "nvcc -arch=sm_90 -shared *.o -o out/demo.so"
    write_recipe(script=script, files=files, needs="cuda", build={"memory_per_job": "10MB"})
    (cell,) = shelf("build", "demo", "--arch", "sm90", "--jobs", 2, "--json").json["cells"]
    assert has_surveyed(cell)
    assert len([line for line in compiled() if "cudafe1" in line]) == 4
