"""`shelf edit`: patches become commits, and commits become patches."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from shelf.support.hashing import file_digest
from tests.helpers.patches import (
    LINES,
    RECIPE,
    TREE,
    as_built,
    changes,
    commit,
    diff_of,
    files_in,
    project_files,
    put,
    recipe_with,
    release,
    subjects,
    text_with,
)
from tests.helpers.projects import commit_all, git, member, wheel_of, write_program, write_settings, write_source

MAIL = """\
From: A Porter <porter@example.invalid>
Date: Mon, 1 Jan 2024 10:00:00 +0000
Subject: [PATCH 1/2] Mend
 three

Why.
"""
ONE = f"{MAIL}---\n a.txt | 2 +-\n\n{diff_of(at3='three')}-- \n2.39.5\n"
TWO = diff_of(at20="twenty").replace("\n", "\r\n")
LISTED = """\
patches = [  # in this order
    # For the old compiler.
    "one.patch",
    { file = "two.patch", when = { python = ">=3" } },  # sent upstream
    { files = "*.txt", old = "line 38", new = "last" },
    { files = "*.txt", old = "absent", new = "", optional = true },
]
"""


@pytest.fixture
def upstream():
    return release("v1", {"a.txt": LINES, "b.txt": "b\n"})


@pytest.fixture
def opened(shelf, upstream):
    recipe_with(LISTED, {"one.patch": ONE, "two.patch": TWO})
    return shelf("edit", "demo")


@pytest.fixture
def save(shelf):
    return lambda *flags: changes(shelf("edit", "demo", "--save", "--json", *flags))


def rebase(script):
    """`script` is sed's, for the list of `git rebase -i`."""
    git(TREE, "-c", f"sequence.editor=sed -i '{script}'", "rebase", "-i", "pinned")


def test_each_patch_is_a_commit_on_upstreams_history_and_saving_them_changes_nothing(shelf, opened, upstream):
    before = project_files()

    assert subjects() == ["Mend three", "two.patch", "Replace 'line 38' in *.txt"]
    assert git(TREE, "log", "-1", "--format=%an %as %b", "HEAD~2") == "A Porter 2024-01-01 Why."
    assert git(TREE, "rev-parse", "pinned^") == upstream and git(TREE, "status", "--porcelain") == ""
    assert files_in(TREE) == as_built(python="3.12")
    assert "when python>=3" in opened.out and "does not match" in opened.out
    assert "No file has changed" in shelf("edit", "DEMO", "--save").out and project_files() == before


def test_only_the_amended_patch_is_written_and_it_keeps_its_terms(opened, save):
    before = project_files()
    rebase("2s/pick/edit/")
    commit("Another subject", {"a.txt": text_with(at3="three", at20="TWENTY")}, "--amend")
    git(TREE, "rebase", "--continue")

    assert list(save().values()) == ["kept", "rewritten", "kept", "kept"]
    assert [name for name, data in project_files().items() if data != before[name]] == ["demo/two.patch"]
    assert files_in(TREE) == as_built(python="3.12") and b"TWENTY" not in as_built()["a.txt"]
    assert set(save().values()) == {"kept"}


def test_comments_go_with_their_patches_when_those_are_moved_dropped_and_added(opened, save):
    rebase("1d;2{h;d};3G")
    commit("Mend b: it's “wrong”", {"b.txt": "B\n"})

    assert save()["one.patch"] == "dropped" and not RECIPE.with_name("one.patch").exists()
    assert RECIPE.read_text().endswith("""\
patches = [  # in this order
    { files = "*.txt", old = "line 38", new = "last" },
    { file = "two.patch", when = { python = ">=3" } },  # sent upstream
    { files = "*.txt", old = "absent", new = "", optional = true },
    "0001-mend-b-it-s-wrong.patch",
]
""")
    assert files_in(TREE) == as_built(python="3.12")


def test_a_header_as_people_write_it_gives_a_commit(shelf, save, upstream):
    headers = {
        "From: =?UTF-8?q?Ren=C3=A9?= <r@example.invalid>\nSubject: =?UTF-8?q?Caf=C3=A9?=\n\n": "René Café",
        'From: "Porter, Ann" <a@example.invalid>\nSubject: Thé\nDate: Monday\n\nÇa.\n': "Porter, Ann Thé Ça.",
        "From: <\nDate: 1 Jan 1900 00:00 +0000\nSubject: Old\nNo empty line.\n": "shelf Old No empty line.",
        "Description: as Debian has it\n": "shelf 3.patch Description: as Debian has it",
    }
    files = {f"{n}.patch": header + diff_of(**{f"at{n * 10 + 4}": "x"}) for n, header in enumerate(headers)}
    recipe_with(files=files)
    shelf("edit", "demo")

    log = git(TREE, "log", "--reverse", "-z", "--format=%an %B", "pinned..").strip("\0").split("\0")
    assert [" ".join(entry.split()) for entry in log] == list(headers.values())
    assert set(save().values()) == {"kept"}


