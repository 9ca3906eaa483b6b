"""Whatever changes, inside a source or outside it, the next build gives what `--rebuild` gives."""

import json
import os
import random
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from shelf.inside.probe import nvcc_root
from tests.helpers.projects import (
    HOST,
    answer_of,
    counting,
    member,
    payload,
    published,
    wheel_of,
    write_program,
    write_recipe,
    write_settings,
    write_source,
)
from tests.helpers.stand_ins import distribution, write_files
from tests.helpers.wheels import make_wheel

ANSWER = {"answer.c": "#include <tile.h>\nint answer(void) { return TILE; }\n"}


def compiling(flags=""):
    return counting(f"gcc -fPIC {flags} -c answer.c -o answer.o; gcc -shared answer.o -o out/demo.so")


def tile(value):
    return f"#define TILE {value}\n"


def answer(cells):
    (cell,) = cells
    return answer_of(*published(cell["wheel"].rpartition("/")[2]))


@pytest.fixture(autouse=True)
def on_a_host(project):
    write_settings(HOST, compiler_cache={"dir": "ccache"})


def first_on_path(monkeypatch, folder):
    monkeypatch.setenv("PATH", str(Path(folder).absolute()), prepend=os.pathsep)


def misses(cells):
    return cells[0]["usage"]["cache_misses"]


def test_host_code_under_nvcc(build, nvcc, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(Path(nvcc).resolve().parents[1]))
    script = '"$PYTORCH_NVCC" -arch=sm_90 -Xcompiler=-fPIC -c k.cu -o k.o; nvcc -arch=sm_90 -shared k.o -o out/demo.so'
    for value in (64, 128):
        host_only = f'#ifndef __CUDA_ARCH__\nextern "C" int answer() {{ return {value}; }}\n#endif\n'
        write_recipe(script=script, files={"k.cu": f"__global__ void k() {{}}\n{host_only}"}, needs="cuda")
        assert answer(build("demo", "--arch", "sm90")) == value


@pytest.mark.parametrize("place", ["recipes/demo/src", "outside"])
def test_a_new_header_that_shadows_an_old_one(build, place):
    root = Path(place).absolute() if place == "outside" else "."
    write_recipe(script=compiling(f"-I{root}/a -I{root}/b"), files=ANSWER)
    write_files(place, {"a/other.h": "", "b/tile.h": tile(64)})
    assert answer(build()) == 64
    write_files(place, {"a/tile.h": tile(128)})
    assert answer(build()) == 128


def test_what_a_build_asks_of_the_hosts_packages_and_folders(build):
    venv.create("image", symlinks=True)
    packages = next(Path("image").absolute().glob("lib/*/site-packages"))
    write_settings({"python": str(Path("image/bin/python").absolute())})
    asks = "python -c 'from importlib.metadata import version; print(version(\"kit\"))' > out/kit"
    write_recipe(script=f"{asks}; ls {Path.cwd()}/globbed > out/globbed")
    write_files(".", {"globbed/a": ""})
    write_files(packages, distribution("kit", "1.0"))
    build()

    shutil.rmtree(packages / "kit-1.0.dist-info")
    write_files(packages, distribution("kit", "2.0"))
    assert member(wheel_of(*build()), "kit") == "2.0\n"
    write_files(".", {"globbed/b": ""})
    assert member(wheel_of(*build()), "globbed") == "a\nb\n"


def test_a_library_that_is_grafted_through_another(build):
    libraries = Path("libraries").absolute()
    libraries.mkdir()

    def library(name, code, *flags):
        argv = ["gcc", "-shared", "-fPIC", "-xc", "-", f"-Wl,-soname,{name}", "-o", libraries / name, *flags]
        subprocess.run(argv, input=code, text=True, check=True)

    library("libinner.so.1", "int inner(void) { return 1; }")
    uses = f"-L{libraries}", f"-Wl,-rpath,{libraries}"
    library("libouter.so.1", "int inner(void); int outer(void) { return inner(); }", *uses, "-l:libinner.so.1")
    code = "int outer(void); int answer(void) { return outer(); }"
    write_recipe(script=f"gcc -shared -fPIC a.c {' '.join(uses)} -l:libouter.so.1 -o out/demo.so", files={"a.c": code})
    assert answer(build()) == 1
    library("libinner.so.1", "int inner(void) { return 2; }")
    assert answer(build()) == 2


ASSEMBLER = 'exec /usr/bin/as --defsym value={} "$@"'
ASKS_THE_ASSEMBLER = {"answer.c": 'int answer(void) { int a; __asm__("mov $value, %0" : "=r"(a)); return a; }'}


