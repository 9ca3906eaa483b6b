"""What pip is asked for in a toolchain, and what it sees there. The toolchain is an empty venv."""

import venv
from pathlib import Path

import pytest

from shelf.config.settings import load_settings
from shelf.toolchains.environments import Environments
from shelf.toolchains.process import Watch
from shelf.toolchains.requirements import download, fetch_wheel
from shelf_index.errors import Refused
from tests.helpers.projects import write_settings
from tests.helpers.wheels import make_wheel

pytestmark = pytest.mark.usefixtures("build_host")

QUIET = Watch(lambda line: None)


@pytest.fixture
def offer(monkeypatch, tmp_path):
    """Puts a wheel into the only index that pip knows."""
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
    return lambda *name_and_version, **more: pure_wheel(tmp_path / "links", *name_and_version, **more)


def pure_wheel(folder, name, version="1.0", requires=()):
    return make_wheel(Path(folder), name, version, tag="py3-none-any", files={f"{name}.py": b""}, requires=requires)


def bare_site(**toolchain):
    venv.create("venv", symlinks=True)
    write_settings({"python": str(Path("venv/bin/python").absolute()), **toolchain})
    return Environments(load_settings(), print).open("here", "gfx950")


def test_shelfs_own_tools_are_not_taken_for_the_toolchains(offer):
    offer("build", requires=["packaging", "pip"])
    offer("packaging")
    offer("pip")

    fetched = download(bare_site(), ["build"], [], Path("out"), QUIET)

    assert [(each.name, each.required_by) for each in fetched] == [
        ("build", ()),
        ("packaging", ("build",)),
        ("pip", ("build",)),
    ]
    assert all(each.path.is_file() for each in fetched)


def test_local_wheels_stand_for_their_projects_and_constraints_bind(offer):
    local = [
        pure_wheel("my wheels", "apex", "1.0+here", ["core[fast]", "plugin", "triton", "old; python_version < '3'"]),
        pure_wheel("my wheels", "core", "1.0+here", ["numpy"]),
    ]
    offer("core", "9.0", requires=["nonesuch"])
    offer("plugin", requires=["core"])
    offer("numpy", "1.26")
    offer("numpy", "2.0")

    fetched = download(bare_site(constraints=["numpy<2"]), [], [], Path("out"), QUIET, local=local)

    assert [(each.name, each.version, each.required_by) for each in fetched] == [
        ("numpy", "1.26", ("core",)),
        ("plugin", "1.0", ("apex",)),
    ]


def test_an_extra_of_a_local_wheel_is_resolved(offer):
    local = pure_wheel("mine", "core", requires=["speed; extra == 'fast'", "nonesuch; extra == 'docs'"])
    offer("speed")

    (fetched,) = download(bare_site(), ["core[fast]"], [], Path("out"), QUIET, local=[local])

    assert (fetched.name, fetched.required_by) == ("speed", ("core",))


def test_pips_own_words_explain_a_conflict(offer):
    offer("plugin", requires=["numpy>=2"])
    offer("numpy", "2.0")

    with pytest.raises(Refused) as refusal:
        download(bare_site(constraints=["numpy<2"]), ["plugin"], [], Path("out"), QUIET)

    assert "plugin 1.0 depends on numpy>=2" in refusal.value.message
    assert "constraints under [toolchain.here]" in refusal.value.hint


def test_one_ready_wheel_is_fetched_without_its_requirements(offer):
    offer("plugin", "1.0", requires=["nonesuch"])
    offer("plugin", "2.0")
    site = bare_site(constraints=["plugin<2"])

    assert fetch_wheel(site, "plugin", Path("out"), QUIET) == Path("out/plugin-1.0-py3-none-any.whl")
    assert fetch_wheel(site, "plugin; python_version < '3'", Path("out"), QUIET) is None
