"""shelf as users get it: installed outside the checkout, with no extras."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.projects import write_recipe, write_settings

ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")


def run(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def from_a_wheel():
    run(sys.executable, "-m", "build", "--installer=uv", "--outdir=dist", ROOT)  # through the sdist
    return next(Path("dist").glob("*.whl")).absolute()


def from_git():
    for name in ("shelf", "index", "recipes"):
        shutil.copytree(ROOT / name, Path("clone", name))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, "clone")
    for arguments in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=t@example.invalid", "commit", "-m."],
    ):
        run("git", *arguments, cwd="clone")
    return f"git+{Path('clone').absolute().as_uri()}"


@pytest.mark.parametrize("origin", [from_a_wheel, from_git])
@pytest.mark.usefixtures("build_host")
def test_an_installed_shelf_lists_its_recipes_and_builds(origin):
    run(UV, "venv", "--python", sys.executable, "venv")
    run(UV, "pip", "install", "--python", "venv", origin())
    write_settings()
    write_recipe()

    listed = json.loads(run("venv/bin/shelf", "recipes", "--json"))["recipes"]
    built = json.loads(run("venv/bin/shelf", "build", "demo", "--arch", "gfx950", "--json"))["cells"]

    shipped = {recipe["name"]: Path(recipe["folder"]) for recipe in listed if recipe["shipped"]}
    assert shipped.keys() == {file.parent.name for file in ROOT.glob("recipes/*/recipe.toml")}
    assert (shipped["apex"] / "smoke.py").is_file() and shipped["apex"].is_relative_to(Path("venv").absolute())
    assert built[0]["status"] == "built"
    without_extra = subprocess.run(["venv/bin/shelf", "serve"], capture_output=True, text=True)
    assert (without_extra.returncode, "serve]" in without_extra.stderr) == (2, True)


def test_help_imports_nothing_heavy():
    loaded = run(sys.executable, "-c", "import sys, shelf.cli.app; print(*sys.modules)").split()

    assert not {"boto3", "pydantic", "jinja2", "requests", "elftools"}.intersection(loaded)


def test_a_build_imports_no_client_until_it_downloads():
    modules = "shelf.cli.commands.build, shelf.cli.build_run"
    loaded = run(sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)").split()

    assert not {"boto3", "requests", "pypi_simple"}.intersection(loaded)