@pytest.mark.parametrize(
    "compile_it",
    [
        "gcc -fPIC -c answer.c -o answer.o",
        "echo '-fPIC -c answer.c -o answer.o' > flags; gcc @flags; rm flags",
        "their-ccache gcc -fPIC -c answer.c -o answer.o",
    ],
)
def test_another_assembler_however_the_compiler_is_reached(build, monkeypatch, compile_it):
    ccache = Path(sys.executable).with_name("ccache")
    write_program("tools/their-ccache", f'CCACHE_DIR={Path.cwd()}/theirs exec {ccache} "$@"')
    first_on_path(monkeypatch, "tools")
    write_recipe(script=f"{compile_it}; gcc -shared answer.o -o out/demo.so", files=ASKS_THE_ASSEMBLER)
    seen = []
    for value in (1, 2, 2):
        write_program("tools/as", ASSEMBLER.format(value))
        cells = build()
        seen.append((answer(cells), misses(cells), cells[0]["usage"]["cache_hits"]))
    assert seen == [(1, 1, 0), (2, 1, 0), (2, 0, 1)]


def test_a_library_that_the_assembler_loads(build):
    tools = Path("tools").absolute()
    assembler = """#include <unistd.h>
        char *definition(void);
        int main(int count, char **words) {
            char *argv[99] = {"/usr/bin/as", "--defsym", definition()};
            for (int at = 1; at < count; at++) argv[at + 2] = words[at];
            return execv(argv[0], argv);
        }"""
    write_recipe(script=compiling(f"-B{tools}"), files=ASKS_THE_ASSEMBLER)
    for value in (1, 2):
        write_files(tools, {"as.c": assembler, "value.c": f'char *definition(void) {{ return "value={value}"; }}'})
        subprocess.run(["gcc", "-shared", "-fPIC", "value.c", "-o", "libvalue.so"], cwd=tools, check=True)
        if value == 1:
            subprocess.run(["gcc", "as.c", "-L.", "-lvalue", f"-Wl,-rpath,{tools}", "-o", "as"], cwd=tools, check=True)
        assert answer(build()) == value


@pytest.mark.parametrize("program", ["bin/ptxas", "nvvm/bin/cicc", "as"])
def test_each_program_under_nvcc(build, nvcc, monkeypatch, program):
    real, toolkit = nvcc_root(Path(nvcc).resolve().parents[1]), Path("cuda").absolute()
    for folder in ("", "bin", "nvvm", "nvvm/bin"):
        (toolkit / folder).mkdir(exist_ok=True)
        for path in (real / folder).iterdir():
            if path.name not in ("bin", "nvvm", "nvcc"):
                (toolkit / folder / path.name).symlink_to(path)
    shutil.copy(real / "bin/nvcc", toolkit / "bin")
    monkeypatch.setenv("CUDA_HOME", str(toolkit))
    first_on_path(monkeypatch, toolkit)
    script = "nvcc -arch=sm_90 -Xcompiler=-fPIC -c k.cu -o k.o; nvcc -arch=sm_90 -shared k.o -o out/demo.so"
    write_recipe(script=script, files={"k.cu": "__global__ void k(float* x) { x[0] *= 2; }"}, needs="cuda")
    behind = shutil.which(program) if program == "as" else real / program
    counts = []
    for version in (1, 1, 2):
        (toolkit / program).unlink(missing_ok=True)
        write_program(toolkit / program, f'# version {version}\nexec {behind} "$@"')
        counts.append(misses(build("demo", "--arch", "sm90")))
    assert counts == [1, 0, 1]


def test_the_clang_and_the_device_libraries_under_cmakes_hip(build, rocm_image, podman):
    """The image stays, and one file is mounted over its own."""
    lists = "cmake_minimum_required(VERSION 3.21)\nproject(demo HIP)\nadd_library(demo SHARED k.hip)\n"
    kernel = "#include <hip/hip_runtime.h>\n__global__ void root(float* x) { x[0] = sqrtf(x[0]); }\n"
    script = "cmake -B b -DCMAKE_HIP_ARCHITECTURES=gfx950; make -C b; cp b/*.so out; cp ../*stats.log out/stats"
    write_recipe(script=script, files={"CMakeLists.txt": lists, "k.hip": kernel}, needs="rocm")
    find = "readlink -f $(hipconfig --hipclangpath)/clang++; find /usr/lib -name ocml.bc -type f | head -1"
    inside = [podman, "run", "--rm", "--network=none", rocm_image]
    files = subprocess.check_output([*inside, "sh", "-c", find], text=True).split()
    copies = [Path(Path(file).name).absolute() for file in files]
    for file, copy in zip(files, copies, strict=True):
        copy.write_bytes(subprocess.check_output([*inside, "cat", file]))
        copy.chmod(0o755)
    volumes = [f"--volume={copy}:{file}:ro" for file, copy in zip(files, copies, strict=True)]
    write_settings({"image": rocm_image, "engine": "podman", "engine_args": volumes}, compiler_cache={"dir": "ccache"})

    assert misses(build()) and misses(build()) == 0
    for copy in copies:
        with copy.open("ab") as file:
            file.write(bytes(4))
        assert "cache_miss" in member(wheel_of(*build()), "stats").rpartition("k.hip")[2]


def test_a_new_image_costs_one_cached_build_and_keeps_the_wheel(shelf, build, plan, image_with):
    script = "gcc -g -fPIC -I$(echo /opt/venv/lib/*/site-packages/kit) -c answer.c; gcc -shared answer.o -o out/demo.so"
    write_recipe(script=script, files=ANSWER)

    def use(files):
        write_settings({"image": image_with(files), "engine": "podman"})

    use({"kit/tile.h": tile(64)})
    (first,) = build()
    use({"kit/tile.h": tile(64), "unrelated.py": ""})
    assert plan()[0] == "build" and "image changed" in plan()[1]
    (second,) = build()
    assert (second["status"], second["wheel"], misses([second])) == ("reused", first["wheel"], 0)
    assert plan() == ("reuse", first["wheel"])
    (file,) = shelf("list", "here-gfx950", "--json").json["files"]
    assert len({result["image"] for result in file["evidence"]}) == 2
    use({"kit/tile.h": tile(128)})
    assert answer(build()) == 128


def test_a_new_address_with_the_old_hash_is_not_reused(shelf, build):
    for version in ("1", "2"):
        write_source(f"demo-{version}", f"echo {version} > out/version")
        subprocess.run(["tar", "czf", f"demo-{version}.tar.gz", f"demo-{version}"], check=True)
    digest = subprocess.check_output(["sha256sum", "demo-1.tar.gz"], text=True).split()[0]
    write_recipe(source={"url": Path("demo-1.tar.gz").absolute().as_uri(), "sha256": digest})
    build()
    write_recipe(source={"url": Path("demo-2.tar.gz").absolute().as_uri(), "sha256": digest})
    result = shelf("build", "demo", "--arch", "gfx950", code=1)
    assert "sha256" in (result.out + result.err).lower().replace("-", "")


def test_build_requirements_stay_locked_until_newer_ones_are_asked_for(build, plan, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(Path("index").absolute()))
    script = "python -c 'import shelftest_tile as t; print(t.HEADER)' > tile.h\n" + compiling("-I.")

    def release(version, value):
        make_wheel("index", "shelftest_tile", version, files={"shelftest_tile.py": f"HEADER = {tile(value)!r}"})

    release("1.0", 64)
    write_recipe(script=script, files=ANSWER, build={"requires": ["shelftest-tile"]})
    assert answer(build()) == 64
    record = json.loads(member(*published(), "shelf-build.json"))
    assert record["build_requirements"] == {"shelftest-tile": "shelftest-tile==1.0"}
    assert "shelftest-tile" in member(*published(), ".cdx.json")

    release("2.0", 128)
    Path("recipes/demo/src/edit").touch()
    assert answer(build()) == 64
    assert answer(build("demo", "--upgrade-requirements")) == 128
    assert answer(build()) == 128


def test_a_file_that_a_unit_embeds(build):
    data = Path("data").absolute()
    embeds = f'''__asm__(".data\\n.globl data\\ndata: .incbin \\"{data}\\"\\n.text");\n'''
    write_recipe(script=compiling(), files={"answer.c": embeds + "extern char data; int answer(void) { return data; }"})
    for value in (41, 42):
        data.write_bytes(bytes([value]))
        assert answer(build()) == value


@pytest.mark.parametrize("seed", [1, 2])
def test_after_any_change_the_payload_is_that_of_a_rebuild(build, monkeypatch, seed):
    chance, outside, source = random.Random(seed), Path("outside").absolute(), Path("recipes/demo/src")
    headers = ("flag", "own", "tile", "linked/far", "made")
    code = "".join(f"#include <{name}.h>\n" for name in headers)
    code += 'int answer(void) { int a; __asm__("mov $value, %0" : "=r"(a)); return a + FLAG + TILE + FAR + MADE; }\n'
    script = f"make-header > made.h; ls {outside}/globbed > out/globbed\n"
    write_recipe(script=script + compiling(f"-g -I. -I{outside}/a -I{outside}/b"), files={"answer.c": code})
    (source / "linked").symlink_to(outside / "linked")
    first_on_path(monkeypatch, "tools")

    def flag(number):
        write_files(outside, {f"{number}/flag.h": f"#define FLAG {number}\n"})
        monkeypatch.setenv("CPATH", f"{outside}/{number}")

    changes = [
        flag,
        lambda number: write_files(source, {"own.h": f"int own = {number};\n"}),
        lambda number: write_files(source, {"own.h": f"int{' ' * number}own = 1;\n"}),
        lambda number: write_files(outside, {"b/tile.h": tile(number)}),
        lambda number: write_files(outside, {"linked/far.h": f"#define FAR {number}\n"}),
        lambda number: write_files(outside, {f"globbed/{number}": ""}),
        lambda number: write_program("tools/make-header", f"echo '#define MADE {number}'"),
        lambda number: write_program("tools/as", ASSEMBLER.format(number)),
    ]
    for change in changes:
        change(1)
    changes.append(lambda number: write_files(outside, {"a/tile.h": tile(number)}))
    before = payload(wheel_of(*build()))
    for number, change in enumerate(chance.sample(changes, 4), 2):
        change(number)
        now = payload(wheel_of(*build()))
        assert now != before
        assert now == payload(wheel_of(*build("demo", "--rebuild", "--no-publish", "--store", "empty")))
        before = now
