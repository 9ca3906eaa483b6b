"""A patch is applied, or is provably in the source, or fails; and git does not take it for the user's change."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from shelf.config.catalog import load_recipe
from shelf.config.recipe import Patch
from shelf.config.settings import load_settings
from shelf.sources.clean_tree import kept_clean
from shelf.sources.patches import PatchFailed, apply_patch, needed_patches, patch_digest, patch_name
from tests.helpers.projects import write_recipe
from tests.helpers.stand_ins import write_files
from tests.rig.downloads import pypi_tree
from tests.sources.test_sources import git

CODE = "// é\nint tile() {\n  int n;\n  return 32;\n}\n// end\n\n"
FIXED = CODE.replace("32", "64")
HUNK = "@@ -1,7 +1,7 @@\n // é\n int tile() {\n   int n;\n-  return 32;\n+  return 64;\n }\n // end\n \n"
DIFF = f"diff --git a/a.c b/a.c\n--- a/a.c\n+++ b/a.c\n{HUNK}"
ADD = "--- /dev/null\n+++ b/{}\n@@ -0,0 +1 @@\n+new\n"
REMOVE = "--- a/{}\n+++ /dev/null\n@@ -1 +0,0 @@\n-old\n"


@pytest.fixture
def tree(tmp_path):
    write_files(tmp_path / "tree", {"a.c": CODE})
    return tmp_path / "tree"


def diff(content, **keys):
    Path("fix.patch").write_bytes(content.encode() if isinstance(content, str) else content)
    return Patch(file=str(Path("fix.patch").absolute()), **keys)


def replacement(old="return 32;", new="return 64;", files="a.c", **keys):
    return Patch(files=[files], old=old, new=new, **keys)


def apply(patch, tree):
    return apply_patch(patch, tree, print)


SAVED = {
    "clean": DIFF,
    "no final newline": DIFF[:-1],
    "trimmed end": DIFF.rstrip(),
    "spaces after names": DIFF.replace("a.c\n", "a.c  \n"),
    "CRLF and a byte-order mark": DIFF.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": DIFF.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": f"\ufeff{DIFF}".encode("utf-16-be"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_diff_is_the_same_however_it_was_saved(tree, form):
    digest = patch_digest(diff(DIFF))
    patch = diff(SAVED[form])

    assert (apply(patch, tree), apply(patch, tree)) == ("applied", "already in the source")
    assert (tree / "a.c").read_text() == FIXED and patch_digest(patch) == digest


def test_a_diff_in_latin_1_keeps_its_bytes(tree):
    (tree / "a.c").write_text(CODE, "latin-1")
    apply(diff(DIFF.encode("latin-1")), tree)
    assert (tree / "a.c").read_text("latin-1") == FIXED


def test_what_git_format_patch_writes_is_applied(tree):
    origin = repository(Path("origin"), {"a.c": CODE, "old name": "x\n"})
    write_files(origin, {"a.c": FIXED, "blob": "\0\1", "no newline": "-- "})
    (origin / "old name").rename(origin / "new name")
    git(origin, "add", ".")
    git(origin, "commit", "-m", "Fix\n\n- a list\n+ and more")
    (tree / "old name").write_text("x\n")

    assert apply(diff(git(origin, "format-patch", "-1", "--stdout")), tree) == "applied"
    assert {path.name: path.read_text() for path in tree.iterdir()} == {
        "a.c": FIXED,
        "blob": "\0\1",
        "no newline": "-- ",
        "new name": "x\n",
    }


UNREADABLE = {
    "empty": "",
    "a web page": "<html>Sign in</html>",
    "cut short": DIFF[: DIFF.index("+  return")],
    "a line added by hand": DIFF + "+int more;\n",
    "a binary left out": DIFF + "Binary files a/blob and b/blob differ\n",
    "half of UTF-16": DIFF.encode("utf-16")[:-1],
}


@pytest.mark.parametrize("form", UNREADABLE)
def test_a_diff_that_cannot_be_read_fails_though_it_is_optional(tree, form):
    with pytest.raises(PatchFailed, match="cannot be read as a unified diff"):
        apply(diff(UNREADABLE[form], optional=True), tree)
    assert (tree / "a.c").read_text() == CODE


def test_the_new_text_in_another_function_proves_nothing(tree):
    (tree / "a.c").write_text("int tile()\n{\nreturn 32u;\n}\nint warp()\n{\nreturn 64;\n}\nint end;\n")
    vague = diff("--- a/a.c\n+++ b/a.c\n@@ -2,3 +2,3 @@\n {\n-return 32;\n+return 64;\n }\n")

    for patch in (replacement(), vague):
        with pytest.raises(PatchFailed, match="Update the patch"):
            apply(patch, tree)
        assert apply(patch.model_copy(update={"optional": True}), tree) == "does not match"


def test_a_diff_with_its_context_is_found_in_the_source_though_it_has_moved(tree):
    (tree / "a.c").write_text("\n" * 20 + FIXED)
    assert apply(diff(DIFF.replace("-1,7 +1,7", "-5,7 +5,7")), tree) == "already in the source"


def test_a_replacement_that_adds_text_adds_it_once(tree):
    (tree / "a.c").write_text("cc -O2 -g\ncc -O2\n")
    patch = replacement("-O2", "-O2 -g")

    assert (apply(patch, tree), apply(patch, tree)) == ("applied", "already in the source")
    assert (tree / "a.c").read_text() == "cc -O2 -g\ncc -O2 -g\n"


def test_a_replacement_of_lines_matches_a_file_with_crlf(tree):
    (tree / "a.c").write_text(CODE, newline="\r\n")
    apply(replacement("32;\n}", "64;\n}"), tree)
    assert (tree / "a.c").read_bytes() == FIXED.replace("\n", "\r\n").encode()


def test_the_patches_beside_a_recipe():
    folder = write_recipe(option={"fast": {"source": {"extra_patches": ["fast.diff"]}}})
    for name in ("1.patch", "2.diff", "3.PATCH", "._1.patch", ".#1.patch", "1.patch.orig", "fast.diff"):
        (folder / name).write_text(DIFF)

    def names(*options):
        return [
            patch_name(patch) for patch in needed_patches(load_recipe("demo", load_settings(), options=options), {})
        ]

    assert names() == ["1.patch", "2.diff", "3.PATCH"]
    assert names("fast") == [*names(), "fast.diff"]


def test_a_version_of_any_form_decides_when_or_fails():
    write_recipe(source={"path": "src", "patches": [{"files": "a.c", "old": "a", "when": {"rocm": ">=7"}}]})
    recipe = load_recipe("demo", load_settings())

    for version, count in {"7.0.51831-a3e329ad8": 1, "7.0.0a0": 1, "6.4": 0, "": 0}.items():
        assert len(needed_patches(recipe, {"rocm": version})) == count
    with pytest.raises(PatchFailed, match="cannot tell"):
        needed_patches(recipe, {"rocm": "nightly"})


def repository(folder, files):
    write_files(folder, files)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "first")
    return folder


@pytest.fixture
def tagged(tmp_path):
    """A copy, as a build gets, of a repository at v1.4.0 with a submodule."""
    repository(tmp_path / "inner", {"a.c": CODE})
    origin = repository(tmp_path / "origin", {"a.c": CODE, "gone": "old\n", "mine": "old\n"})
    git(origin, "submodule", "add", "../inner", "inner")
    git(origin, "commit", "-m", "second")
    git(origin, "tag", "--annotate", "v1.4.0", "-m", "v1.4.0")
    return shutil.copytree(origin, tmp_path / "tagged", symlinks=True)


def versions(tree):
    """As the real setuptools-scm, versioneer and git give them."""
    script = """
