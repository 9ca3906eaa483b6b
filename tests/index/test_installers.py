"""Real pip and real uv, straight from the bucket or the folder. Each hazard is shown to be real, then avoided."""

import shlex

import pytest

from shelf.channels.addresses import install_command
from shelf.config.settings import load_settings
from shelf_index.channel import now
from shelf_index.state.records import Action, Release
from tests.helpers.stores import CHANNEL, TORCH, UNCHECKED, Venv, built_wheel, overwrite, publish_build
from tests.helpers.wheels import make_wheel

TAG, SERIES = f"{CHANNEL}-v1.0.0", f"{CHANNEL}-v1.0.x"
STAMPED = "1.0+lab.gfx950.20260101000000"


@pytest.fixture(params=["pip", "uv"])
def venv(request, tmp_path):
    return Venv(tmp_path / "venv", request.param)


@pytest.fixture
def public(shelf):
    """Stands in for a public index: it has a higher torch, and higher namesakes."""
    wheels = [
        make_wheel("public", "torch", "99"),
        make_wheel("public", "apex", "99"),
        make_wheel("public", "attn", "99"),
    ]
    shelf("publish", *wheels, "-c", "public-gfx950", "--store", "public/index")
    return shelf("url", "public-gfx950", "--store", "public/index").out.strip()


def url(shelf, name):
    return shelf("url", name).out.strip()


def printed(result):
    """The arguments of the install command in a command's output."""
    (line,) = (line for line in result.out.splitlines() if line.strip().startswith("pip install"))
    return shlex.split(line)[2:]


def test_channel_tag_alias_and_lock_file(shelf, store, venv):
    """Through relative links to the shared blobs, with a quoted plus, and PEP 658 metadata."""
    for name in ("one", "two", "three", "four"):
        publish_build(store, name, STAMPED)
    shelf("release", "create", UNCHECKED, TAG)
    for project, name in {"one": CHANNEL, "two": TAG, "three": SERIES}.items():
        venv.install("--index-url", url(shelf, name), project)
        assert venv.versions()[project] == STAMPED
    venv.install(
        "--no-index",
        "-r",
        f"{store.url}/{SERIES}/pylock.toml" if store.slash_keys else store.root / SERIES / "pylock.toml",
    )
    assert venv.versions()["four"] == STAMPED


def test_every_printed_command_keeps_torch_and_installs_shelfs_bytes(shelf, bucket, venv, public):
    torch = make_wheel("image", "torch", TORCH)
    ours = [built_wheel("apex", STAMPED, torch=TORCH), built_wheel("attn", "2.8.3", requires=["torch"], build="2026")]
    commands = [printed(shelf("publish", *ours, "-c", CHANNEL)), printed(shelf("release", "create", UNCHECKED, TAG))]
    venv.seed(torch)
    venv.install("--index-url", url(shelf, CHANNEL), "--extra-index-url", public, "apex")
    assert venv.versions()["apex"] == "99"
    venv.install("--index-url", public, "--force-reinstall", ours[1])
    assert venv.versions()["torch"] == "99"

    venv.env |= {"PIP_EXTRA_INDEX_URL": public, "UV_EXTRA_INDEX_URL": public, "UV_INDEX_STRATEGY": "unsafe-best-match"}
    for command in commands:
        venv.seed(
            torch,
            make_wheel("image", "apex", "99"),
            make_wheel("image", "attn", "2.8.3", files={"attn/__init__.py": "old"}),
        )
        venv.install(*command)
        assert venv.versions() == {"torch": TORCH, "apex": STAMPED, "attn": "2.8.3"}
        assert venv.source("attn") != "old"


def test_new_bytes_of_an_installed_version_need_the_printed_command(shelf, folder, venv):
    publish_build(folder, "attn", "2.8.3", build="2026")
    command = printed(shelf("release", "create", UNCHECKED, TAG))
    venv.seed(make_wheel("image", "attn", "2.8.3", files={"attn/__init__.py": "old"}))
    venv.install("--index-url", url(shelf, TAG), "attn")
    assert venv.source("attn") == "old"
    venv.install(*command)
    assert venv.source("attn") != "old"


