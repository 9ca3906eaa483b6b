"""Programs that tests start themselves. Each function returns a path."""

import sys

from tests.rig import conda, debian
from tests.rig.cache import which

OTHER_PYTHON = "3.13" if sys.version_info[:2] == (3, 12) else "3.12"


def other_python():
    return conda.environment(f"python={OTHER_PYTHON}") / "bin/python"


def chromium():
    if not which("chromium"):
        debian.install("chromium")
    return which("chromium")


def gdb():
    if not which("gdb"):
        debian.install("gdb")
    return which("gdb")


def nginx():
    """Its default folders may not exist: give it `-p`, `-e stderr`, and every `*_temp_path`."""
    return which("nginx") or debian.unpack("nginx") / "usr/sbin/nginx"


def actionlint():
    return conda.program("actionlint", "actionlint")


def cosign():
    return conda.program("cosign", "cosign")


def syft():
    return conda.program("syft", "syft")