def test_an_amended_replacement_becomes_a_diff(opened, save):
    commit("Mend the end", {"b.txt": "B\n"}, "--amend")

    assert save()["0001-mend-the-end.patch"] == "rewritten"
    assert files_in(TREE) == as_built(python="3.12")


def test_any_change_that_git_can_hold_comes_back_from_its_patch(shelf, save):
    files = {"a.txt": LINES, "dos.bat": "a\r\nb\r\n", "latin": b"caf\xe9\n", "run.sh": "", "gone": "x", "data": b"\0\1"}
    release("v1", files | {".gitattributes": "*.txt text\ndata -diff\n", ".gitignore": "*.gen\n"})
    recipe_with()
    shelf("edit", "demo")
    put(TREE, {"kept.gen": "x\n"})
    git(TREE, "add", "--force", "kept.gen")
    (TREE / "run.sh").chmod(0o755)
    (TREE / "link").symlink_to("latin")
    commit("Rename", {"a.txt": None, "sub dir/é.txt": text_with(at1="one"), "gone": None, "empty": ""})
    commit("Nothing", {})
    commit("Bytes", {"dos.bat": "a\r\nnew\r\nb\r\n", "latin": b"th\xe9", "data": bytes(range(256))})
    commit(f"Bytes\n\nAs in:\n---\n{diff_of(at9='no')}Binary files a and b differ", {"empty": "-- \n"})

    assert list(save()) == ["0001-rename.patch", "0002-bytes.patch", "0003-bytes.patch"]
    assert "patches" not in RECIPE.read_text() and as_built() == files_in(TREE)
    saved = git(TREE, "rev-parse", "HEAD^{tree}")
    shelf("edit", "demo", "--into", "again")
    assert git("again", "rev-parse", "HEAD^{tree}") == saved and subjects("again") == ["Rename", "Bytes", "Bytes"]
    git("again", "switch", "--detach", "pinned")
    git("again", "am", "--keep-cr", *sorted(Path.cwd().glob("recipes/demo/*.patch")))
    assert git("again", "rev-parse", "HEAD^{tree}") == saved


def test_submodules_and_further_sources_are_patched_like_any_file(shelf, save):
    release("v1", {"inner.txt": LINES}, "inner")
    release("v0", {"a.txt": LINES})
    git("upstream", "submodule", "add", "../inner", "third/inner")
    release("v1", {})
    extra = f'[[source.extra]]\ngit = "../../kit"\nrev = "{release("v1", {"kit.h": "kit"}, "kit")}"\ninto = "kit"\n'
    extra = extra.replace("../../kit", str(Path("kit").absolute()))
    recipe_with(extra, {"inner.patch": diff_of("third/inner/inner.txt", at3="three")})
    shelf("edit", "demo")
    commit("Mend all", {"third/inner/inner.txt": text_with(at3="three", at30="x"), "kit/kit.h": "KIT"})

    assert save() == {"inner.patch": "kept", "0001-mend-all.patch": "added"}
    assert tomllib.loads(RECIPE.read_text())["source"]["patches"] == ["inner.patch", "0001-mend-all.patch"]
    assert as_built() == files_in(TREE) and as_built()["kit/kit.h"] == b"KIT"


@pytest.mark.parametrize("kind", ["url", "archive", "folder", "folder in a repository"])
def test_the_other_kinds_of_source(shelf, save, kind):
    put("work/demo-1.0", {"a.txt": LINES, "unique": str(Path.cwd())})
    archive = Path(shutil.make_archive("demo-1.0", "zip", "work"))
    pins = {
        "url": f'url = "{archive.as_uri()}"\nsha256 = "{file_digest(archive)}"\n',
        "archive": f'path = "{archive}"\n',
    }
    if kind == "folder in a repository":
        commit_all("work")
    recipe_with(files={"1.patch": ONE}, pin=pins.get(kind, 'path = "../../work/demo-1.0"\n'))
    shelf("edit", "demo")
    put(TREE, {"new.h": "new\n"})

    assert save("-m", "Add a header") == {"1.patch": "kept", "0001-add-a-header.patch": "added"}
    assert as_built() == files_in(TREE) and not Path("work/demo-1.0/new.h").exists()