def test_a_wheel_keeps_its_own_torch_and_fails_cleanly_on_another(shelf, folder, venv):
    publish_build(folder, torch=TORCH)
    shelf("release", "create", UNCHECKED, TAG)
    venv.seed(make_wheel("image", "torch", "2.12.0+rocm10"))
    venv.install("--index-url", url(shelf, TAG), "apex", succeeds=False)
    assert venv.versions() == {"torch": "2.12.0+rocm10"}
    venv.seed(make_wheel("image", "torch", TORCH))
    venv.install("--index-url", url(shelf, TAG), "apex")
    assert venv.versions() == {"torch": TORCH, "apex": "1.0"}


def test_the_current_wheel_is_installed_though_another_label_sorts_higher(shelf, folder, venv):
    publish_build(folder, version="1.0+rocm7")
    current = publish_build(folder, version="1.0+rocm10")
    venv.install("--index-url", url(shelf, CHANNEL), "apex")
    assert venv.versions() == {"apex": "1.0+rocm7"}
    venv.install(*install_command(load_settings(), CHANNEL, [current])[2:])
    assert venv.versions() == {"apex": "1.0+rocm10"}


def test_a_label_in_the_filename_alone_is_never_published(shelf, folder):
    wheel = make_wheel(".")
    shelf("publish", wheel.rename(wheel.name.replace("1.0", "1.0+rocm10")), "-c", CHANNEL, code=1)


def test_a_yank_without_a_reason_counts(shelf, folder, venv):
    for version in "12":
        publish_build(folder, version=version)
    shelf("yank", "apex==2", "-c", CHANNEL)
    venv.install("--index-url", url(shelf, CHANNEL), "apex")
    assert venv.versions() == {"apex": "1"}


def test_fsck_finds_and_mends_the_missing_metadata_that_stops_installers(shelf, bucket, venv):
    wheel = publish_build(bucket)
    bucket.delete(wheel.path(CHANNEL) + ".metadata")
    venv.install("--index-url", url(shelf, CHANNEL), "apex", succeeds=False)
    shelf("fsck", "--fix")
    venv.install("--index-url", url(shelf, CHANNEL), "apex")


def test_swapped_bytes_are_not_installed(shelf, folder, venv):
    wheel = publish_build(folder)
    command = printed(shelf("release", "create", UNCHECKED, TAG))
    overwrite(folder, wheel.path(CHANNEL), built_wheel(files={"apex.py": "other"}).read_bytes())
    assert "hash" in venv.install(*command, succeeds=False).lower()


def test_this_python_gets_its_own_wheel_of_a_release_for_several(shelf, folder, venv):
    publish_build(folder, version="0.9", python="py3", recipe="pure")
    publish_build(folder, version="1+lab.2", python="cp310")
    publish_build(folder, version="1+lab.1")
    publish_build(folder, version="1+lab.3", python="cp320")
    created = shelf("release", "create", UNCHECKED, TAG)
    venv.install("--index-url", url(shelf, TAG), "apex")
    assert venv.versions() == {"apex": "1+lab.1"}
    venv.install(*printed(created))
    assert venv.versions() == {"apex": "1+lab.1"}


@pytest.mark.parametrize(("own", "pure"), [("1", "3"), ("2.dev1", "1")])
def test_a_set_from_which_the_installers_take_different_files_is_refused(shelf, channel, venv, own, pure):
    generic = publish_build(channel.store, version=pure, python="py3", recipe="pure")
    files = publish_build(channel.store, version=own), generic
    assert f"uv {generic.filename} in its place" in shelf("release", "create", UNCHECKED, TAG, code=1).err
    channel.add_release(Release(TAG, Action("", now()), channel.store.url, files))  # past the gate, to see why
    venv.install("--index-url", url(shelf, TAG), "apex")
    assert venv.versions() == {"apex": pure if venv.installer == "uv" else own}
