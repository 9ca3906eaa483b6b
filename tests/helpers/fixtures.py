"""Fixtures that the tests of several folders share."""

import uuid
from contextlib import ExitStack

import pytest

from shelf_index.channel import Channel
from shelf_index.stores import open_location
from tests.helpers.projects import write_settings
from tests.helpers.servers import serving
from tests.helpers.stand_ins import write_files
from tests.helpers.stores import CHANNEL
from tests.rig.cache import run
from tests.rig.images import ROCM_PYTHONS


@pytest.fixture
def folder(monkeypatch, tmp_path):
    """The store that commands use: a folder whose path needs quoting."""
    monkeypatch.setenv("SHELF_STORE", str(tmp_path / "the störe"))
    return open_location(str(tmp_path / "the störe"))


@pytest.fixture
def bucket(monkeypatch, minio):
    """The store that commands use: a prefix in a bucket that anyone may read."""
    location = f"s3://{minio.new_bucket(public=True)}/shelf"
    for name, value in (minio.env | {"SHELF_STORE": location}).items():
        monkeypatch.setenv(name, value)
    return open_location(location)


@pytest.fixture(params=["folder", "bucket"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def channel(folder):
    return Channel(folder, CHANNEL)


@pytest.fixture
def project(isolated):
    write_settings()


@pytest.fixture
def build(shelf, build_host):
    """Builds for gfx950 unless told otherwise, and gives the cells."""

    def run(*arguments, code=0):
        arch = () if "--arch" in arguments else ("--arch", "gfx950")
        return shelf("build", *(arguments or ["demo"]), *arch, "--json", code=code).json["cells"]

    return run


@pytest.fixture
def plan(shelf):
    """The status and the reason of the one cell."""

    def run(*arguments):
        (cell,) = shelf("plan", "demo", "--arch", "gfx950", "--json", *arguments).json["cells"]
        return cell["status"], cell["reason"]

    return run


@pytest.fixture
def no_gpu(monkeypatch, tmp_path):
    monkeypatch.setenv("SHELF_KFD_TOPOLOGY", str(tmp_path / "topology"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")


@pytest.fixture
def image_with(podman, rocm_image, tmp_path):
    """Makes the ROCm image with one more layer, which holds these files in site-packages."""
    made = []

    def make(files):
        name = f"shelf-test-{uuid.uuid4().hex[:12]}"
        write_files(tmp_path / name / "files", files)
        packages = f"/opt/venv/lib/python{ROCM_PYTHONS[0]}/site-packages"
        (tmp_path / name / "Containerfile").write_text(f"FROM {rocm_image}\nCOPY files {packages}\n")
        run(podman, "build", "--pull=never", "--layers=false", "--tag", f"localhost/{name}", tmp_path / name)
        made.append(f"localhost/{name}")
        return made[-1]

    yield make
    if made:
        run(podman, "rmi", "--no-prune", *made)


@pytest.fixture
def serve(store):
    with ExitStack() as servers:
        yield lambda *flags, **options: servers.enter_context(serving(*flags, **options))


@pytest.fixture
def new_token(shelf, store):
    return lambda name, *flags: shelf("token", "create", name, *flags).out.strip()
