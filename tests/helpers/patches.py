"""A small upstream with releases, and recipes that patch it."""

import difflib
import tempfile
from pathlib import Path
from types import SimpleNamespace

from shelf.building.compile.prepare import lay_out_source
from shelf.config.catalog import load_recipe
from shelf.config.settings import load_settings
from shelf.sources.cache import SourceCache
from shelf.sources.patches import needed_patches
from tests.helpers.projects import commit_all, git

TREE = Path(".shelf/edit/demo")
RECIPE = Path("recipes/demo/recipe.toml")
LINES = "".join(f"line {number}\n" for number in range(1, 41))


def text_with(**changes):
    """LINES, in which `at7="x"` makes line 7 read x."""
    text = LINES
    for key, new in changes.items():
        text = text.replace(f"line {key.removeprefix('at')}\n", f"{new}\n")
    return text


def diff_of(name="a.txt", base=LINES, **changes):
    lines = difflib.unified_diff(base.splitlines(True), text_with(**changes).splitlines(True), f"a/{name}", f"b/{name}")
    return "".join(lines)


def put(folder, files):
    """None deletes a file."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())


def release(tag, files, folder="upstream"):
    put(folder, files)
    commit = commit_all(folder)
    git(folder, "tag", tag)
    return commit


def recipe_with(source="", files=None, pin='git = "../../upstream"\nrev = "v1"\n'):
    put(RECIPE.parent, {"recipe.toml": f'name = "demo"\n\n[source]\n{pin}{source}', **(files or {})})


def commit(message, files, *flags, tree=TREE):
    put(tree, files)
    git(tree, "add", "--all")
    git(tree, "commit", "--allow-empty", f"--message={message}", *flags)


def subjects(tree=TREE):
    return git(tree, "log", "--reverse", "--format=%s", "pinned..").splitlines()


def files_in(folder):
    paths = (
        path for path in Path(folder).rglob("*") if path.is_file() and ".git" not in path.relative_to(folder).parts
    )
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def project_files():
    return files_in("recipes") | files_in("patches") | {"shelf.toml": Path("shelf.toml").read_bytes()}


def as_built(name="demo", toolchain="here", arch="gfx950", **versions):
    """The files that a build would compile."""
    settings = load_settings()
    recipe, sources = load_recipe(name, settings, toolchain, arch), SourceCache(settings.cache)
    cell = SimpleNamespace(recipe=recipe, source=sources.pin(recipe), patches=needed_patches(recipe, versions))
    with tempfile.TemporaryDirectory() as folder:
        return files_in(lay_out_source(sources, cell, Path(folder))[0])


def changes(result):
    return {patch["name"]: patch["change"] for patch in result.json["patches"]}
