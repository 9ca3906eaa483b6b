"""A stand-in for the commands of ROCm's wheels: `rocm-sdk`, and the launchers of the compiler."""

import os
import sys
import tarfile
from importlib import metadata
from pathlib import Path

SITE = Path(__file__).parent
CORE, DEVEL = SITE / "_rocm_sdk_core", SITE / "_rocm_sdk_devel"
PACKED = SITE / "rocm_sdk_devel/_devel.tar"


def launch():
    program = CORE / "bin" / Path(sys.argv[0]).name
    os.execv(program, [program, *sys.argv[1:]])


def devel_root():
    """A wheel cannot hold links, so the first call unpacks them."""
    if not DEVEL.exists():
        with tarfile.open(PACKED) as archive:
            archive.extractall(SITE, filter="tar")
        PACKED.unlink()
    return DEVEL


def main():
    if sys.argv[1:] == ["version"]:
        print(metadata.version("rocm"))
    elif sys.argv[1:] == ["path", "--root"]:
        print(devel_root())
    else:
        sys.exit("usage: rocm-sdk version | path --root")