import setuptools_scm, versioneer
print(setuptools_scm.get_version())
print(versioneer.render(versioneer.git_pieces_from_vcs("v", ".", False), "pep440")["version"])
"""
    env = os.environ | {"PYTHONPATH": str(pypi_tree("setuptools-scm", "versioneer"))}
    done = subprocess.run([sys.executable, "-c", script], cwd=tree, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [*done.stdout.split(), git(tree, "describe", "--dirty")]


def test_no_patch_and_no_further_source_makes_a_tagged_tree_dirty(tagged):
    head = git(tagged, "rev-parse", "HEAD")
    with kept_clean(tagged, [tagged / "third_party/kit"]):
        repository(tagged / "third_party/kit", {"a.c": CODE})
    apply(diff(DIFF + ADD.format("added.py") + ADD.format("inner/added.py") + REMOVE.format("gone")), tagged)
    apply(replacement(files="**/a.c"), tagged)
    apply(replacement("int n;", "int m;"), tagged)

    assert versions(tagged) == ["1.4.0", "1.4.0", "v1.4.0"]
    for folder in (tagged, tagged / "inner", tagged / "third_party/kit"):
        assert git(folder, "status", "--porcelain") == "" and "64" in (folder / "a.c").read_text()
    assert git(tagged, "rev-parse", "HEAD") == head and not (tagged / "gone").exists()
    assert git(tagged, "ls-files", "--others", "--ignored", "--exclude-standard") == ""


def test_a_further_source_in_the_place_of_a_submodule_leaves_the_tree_clean(tagged):
    git(tagged, "submodule", "deinit", "inner")
    with kept_clean(tagged, [tagged / "inner"]):
        repository(tagged / "inner", {"other.c": ""})

    assert git(tagged, "describe", "--dirty") == "v1.4.0" and git(tagged, "status", "--porcelain") == ""


@pytest.mark.parametrize("edited", ["mine", "a.c", "inner/a.c"])
def test_the_users_own_changes_stay_visible(tagged, edited):
    with (tagged / edited).open("a") as file:
        file.write("// mine\n")
    (tagged / "notes").touch()

    apply(replacement(files="**/a.c"), tagged)
    apply(diff(ADD.format("added.py")), tagged)

    assert git(tagged, "describe", "--dirty") == "v1.4.0-dirty"
    assert "?? notes" in git(tagged, "status", "--porcelain")


def test_a_repository_outside_the_tree_is_left_alone(tree):
    theirs = repository(Path("theirs").absolute(), {"a.c": CODE})
    (tree / ".git").write_text(f"gitdir: {theirs}/.git\n")

    assert apply(replacement(), tree) == "applied"
    assert git(theirs, "ls-files", "-v") == "H a.c"
