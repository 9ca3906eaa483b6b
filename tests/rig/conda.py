"""Programs that Debian lacks, from conda-forge."""

import sys

from tests.rig import downloads
from tests.rig.cache import cached_folder, run, step, which

# For machines with no conda client: rattler is the conda project's own installer, as a library on PyPI.
RATTLER_SCRIPT = """
import asyncio, sys
import rattler

async def create(prefix, *packages):
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)

asyncio.run(create(*sys.argv[1:]))
"""


def program(name, package):
    """The program on PATH, else conda-forge's build of it."""
    return which(name) or environment(package) / "bin" / name


def environment(*packages):
    names = " ".join(packages)

    def fill(folder):
        with step(f"installing conda-forge's {names} into {folder}"):
            _create(folder / "env", packages)

    return cached_folder(packages[0].partition("=")[0], names, fill) / "env"


def _create(prefix, packages):
    if client := which("micromamba") or which("mamba") or which("conda"):
        run(client, "create", "--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge", *packages)
    else:
        library = downloads.pypi_tree("py-rattler")
        run(sys.executable, "-c", RATTLER_SCRIPT, prefix, *packages, env={"PYTHONPATH": str(library)})
