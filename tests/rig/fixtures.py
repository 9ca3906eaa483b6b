"""The rig's parts as pytest fixtures. Servers start once a worker, and stop with it."""

import pytest

from tests.rig import compilers, engines, images, programs
from tests.rig import minio as minio_part
from tests.rig import podman as podman_part
from tests.rig import slurm as slurm_part

session_fixture = pytest.fixture(scope="session")


@session_fixture
def minio():
    with minio_part.minio() as server:
        yield server


@session_fixture
def slurm():
    with slurm_part.slurm() as cluster:
        yield cluster


@session_fixture
def podman():
    return podman_part.podman()


@session_fixture
def docker():
    with engines.docker() as engine:
        yield engine


@session_fixture
def apptainer():
    return engines.apptainer()


@session_fixture
def rocm_image():
    return images.rocm_image()


@session_fixture
def rocm_torch_image():
    return images.rocm_torch_image()


@session_fixture
def rocm_sdk_image():
    return images.rocm_sdk_image()


@session_fixture
def build_host():
    compilers.build_host()


@session_fixture
def clang():
    return compilers.clang()


@session_fixture
def nvcc():
    return compilers.nvcc()


@session_fixture
def cuobjdump():
    return compilers.cuobjdump()


@session_fixture
def python_headers():
    return compilers.python_headers()


@session_fixture
def chromium():
    return programs.chromium()


@session_fixture
def gdb():
    return programs.gdb()


@session_fixture
def nginx():
    return programs.nginx()


@session_fixture
def actionlint():
    return programs.actionlint()


@session_fixture
def cosign():
    return programs.cosign()


@session_fixture
def syft():
    return programs.syft()


@session_fixture
def cargo():
    return compilers.cargo()


PARTS = {name for name, value in list(globals().items()) if type(value) is type(minio)}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks each test that uses a part, so that `make check` can leave it out."""
    for item in items:
        # The `store` fixture asks for MinIO only as it runs.
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        if PARTS.intersection(item.fixturenames) or parameters.get("store") == "bucket":
            item.add_marker(pytest.mark.rig)