def test_a_shipped_recipes_patches_go_into_the_project_for_that_vendor_alone(shelf, monkeypatch, upstream):
    layers = '[vendor.cuda]\nsource.rev = "other"\nsource.patches = []\n'
    recipe_with(f'patches = ["one.patch", {{ files = "b.txt", old = "b", new = "c" }}]\n{layers}', {"one.patch": ONE})
    Path("recipes").rename("shipped")
    shutil.copy(Path(__file__).parents[2] / "recipes/toolchains.toml", "shipped")
    for module in ("config.settings", "config.catalog", "config.places", "patching.project_files"):
        monkeypatch.setattr(f"shelf.{module}.shipped_recipes", lambda: Path("shipped").absolute())
    before = files_in("shipped")
    assert "--arch" in shelf("edit", "demo", code=2).err
    shelf("edit", "demo", "--arch", "MI355X")

    commit("Add", {"new": "1\n"})
    shelf("edit", "demo", "--save")
    assert (
        Path("shelf.toml")
        .read_text()
        .endswith('\n\n[recipe.demo.vendor.rocm.source]\nextra_patches = ["patches/demo/rocm/0001-add.patch"]\n')
    )
    rebase("2d")
    shelf("edit", "demo", "--save")

    assert 'patches = ["patches/demo/rocm/one.patch"]' in Path("shelf.toml").read_text()
    assert as_built() == files_in(TREE) and files_in("shipped") == before
    assert shelf("recipes", "show", "demo", "--arch", "sm90", "--json").json["source"]["patches"] == []


def test_a_new_patch_is_for_every_arch_and_so_must_not_need_one_archs_patch(shelf, save, upstream):
    recipe_with('[arch.MI355X.source]\nextra_patches = "arch.patch"\n', {"arch.patch": diff_of(at3="three")})
    shelf("edit", "demo", "--arch", "gfx950")
    commit("Near", {"a.txt": text_with(at3="three", at4="four")})
    assert "git rebase -i pinned" in shelf("edit", "demo", "--save", code=1).err
    commit("Far", {"a.txt": text_with(at3="three", at30="thirty")}, "--amend")

    assert save() == {"0001-far.patch": "added", "arch.patch": "kept"}
    assert as_built(arch="gfx942")["a.txt"].decode() == text_with(at30="thirty") and as_built() == files_in(TREE)
    rebase("1d")
    assert save()["arch.patch"] == "dropped" and "[arch.MI355X.source]\nextra_patches = []" in RECIPE.read_text()


def test_of_two_patches_that_exclude_each_other_either_can_be_edited(shelf, save, upstream):
    listed = 'patches = [{ file = "old.patch", when.torch = "<2" }, { file = "new.patch", when.torch = ">=2" }]\n'
    recipe_with(listed, {"old.patch": diff_of(at3="old"), "new.patch": diff_of(at3="new")})
    shelf("edit", "demo")
    assert subjects() == ["old.patch"]
    shelf("edit", "demo", "--without", "Old")
    commit("new.patch", {"a.txt": text_with(at3="newer")}, "--amend")

    assert save() == {"old.patch": "kept", "new.patch": "rewritten"} and listed in RECIPE.read_text()
    assert b"newer" in as_built(torch="2.1")["a.txt"] and b"old" in as_built(torch="1.9")["a.txt"]
    commit("Near", {"a.txt": text_with(at3="newer", at4="four")})
    assert "applies only after a patch that has a `when`" in shelf("edit", "demo", "--save").err


def test_it_stops_at_a_patch_that_does_not_apply_and_goes_on_when_that_is_mended(shelf, save, upstream):
    stale = diff_of(at3="three", at30="thirty").replace(" line 29", " other")
    listed = 'patches = [{ file = "1.patch", when.python = ">=3" }, "2.patch"]\n'
    recipe_with(listed, {"1.patch": f"Why.\n{stale}", "2.patch": TWO})
    assert "shelf edit demo --continue" in shelf("edit", "demo", code=1).err
    assert "stopped" in shelf("edit", "demo", "--save", code=1).err
    assert "a.txt.rej" in shelf("edit", "demo", "--continue", code=1).err
    with (TREE / ".git/info/exclude").open("a") as ignored:
        ignored.write("*.rej\n")
    assert "a.txt.rej" in shelf("edit", "demo", "--continue", code=1).err
    put(TREE, {"a.txt": text_with(at3="three", at30="thirty"), "a.txt.rej": None})
    assert "git add" in shelf("edit", "demo", "--continue", code=1).err
    git(TREE, "add", "--all")
    shelf("edit", "demo", "--continue")

    assert "commits that are not saved" in shelf("edit", "demo").err
    assert save() == {"1.patch": "rewritten", "2.patch": "kept"} and as_built(python="3.12") == files_in(TREE)
    assert RECIPE.with_name("1.patch").read_text().startswith("Why.\ndiff --git")


