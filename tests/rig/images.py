"""Images made with no image registry: Debian's real ROCm, and a stand-in for a ROCm torch on top of it."""

import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.rig import cuda_torch, debian, downloads
from tests.rig.cache import CACHE, digest, lock, run, step
from tests.rig.podman import podman

ROCM_VERSION = "7.2"
ROCM_IMAGE = "localhost/shelf-rig-rocm72"
DEBIAN_TORCH_IMAGE = "localhost/shelf-rig-rocm72-libraries"
ROCM_TORCH_IMAGE = "localhost/shelf-rig-rocm72-torch"
ROCM_SDK_IMAGE = "localhost/shelf-rig-rocm72-wheels"
# The first is the image's own: `python` in /opt/venv, and the one that has torch.
ROCM_PYTHONS = ("3.14", "3.13")

SUITES = ("sid", "experimental")
# By version, since packages move from experimental to sid in time.
ROCM_PIN = f"""\
Package: /^(lib)?(hip|roc|amd|hsa|miopen|rccl|composable)/
Pin: version {ROCM_VERSION}.*
Pin-Priority: 990
"""
PACKAGES = (
    *("hipcc", "libamdhip64-dev", "g++", "make", "cmake", "python3-pip"),
    *(f"python{version}-{part}" for version in ROCM_PYTHONS for part in ("dev", "venv")),
)
NEVER_USED = (
    *(f"/usr/share/{folder}/*" for folder in ("doc", "man", "info", "locale")),
    "/usr/lib/llvm-*/lib/clang/*/lib/linux/*san*",
    "/usr/lib/llvm-*/lib/clang/*/lib/linux/*i386*",
    "/usr/lib/llvm-*/bin/llvm-exegesis",
    "/usr/lib/gcc/*/*/lib*san.a",
    "/usr/lib/python3*/config-*/libpython*.a",
)
BOOTSTRAP_OPTIONS = (
    "--variant=apt",
    f"--include={','.join(PACKAGES)}",
    f'--setup-hook=printf %s {shlex.quote(ROCM_PIN)} > "$1/etc/apt/preferences.d/rocm"',
    "--dpkgopt=force-unsafe-io",
    *(f"--dpkgopt=path-exclude={pattern}" for pattern in NEVER_USED),
    # Training images keep their Python in /opt/venv.
    f'--customize-hook=chroot "$1" python{ROCM_PYTHONS[0]} -m venv --system-site-packages /opt/venv',
)
IMAGE_SETTINGS = ("ENV PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/usr/sbin", "ENV LANG=C.UTF-8", "CMD /bin/bash")
# A ROCm torch comes with a triton. PyPI's has the AMD back end too.
TRITON = "triton==3.8.0"
DEBIAN_TORCH_CONTEXT = Path(__file__).with_name("debian_torch")
ROCM_TORCH_CONTEXT = Path(__file__).with_name("torch_image")
ROCM_SDK_CONTEXT = Path(__file__).with_name("sdk_image")


def rocm_image():
    """Return the name of an image with Debian's hipcc, g++, cmake and both of ROCM_PYTHONS."""
    return _image(ROCM_IMAGE, _rocm_key(), _bootstrap)


def rocm_torch_image():
    """Return the name of an image with a stand-in for a ROCm torch.

    Extensions compile to real AMD kernels in it, and load. Calling into torch's GPU side ends the process.
    """
    rocm_image()
    debian_key = digest(_rocm_key(), _contents(DEBIAN_TORCH_CONTEXT))
    _image(DEBIAN_TORCH_IMAGE, debian_key, _add_torch)
    return _image(ROCM_TORCH_IMAGE, digest(debian_key, TRITON, _contents(ROCM_TORCH_CONTEXT)), _pose_as_rocm)


def rocm_sdk_image():
    """Return the name of an image whose ROCm lies in site-packages, as that of ROCm 10's wheels does."""
    rocm_image()
    return _image(ROCM_SDK_IMAGE, digest(_rocm_key(), _contents(ROCM_SDK_CONTEXT)), _move_into_wheels)


def _contents(folder):
    return [path.read_bytes() for path in sorted(folder.iterdir()) if path.is_file()]


def _rocm_key():
    return digest(SUITES, BOOTSTRAP_OPTIONS, IMAGE_SETTINGS)


def _image(name, key, build):
    """Build `name:key` unless it is there, and make the bare name mean it."""
    engine, tag = podman(), f"{name}:{key}"
    with lock(Path(name).name):
        if subprocess.run([engine, "image", "exists", tag]).returncode:
            build(tag)
        run(engine, "tag", tag, name)
    return name


def _bootstrap(tag):
    debian.install("mmdebstrap", "debian-archive-keyring")
    apt_settings = [f"--aptopt={setting}" for setting in debian.shared_settings()]
    sources = [f"deb {debian.mirror()} {suite} main" for suite in SUITES]
    changes = [f"--change={setting}" for setting in IMAGE_SETTINGS]
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        archive = Path(scratch, "root.tar")
        with step(f"making a Debian tree (1.1 GB) with ROCm {ROCM_VERSION}: {' '.join(PACKAGES)}"):
            run("mmdebstrap", *BOOTSTRAP_OPTIONS, *apt_settings, SUITES[0], archive, *sources)
        with step(f"importing it as {tag}"):
            run("podman", "import", "--quiet", *changes, archive, tag)


def _add_torch(tag):
    with step(f"building {tag} with Debian's torch and ROCm's maths libraries (2.3 GB to download)"):
        _build(tag, DEBIAN_TORCH_CONTEXT, ROCM_IMAGE)


def _pose_as_rocm(tag):
    query = ("dpkg-query", "--show", "--showformat=${source:Upstream-Version}", "python3-torch")
    version = run("podman", "run", "--rm", "--network=none", DEBIAN_TORCH_IMAGE, *query).partition("+")[0]
    with tempfile.TemporaryDirectory(dir=CACHE) as context:
        shutil.copytree(ROCM_TORCH_CONTEXT, context, dirs_exist_ok=True)
        shutil.copytree(cuda_torch.parts(version), Path(context, "cuda_torch"))
        shutil.copy(downloads.pypi_file(TRITON, python=ROCM_PYTHONS[0]), context)
        with step(f"building {tag}, in which that torch stands in for a ROCm one"):
            _build(tag, context, DEBIAN_TORCH_IMAGE)


def _move_into_wheels(tag):
    with step(f"building {tag}, in which ROCm is laid out as wheels"):
        _build(tag, ROCM_SDK_CONTEXT, ROCM_IMAGE)


def _build(tag, context, base):
    options = ["--pull=never", "--network=host", "--layers=false", f"--build-arg=BASE={base}"]
    run("podman", "build", *options, "--tag", tag, context)
