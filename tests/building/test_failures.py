"""Each kind of failure, made for real, and what the screen says of it."""

import os
import pty
import shlex
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.helpers.projects import (
    LIBRARY,
    PYTHON,
    compiles,
    counting,
    processes_with,
    published,
    start_shelf,
    wait_until,
    write_recipe,
)

pytestmark = pytest.mark.usefixtures("build_host")

CELL = f"demo/here-gfx950/{PYTHON}"
NOISE = "i=0; while [ $i -lt 300 ]; do echo \"g++ $(seq -s ' ' 2000)\"; i=$((i+1)); done"
BROKEN = f"echo 'int f(void) {{ return oops; }}' > a.c; gcc -c a.c || {{ {NOISE}; exit 1; }}"
GREEDY = "echo 'int a[1<<26] = {[0 ... (1<<26)-1] = 1};' > big.c; (ulimit -v 200000; gcc -S big.c -o /dev/null)"
QUOTES_OOM = "echo 'int a = oops; // Cannot allocate memory' > a.c; gcc -c a.c"
FETCHING = "python -c \"import socket; socket.create_connection(('127.0.0.1', 9))\""


@pytest.mark.parametrize(
    ("recipe", "heading", "cause"),
    [
        ({"script": BROKEN}, "compile: compiler", "a.c:1:22: error:"),
        ({"script": QUOTES_OOM}, "compile: compiler", "a.c:1:9: error:"),
        ({"script": GREEDY}, "compile: out of memory", "memory"),
        ({"script": "kill -9 $$"}, "compile: out of memory", "SIGKILL"),
        ({"script": "echo 'int a;' > a.c; gcc -S a.c -o /dev/full"}, "compile: disk full", "No space left"),
        ({"script": FETCHING}, "compile: network", "Connection refused"),
        ({"script": "sleep 600", "build": {"timeout": "1s"}}, "compile: time limit", "had not ended after 1s"),
        ({"source": {"path": "src", "patches": {"files": "NAME", "old": "x", "new": "y"}}}, "patch", "finds no 'x'"),
    ],
)
def test_the_last_lines_say_what_failed_and_how_to_go_on(shelf, recipe, heading, cause):
    write_recipe(**recipe)

    ending = shelf("build", "demo", "--arch", "gfx950", code=1).err.rpartition("\n\n")[2]

    assert ending.startswith(f"{CELL} failed in {heading}\n")
    assert cause in ending and len(ending) < 4000 and "--env-dir" not in ending
    steps = dict(line.strip().split(":", 1) for line in ending.splitlines()[-3:] if ":" in line)
    assert cause in Path(steps["log"].strip()).read_text()
    assert shelf(*shlex.split(steps["continue"])[1:], "--json", code=1).json["cells"][0]["id"] == CELL


def test_out_of_memory_is_tried_once_more_with_fewer_jobs(build):
    write_recipe(script=counting(f"[ $MAX_JOBS -le 2 ] || {{ {GREEDY}; }}\n{LIBRARY}"), build={"memory_per_job": "1MB"})

    (cell,) = build("demo", "--jobs", "4")

    assert (cell["status"], cell["usage"]["jobs"], compiles()) == ("built", 2, 2)


def test_a_failed_link_keeps_tree_and_log_and_a_retry_compiles_nothing(shelf, build, monkeypatch, tmp_path):
    sources = {f"k{number}.c": f"int k{number}(void) {{ return {number}; }}" for number in range(50)}
    script = "for file in k*.c; do gcc -fPIC -c $file; done; gcc -shared k*.o $EXTRA -o out/demo.so"
    write_recipe("fine")
    write_recipe(script=script, files=sources, build={"env": {"EXTRA": "-lnonesuch"}})

    failed, fine = build("demo", "fine", code=1)

    assert (fine["status"], failed["failure"]["kind"]) == ("built", "compiler")
    assert "cannot find -lnonesuch" in failed["failure"]["message"]
    inside = start_shelf("shell", CELL, "--", "sh", "-c", "echo $EXTRA k49.*", stdin=subprocess.DEVNULL)
    assert inside.communicate()[0] == "-lnonesuch k49.c k49.o\n"
    with monkeypatch.context() as another_machine:
        another_machine.setenv("SHELF_CACHE_DIR", str(tmp_path / "other cache"))
        assert "cannot find -lnonesuch" in shelf("logs", "demo").out
        assert f"Did you mean {CELL}?" in shelf("logs", CELL.replace("demo", "dmeo"), code=2).err

    write_recipe(script=script, files={**sources, "k7.c": "int k7(void) { return -7; }"})
    usage = build()[0]["usage"]
    assert (usage["cache_hits"], usage["cache_misses"]) == (49, 1)
    assert not Path(failed["failure"]["tree"]).exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_compilers_end_with_shelf_and_the_store_stays_sound(shelf, how):
    word = uuid.uuid4().hex
    write_recipe(script=f"setsid sh -c 'touch \"{Path.cwd()}/started\"; sleep 600; : {word}'")
    process = start_shelf("build", "demo", "--arch", "gfx950")
    wait_until(Path("started").exists)
    shelf("clean", "trees")
    assert "a running build" in shelf("clean", "all", code=1).err
    (pid,) = processes_with(word)
    assert Path(f"/proc/{pid}/cwd/build.sh").exists()

    process.send_signal(how)

    process.communicate()
    assert process.returncode == (-how if how == signal.SIGKILL else 130)
    wait_until(lambda: not processes_with(word))
    assert not published()
    shelf("fsck")


def test_clean_shows_and_frees_only_what_shelf_made(shelf, build, monkeypatch, tmp_path):
    monkeypatch.setenv("SHELF_WORK_DIR", str(tmp_path))
    write_recipe(script="false")
    tree = Path(build(code=1)[0]["failure"]["tree"])

    sizes = {kind["kind"]: kind["size"] for kind in shelf("clean", "--json").json["kinds"]}
    shelf("clean", "trees", "--older-than", "1h")
    assert sizes["trees"] > 0 and tree.exists()
    shelf("clean", "trees")

    assert not tree.exists() and Path("recipes").exists()
    assert "Did you mean trees?" in shelf("clean", "tree", code=2).err


def test_a_terminal_gets_a_live_table_with_ninjas_count():
    seen = Path("seen").absolute()
    write_recipe(script=f"echo '[7/50] hipcc'; until [ -e '{seen}' ]; do sleep 0.05; done; touch out/x")
    screen, terminal = pty.openpty()
    argv = [sys.executable, "-m", "shelf", "build", "demo", "--arch", "gfx950"]
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(argv, stdout=terminal, stderr=terminal, stdin=subprocess.DEVNULL, env=env):
        shown = b""
        while b"pip install" not in shown:
            shown += os.read(screen, 1 << 16)
            if b"[7/50]" in shown:
                seen.touch()

    assert all(part in shown for part in (b"PHASE", b"compile", CELL.encode(), b"\x1b["))


def test_the_shell_completes_recipes():
    env = {**os.environ, "_SHELF_COMPLETE": "complete_bash", "COMP_WORDS": "shelf build ap", "COMP_CWORD": "2"}

    assert start_shelf(env=env).communicate()[0].split() == ["apex"]