def in_a_merge():
    git(TREE, "switch", "--create", "side", "HEAD~")
    commit("Side", {"side": ""})
    git(TREE, "switch", "patches")
    git(TREE, "merge", "--no-ff", "side")


def with_a_clone():
    release("v1", {"x": ""}, TREE / "clone")
    commit("Vendor", {})


UNFIT = {
    "is a merge": in_a_merge,
    "git rebase --continue": lambda: rebase("1s/pick/edit/"),
    "on no branch": lambda: git(TREE, "switch", "--detach", "HEAD~"),
    "not committed: new.h": lambda: put(TREE, {"new.h": ""}),
    "--autosquash": lambda: commit("fixup! two.patch", {"b.txt": ""}),
    "do not start from the pinned source": lambda: git(TREE, "reset", "--hard", "pinned^"),
    "conflict markers": lambda: commit("Oops", {"b.txt": "<<<<<<< HEAD\n"}),
    "as a submodule": with_a_clone,
    "have changed since": lambda: (commit("Mine", {"b.txt": ""}), put(RECIPE.parent, {"two.patch": diff_of(at9="x")})),
}


@pytest.mark.parametrize("cause", UNFIT)
def test_what_cannot_be_saved_is_refused_and_no_command_loses_it(shelf, opened, cause):
    UNFIT[cause]()
    project, files, head = project_files(), files_in(TREE), git(TREE, "rev-parse", "HEAD")

    assert cause in shelf("edit", "demo", "--save", code=1).err
    assert "--reset" in shelf("bump", "demo", code=1).err
    shelf("edit", "demo", code=1 if cause == "have changed since" else 0)
    assert (project_files(), files_in(TREE), git(TREE, "rev-parse", "HEAD")) == (project, files, head)

    assert "unsaved-1" in shelf("edit", "demo", "--reset").err
    git(TREE, "merge-base", "--is-ancestor", head, "unsaved-1")
    assert "new.h" not in files or git(TREE, "ls-tree", "unsaved-1", "new.h")
    assert len(subjects()) == 3 and git(TREE, "branch", "--show-current") == "patches"


def test_a_folder_that_is_not_its_own_is_left_alone(shelf, opened):
    put("mine", {"notes": "x"})
    put("recipes/other", {"recipe.toml": RECIPE.read_text().replace('"demo"', '"other"').partition("patches")[0]})

    assert "neither empty nor" in shelf("edit", "demo", "--into", "mine", code=2).err
    assert "is the tree of demo" in shelf("edit", "other", "--into", TREE, code=2).err
    assert "is no tree" in shelf("edit", "demo", "--into", "mine", "--save", code=2).err
    assert files_in("mine") == {"notes": b"x"}
    recipe_with(pin='git = "../../upstream"\nrev = "v9"\n')
    shelf("edit", "demo", "--into", "fresh", code=2)
    assert not Path("fresh").exists()


