"""GitHub Actions: the matrix, the job summary and the example workflows."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.helpers.patches import LINES, diff_of, recipe_with, release, text_with
from tests.helpers.projects import EXAMPLES, PYTHON, commit_all, git, write_program, write_recipe, write_settings
from tests.rig import conda


@pytest.mark.usefixtures("build_host")
def test_the_matrix_has_a_job_for_each_missing_build(shelf):
    write_settings(github={"runners": {"MI300X": ["big", "mi300"]}})
    write_recipe()
    write_recipe("shared", varies=["python"])
    plan = ("plan", "demo", "shared", "--arch", "gfx950,gfx942", "--format", "github")

    jobs = shelf(*plan, "--save", "plan.json").json["include"]

    assert [(job["only"].replace(f"/{PYTHON}", ""), job["runner"]) for job in jobs] == [
        ("demo/here-gfx950", ["self-hosted", "gfx950"]),
        ("demo/here-gfx942", ["big", "mi300"]),
        ("shared/here-gfx950,shared/here-gfx942", ["self-hosted", "gfx950"]),
    ]
    for job in jobs:
        shelf("build", "--plan", "plan.json", "--only", job["only"])
    assert shelf(*plan).out == '{"include": []}\n'


def test_the_job_summary_keeps_a_compilers_output_as_text(build, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    write_recipe(script="echo 'a.c:1:1: error: <script>`x`</pre>'; false")

    build(code=1)

    summary = Path("summary.md").read_text()
    assert f"<td>demo/here-gfx950/{PYTHON}</td><td>failed</td>" in summary
    assert "&lt;script&gt;" in summary and "<script>" not in summary


def test_the_example_workflows_pass_actionlint(actionlint):
    folder = EXAMPLES / "github"
    argv = [actionlint, "-config-file", folder / "actionlint.yaml", *folder.glob("*.yml")]

    done = subprocess.run(argv, capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (0, "")


def test_the_weekly_workflows_scripts_push_a_bump_once(tmp_path, monkeypatch):
    """`gh` is a stand-in that notes its arguments."""
    workflow = (EXAMPLES / "github/weekly.yml").read_text()
    find, *bump = map(textwrap.dedent, re.findall(r"run: \|\n((?: {10}.*\n)+)", workflow))
    jq = conda.program("jq", "jq")
    release("v1", {"a.txt": LINES})
    release("v2", {"a.txt": text_with(at20="twenty")})
    git(".", "init", "--bare", "origin")
    Path("project").mkdir()
    monkeypatch.chdir("project")
    write_settings()
    pin = f'git = "{tmp_path}/upstream"\nrev = "v1"\n'
    recipe_with(files={"1.patch": diff_of(at3="three"), "2.patch": diff_of(at20="twenty")}, pin=pin)
    start = commit_all(".")
    git(".", "remote", "add", "origin", tmp_path / "origin")
    write_program(
        "../bin/gh", 'if [ $2 = list ]; then ls .. | grep -c ^request; else { echo "$@"; cat; } >> ../request; fi; :'
    )
    path = os.pathsep.join(
        map(str, [tmp_path / "bin", Path(sys.executable).parent, Path(jq).parent, os.environ["PATH"]])
    )
    env = os.environ | {"PATH": path, "RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(tmp_path / "output")}

    subprocess.run(["bash", "-ec", find], env=env, check=True)
    (found,) = json.loads((tmp_path / "output").read_text().removeprefix("pins="))
    for _week in range(2):
        git(".", "reset", "--hard", start)
        subprocess.run(["bash", "-ec", "".join(bump)], env=env | {"PIN": json.dumps(found)}, check=True)

    changed = git("../origin", "diff", "--name-status", start, "bump/demo-v2").split()
    assert changed == ["D", "recipes/demo/2.patch", "M", "recipes/demo/recipe.toml"]
    request = (tmp_path / "request").read_text()
    assert request.count("--title Moved demo from v1 to v2") == 1 and "taken upstream" in request
