"""GitHub Actions: the matrix, the job summary and the example workflows."""

import subprocess
from pathlib import Path

from tests.helpers.projects import EXAMPLES, PYTHON, write_recipe, write_settings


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