def test_the_users_git_settings_and_hooks_change_nothing(shelf, save, monkeypatch):
    release("v1", {"a.txt": LINES})
    release("v2", {"a.txt": text_with(at5="five")})
    recipe_with(files={"1.patch": ONE})
    for hook in ("pre-commit", "post-checkout", "prepare-commit-msg"):
        write_program(f"hooks/{hook}", f"touch {Path.cwd()}/hooked; exit 1")
    shelf("fetch", "demo", "--arch", "gfx950", "--sources-only")
    shelf("fetch", "demo", "--arch", "gfx950", "--sources-only", "--rev", "v2")
    settings = f"""
        [core]\nautocrlf = true\nhooksPath = {Path.cwd()}/hooks\nexcludesFile = {Path.cwd()}/ignore
        [diff]\nnoprefix = true\ncontext = 0\nexternal = false\n[color]\nui = always\n[commit]\ngpgSign = true
        [status]\nshowUntrackedFiles = no\n[init]\ndefaultBranch = trunk\n[apply]\nwhitespace = error
        [user]\nname = Porter, Ann\nemail = porter@example.invalid
    """
    put(".", {"gitconfig": settings, "ignore": ".idea\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(Path("gitconfig").absolute()))
    monkeypatch.setenv("GIT_INDEX_FILE", str(Path("index-of-a-hook").absolute()))
    shelf("edit", "demo")
    put(TREE, {"new.h": "space \n", ".idea/x": ""})

    assert save("-m", "Add")["0001-add.patch"] == "added"
    shelf("bump", "demo")
    assert as_built() == {"a.txt": text_with(at3="three", at5="five").encode(), "new.h": b"space \n"}
    assert RECIPE.with_name("0001-add.patch").read_text().startswith('From: "Porter, Ann" <porter@example.invalid>')
    assert not Path("hooked").exists() and (TREE / ".idea/x").exists()


@pytest.mark.usefixtures("build_host")
def test_a_build_of_the_tree_has_its_edits_and_upstreams_version_and_heeds_each_when(shelf, monkeypatch):
    write_source("upstream", "cat a.txt new.h > out/result; git describe --tags --dirty >> out/result")
    release("v1", {"a.txt": LINES})
    write_settings({"python": sys.executable, "archs": ["gfx950"]})
    never = '{ files = "a.txt", old = "line 38", new = "never", when = { python = "<3" } }'
    recipe_with(f'patches = ["one.patch", "two.patch", {never}]\n', {"one.patch": ONE, "two.patch": TWO})
    shelf("edit", "demo")
    rebase("1d")
    put(TREE, {"new.h": "not committed\n"})
    monkeypatch.chdir(TREE)

    (cell,) = shelf("build", "--source", ".", "--json").json["cells"]

    assert member(wheel_of(cell), "result") == text_with(at20="twenty") + "not committed\nv1\n"
    assert "??" in subprocess.check_output(["git", "status", "--porcelain", "new.h"], text=True)


def test_a_new_file_that_upstream_ignores_is_named(shelf):
    release("v1", {"a.txt": LINES, ".gitignore": "*.hip\n"})
    recipe_with()
    shelf("edit", "demo")
    put(TREE, {"a.txt": text_with(at3="three"), "k.hip": "a kernel", "a.txt.orig": ""})
    assert "git ignores k.hip in" in shelf("edit", "demo", "--save", "-m", "Add a kernel").err


def test_edits_outlast_a_second_failure_and_take_nothing_that_the_build_wrote(shelf, build):
    write_source("upstream", "echo made >> b.txt; grep -q mended a.txt && cp a.txt out/result")
    release("v1", {"a.txt": LINES, "b.txt": ""})
    recipe_with()
    cell = build(code=1)[0]["id"]
    shelf("shell", cell, "--", "sh", "-c", "sed -i 's/line 20/mended/' a.txt; again")
    shelf("edit", "demo", "--from", cell)
    shelf("shell", cell, "--", "sh", "-c", "sed -i 's/mended/mended well/' a.txt; again")
    build(code=1)

    shelf("edit", "demo", "--from", cell, "--save")
    assert (as_built()["a.txt"].decode(), as_built()["b.txt"]) == (text_with(at20="mended well"), b"")
    assert "Your edits are in" in shelf("shell", cell, "--", "true").err


def test_edits_in_a_failed_builds_tree_become_a_patch(shelf, build):
    write_source("upstream", "echo made >> b.txt; grep -q mended a.txt && cp a.txt out/result")
    release("v1", {"a.txt": LINES, "b.txt": ""})
    never = '{ files = "a.txt", old = "line 38", new = "never", when = { python = "<3" } }'
    recipe_with(f'patches = ["one.patch", {never}]\n', {"one.patch": ONE})
    cell = build(code=1)[0]["id"]
    assert "no file of the source was edited" in shelf("edit", "demo", "--from", cell, "--save", code=1).err
    shelf("shell", cell, "--", "sh", "-c", "sed -i 's/line 20/mended/' a.txt; touch new.h")

    result = shelf("edit", "demo", "--from", cell, "--save", "-m", "Mend it")

    assert "0001-mend-it.patch" in result.out and "Not taken, since a build may have made them: new.h" in result.err
    assert (as_built()["a.txt"].decode(), as_built()["b.txt"]) == (text_with(at3="three", at20="mended"), b"")
    assert "No file has changed" in shelf("edit", "demo", "--from", cell, "--save").out
    release("v2", {"c.txt": ""})
    shelf("bump", "demo")
    assert "another source" in shelf("edit", "demo", "--from", cell, code=1).err
