"""A user's work in a build tree stays, and a long log is streamed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.projects import write_recipe, write_settings


@pytest.fixture
def failed(build):
    write_settings(work_dir="work")
    write_recipe(script="test -e mended; touch out/x")
    (cell,) = build(code=1)
    return cell["id"], Path(cell["failure"]["tree"], "source")


def test_a_tree_that_somebody_edited_stays(shelf, build, failed):
    cell, source = failed
    shelf("shell", cell, "--", "touch", "mended")

    assert Path(build(code=1)[0]["failure"]["tree"]) != source.parent
    build("demo", "--source", source)
    assert "somebody has edited" in shelf("clean", "trees").err

    assert list(Path("work").glob("demo*")) == [source.parent.relative_to(Path.cwd())] and (source / "mended").exists()


def test_a_tree_that_was_only_looked_at_is_replaced_unless_it_is_the_source(shelf, build, failed):
    cell, source = failed
    shelf("shell", cell, "--", "cat", "build.sh")
    assert build("demo", "--source", source, code=1)[0]["failure"]["phase"] == "compile"
    build(code=1)
    assert len(list(Path("work").glob("demo*"))) == 1


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_a_long_log_is_printed_in_little_memory(build, flags):
    write_recipe()
    (cell,) = build()
    with Path(cell["log"]).open("ab") as log:
        log.writelines(['é " line\n'.encode() * 100_000] * 120)
    size = Path(cell["log"]).stat().st_size
    argv = ["prlimit", f"--data={size}", sys.executable, "-m", "shelf", "logs", cell["id"], *flags]
    with Path("printed").open("w") as printed:
        subprocess.run(argv, stdout=printed, check=True)
    Path(cell["log"]).unlink()

    assert Path("printed").stat().st_size >= size
    assert not flags or json.loads(Path("printed").read_text())["log"].endswith('é " line\n')
