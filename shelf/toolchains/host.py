"""Builds on this machine, with only an allow-list of the caller's variables."""

import logging
import os
import socket
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from shelf.config.toolchain import Toolchain
from shelf.support.secrets import redact
from shelf.toolchains.base import SCRIPTS, Builder, Command, Launch, Mount
from shelf.toolchains.process import Watch

logger = logging.getLogger(__name__)

_TOOLCHAIN_VARIABLES = (
    *("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "CC", "CXX"),
    *("ROCM_PATH", "ROCM_HOME", "HIP_PATH", "HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH", "CUDA_HOME", "CUDA_PATH"),
    *("HOME", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "CARGO_HOME", "RUSTUP_HOME"),
)
_SESSION_VARIABLES = (
    "USER",
    "LOGNAME",
    "LANG",
    "LC_*",
    "TERM",
    "TMPDIR",
    "SSL_CERT_*",
    "*_CA_BUNDLE",
    "GIT_SSL_CAINFO",
)
# What `module load` needs in a set-up line.
_MODULE_VARIABLES = (
    "BASH_FUNC_*module*",
    "BASH_FUNC_ml*",
    "*MODULE*",
    "LMOD_*",
    "__LMOD_*",
    "_ModuleTable*",
    "_LMFILES_",
)


def _callers(*patterns: str) -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if any(fnmatchcase(name, pattern) for pattern in patterns) and redact(value) == value
    }


def proxy_variables() -> dict[str, str]:
    """Without those that hold a password."""
    return _callers("*_proxy", "*_PROXY")


class HostBuilder(Builder):
    has_fixed_paths = False

    @property
    def why_unnamed(self) -> str:
        return "" if self.fingerprint else "a host has no digest"

    def version(self, watched: Sequence[str]) -> object:
        states = [_state(Path(path)) for path in watched]
        return socket.gethostname(), self.fingerprint, _callers(*_TOOLCHAIN_VARIABLES), states

    def for_compiling(self) -> Builder:
        fixed = _NamespacedHostBuilder(self.toolchain)
        return fixed if _allows_mounts() else self

    def launch(self, command: Command, interactive: bool) -> Launch:
        env = _callers(*_TOOLCHAIN_VARIABLES, *_SESSION_VARIABLES, *(_MODULE_VARIABLES if self.toolchain.setup else ()))
        return Launch(env={**env, **(proxy_variables() if command.network else {})}, leave_network=not command.network)


class _NamespacedHostBuilder(HostBuilder):
    has_fixed_paths = True

    @property
    def launcher_path(self) -> str:
        return str(SCRIPTS.path / "launch.py")

    def launch(self, command: Command, interactive: bool) -> Launch:
        root = next(mount.path for mount in command.mounts if mount.name == "work") / "root"
        root.mkdir(exist_ok=True)
        mounts = {mount.name: str(mount.path) for mount in command.mounts}
        return replace(super().launch(command, interactive), mounts=mounts, root=str(root))


@cache
def _allows_mounts() -> bool:
    """Many clusters and containers forbid user namespaces, and Ubuntu 24.04 forbids mounts in one."""
    with tempfile.TemporaryDirectory(prefix="shelf-") as folder:
        command = Command(sys.executable, ["true"], mounts=[Mount("work", Path(folder))], network=True)
        watch = Watch(lambda line: logger.debug("trying a mount namespace: %s", line))
        return _NamespacedHostBuilder(Toolchain()).run(command, watch).status == 0


def _state(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns
