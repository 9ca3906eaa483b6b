"""Set up the test rig: everything, or the parts named."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.rig import compilers, engines, images, minio, podman, programs, slurm
from tests.rig.cache import CACHE, RigError, say

PARTS = {
    "podman": podman.podman,
    "rocm_image": images.rocm_image,
    "rocm_torch_image": images.rocm_torch_image,
    "rocm_sdk_image": images.rocm_sdk_image,
    "minio": minio.install,
    "build_host": compilers.build_host,
    "clang": compilers.clang,
    "nvcc": compilers.nvcc,
    "cuobjdump": compilers.cuobjdump,
    "cargo": compilers.cargo,
    "python_headers": compilers.python_headers,
    "chromium": programs.chromium,
    "gdb": programs.gdb,
    "nginx": programs.nginx,
    "actionlint": programs.actionlint,
    "cosign": programs.cosign,
    "syft": programs.syft,
    "slurm": slurm.install,
    "docker": engines.install_docker,
    "apptainer": engines.apptainer,
}
# The images take longest and build on each other, so the other parts run beside them.
IMAGE_PARTS = ("podman", "rocm_image", "rocm_torch_image", "rocm_sdk_image")


def set_up(names):
    """Return the failures, so that one part's does not hide another's."""
    failures = []
    for name in names:
        try:
            PARTS[name]()
        except RigError as error:
            failures.append(f"{name}: {error}")
    return failures


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.rig", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    names = parser.parse_args().parts or list(PARTS)
    if unknown := [name for name in names if name not in PARTS]:
        parser.error(f"no part is called {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    lanes = [[name for name in names if name in IMAGE_PARTS], [name for name in names if name not in IMAGE_PARTS]]
    with ThreadPoolExecutor() as pool:
        failures = [failure for lane in pool.map(set_up, lanes) for failure in lane]
    for failure in failures:
        say(failure)
    if not failures:
        say(f"ready; its files are in {CACHE}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
