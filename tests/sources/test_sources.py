"""git, sdists, URLs, folders and patches."""

import functools
import http.server
import io
import shutil
import socket
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest

from shelf.support.hashing import file_digest
from tests.helpers.projects import git, member, published, write_recipe, write_source


def commit(folder, note):
    (folder / "NOTE").write_text(note)
    git(folder, "add", ".")
    git(folder, "commit", "-m", note)
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def repository(tmp_path):
    """Its build reads a submodule's file through a symlink."""
    inner = tmp_path / "inner"
    inner.mkdir()
    outer = write_source(tmp_path / "outer", "test -L LINK; cat NOTE LINK > out/result")
    for folder in (inner, outer):
        git(folder, "init", "--initial-branch=main")
    commit(inner, "+inner")
    git(outer, "submodule", "add", "../inner", "inner")
    (outer / "LINK").symlink_to("inner/NOTE")
    commit(outer, f"one{tmp_path.name}")
    git(outer, "tag", "--annotate", "v1", "-m", "v1")
    commit(inner, "+later")
    commit(outer, "two")
    return outer


@pytest.fixture
def server(tmp_path):
    (tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def serve_archive(tmp_path, form="gztar"):
    files = {"setup.py": "raise SystemExit('setup.py was run')", "UNIQUE": str(tmp_path)}
    write_source(tmp_path / "demo-1.0", "echo archive > out/result", files=files)
    return Path(shutil.make_archive("served/demo-1.0", form, ".", "demo-1.0"))


def test_a_tag_a_branch_and_a_commit_resolve_to_commits(shelf, build, repository):
    first, second = (git(repository, "rev-parse", f"{rev}^{{commit}}") for rev in ("v1", "main"))
    write_recipe(source={"git": str(repository), "rev": "main"})

    for rev, expected in {"v1": first, first[:9]: first, first.upper(): first, "main": second}.items():
        (cell,) = shelf("plan", "demo", "--arch", "gfx950", "--rev", rev, "--json").json["cells"]
        assert cell["source"]["digest"] == expected
    build()

    assert member(published()[0], "result") == "two+inner"
    assert "Did you mean main?" in shelf("plan", "demo", "--arch", "gfx950", "--rev", "mian", code=2).err
    assert "has no commit" in build("demo", "--rev", "1" * 40, code=2)[0]["failure"]["message"]


@pytest.mark.usefixtures("build_host")
def test_a_saved_plan_builds_the_commit_that_it_resolved(shelf, repository, monkeypatch, tmp_path):
    write_recipe(source={"git": str(repository), "rev": "main"})
    Path("plan.json").write_text(shelf("plan", "./recipes/demo", "--arch", "gfx950,gfx942", "--json").out)
    commit(repository, "three")
    runner = tmp_path / "runner"
    shutil.copytree("recipes", runner / "recipes")
    shutil.copy("shelf.toml", runner)
    monkeypatch.chdir(runner)

    (cell,) = shelf("build", "--plan", "../plan.json", "--only", "*/here-gfx942/*", "--json").json["cells"]

    assert "gfx942" in cell["id"] and member(published()[0], "result") == "two+inner"
    write_recipe(source={"git": str(repository), "rev": "main"}, build={"env": {"NEW": 1}})
    assert 'env NEW none → "1"' in shelf("build", "--plan", "../plan.json", code=1).err
    assert "has no cell" in shelf("build", "--plan", "../plan.json", "--only", "x", code=2).err
    assert "is not a plan" in shelf("build", "--plan", "shelf.toml", code=2).err


def test_a_filled_cache_builds_with_the_origin_gone(shelf, build, repository):
    write_recipe(source={"git": repository.as_uri(), "rev": "main"})
    assert "shelf fetch" in shelf("build", "demo", "--arch", "gfx950", "--offline", code=4).err
    shelf("fetch", "demo", "--arch", "gfx950")
    shutil.rmtree(repository)

    assert "git ls-remote failed" in shelf("build", "demo", "--arch", "gfx950", code=4).err
    assert build("demo", "--offline")[0]["status"] == "built"


def test_a_git_server_that_stays_silent_is_given_up(shelf, build, monkeypatch):
    monkeypatch.setenv("GIT_HTTP_LOW_SPEED_TIME", "1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        write_recipe(source={"git": f"http://127.0.0.1:{silent.getsockname()[1]}/demo.git", "rev": "main"})
        assert "too slow" in shelf("plan", "demo", "--arch", "gfx950", code=4).err


def test_an_sdist_comes_from_pips_index_and_none_of_it_runs(shelf, build, server, monkeypatch, tmp_path):
    digest = file_digest(serve_archive(tmp_path))
    Path("served/simple/demo").mkdir(parents=True)
    Path("served/simple/demo/index.html").write_text(f'<a href="/demo-1.0.tar.gz#sha256={digest}">demo-1.0.tar.gz</a>')
    monkeypatch.setenv("PIP_INDEX_URL", f"{server}/simple")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{server}/empty")

    write_recipe(source={"sdist": "Demo==1.1", "sha256": "0" * 64})
    assert "Did you mean 1.0?" in shelf("fetch", "demo", "--arch", "gfx950", code=2).err
    write_recipe(source={"sdist": "Demo==1.0", "sha256": "0" * 64})
    assert digest in shelf("fetch", "demo", "--arch", "gfx950", code=1).err
    write_recipe(source={"sdist": "Demo==1.0", "sha256": digest})

    assert build()[0]["status"] == "built"


def test_a_url_is_recorded_without_its_credentials(shelf, build, server, tmp_path):
    archive = serve_archive(tmp_path, "zip")
    url = f"{server.replace('//', '//user:hunter2@')}/{archive.name}"
    write_recipe(source={"url": url, "sha256": file_digest(archive)})

    (cell,) = build()

    assert "hunter2" not in member(published()[0], "shelf-build.json") + Path(cell["log"]).read_text()
    assert build("demo", "--source", url)[0]["key"] == cell["key"]
    write_recipe(source={"url": f"{url}.gone", "sha256": "0" * 64})
    failure = build(code=4)[0]["failure"]
    assert failure["kind"] == "network" and "404" in failure["message"] and "hunter2" not in failure["message"]


def tar_with(name, **fields):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        entry = tarfile.TarInfo(name)
        for field, value in fields.items():
            setattr(entry, field, value)
        tar.addfile(entry, io.BytesIO(bytes(entry.size)))
    return data.getvalue()


def zip_with(name, content="", mode=0o100644):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        entry = zipfile.ZipInfo(name)
        entry.external_attr = mode << 16
        archive.writestr(entry, content)
    return data.getvalue()


def claiming_a_terabyte():
    entry = tarfile.TarInfo("huge")
    entry.size = 1 << 40
    return entry.tobuf()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (tar_with("../../escaped"), "climbs out"),
        (tar_with("/escaped"), "climbs out"),
        (tar_with("link", type=tarfile.SYMTYPE, linkname="../.."), "outside"),
        (zip_with("../escaped"), "climbs out"),
        (zip_with("link", "../..", 0o120777), "climbs out"),
        (claiming_a_terabyte(), "over the limit of 40 GiB"),
        (tar_with("file", size=1 << 22)[:2000], "not a whole tar or zip"),
        (zip_with("file")[:-10], "not a whole tar or zip"),
        (zip_with("README"), "no pyproject.toml or setup.py"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_refused(build, shared_cache, content, expected):
    (write_recipe(source={"path": "source.bin"}) / "source.bin").write_bytes(content)

    assert expected in build(code=1)[0]["failure"]["message"]
    assert not list((shared_cache / "work").rglob("escaped")) and not published()


def test_patches_apply_only_where_they_are_needed(build):
    diff = "--- a/NOTE\n+++ b/NOTE\n@@ -1 +1 @@\n-a\n+b\n"
    patches = [
        "one.patch",
        "one.patch",
        {"files": "NOTE", "old": "b", "new": "bc", "when": {"python": ">=3.10"}},
        {"files": "NOTE", "old": "b", "new": "wrong", "when": {"torch": ">=2.14"}},
        {"files": "NOTE", "old": "absent", "new": "wrong", "optional": True},
    ]
    folder = write_recipe(script="cp NOTE out/", files={"NOTE": "a\n"}, source={"path": "src", "patches": patches})
    (folder / "one.patch").write_text(diff)
    git(".", "init")

    build()

    assert (member(published()[0], "NOTE"), (folder / "src/NOTE").read_text()) == ("bc\n", "a\n")
    (folder / "one.patch").write_text(diff.replace("-a", "-z").replace("+b", "+y"))
    failure = build(code=1)[0]["failure"]
    assert failure["kind"] == "patch" and "one.patch does not apply" in failure["message"]


def test_leftovers_in_a_folder_do_not_change_its_key(build, plan):
    source = write_recipe() / "src"
    build()
    for leftover in ("build/temp.linux/a.o", "demo.egg-info/PKG-INFO", "__pycache__/x.pyc"):
        (source / leftover).parent.mkdir(parents=True)
        (source / leftover).touch()

    assert plan()[0] == "reuse"
    (source / "new.c").touch()
    assert plan()[1].startswith("source changed")
