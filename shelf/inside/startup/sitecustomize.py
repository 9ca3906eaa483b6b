"""Python runs this as it starts. It leads setuptools from the compilers that are built into Python to their wrappers.

Exporting CC and CXX would do that too, but would also overrule the choice of CMake, meson and torch.
"""

import json
import os
import sys
import sysconfig
from importlib import machinery, util
from pathlib import Path

WRAPPED = "SHELF_WRAPPED_COMPILERS"  # by variable: a command, and the one to take in its place


def run_hidden_namesake() -> None:
    others = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    spec = machinery.PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        spec.loader.exec_module(util.module_from_spec(spec))


def lead_to_wrappers() -> None:
    built_in = sysconfig.get_config_vars()
    for variable, (command, wrapped) in json.loads(os.environ.get(WRAPPED, "{}")).items():
        if built_in.get(variable) == command:
            built_in[variable] = wrapped


if __name__ == "sitecustomize":
    run_hidden_namesake()
    lead_to_wrappers()
