"""Runs shelf's pip inside a toolchain, with this machine's index settings."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from shelf.support.pip_config import pip_settings
from shelf.support.secrets import redact
from shelf.toolchains.base import Command, Mount
from shelf.toolchains.environment import Environment
from shelf.toolchains.process import Watch
from shelf.toolchains.toolbox import toolbox
from shelf_index.errors import Refused, StoreError

logger = logging.getLogger(__name__)

_LINES_SHOWN = 25
_PATH_SETTINGS = ("index-url", "extra-index-url", "find-links", "cert", "client-cert")
_NETWORK_FAULT = re.compile(
    r"ConnectionError|ConnectTimeout|ProxyError|SSLError|Retrying \(Retry|after connection broken"
)
_BEHAVIOUR = {
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_INPUT": "1",
    "PIP_PREFER_BINARY": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    "PIP_PROGRESS_BAR": "off",
}


class Pip:
    def __init__(self, environment: Environment, work: Mount, watch: Watch, goal: Sequence[str]) -> None:
        """`goal` has the requirements that an error names."""
        self.environment = environment
        self.work = work
        self._watch = watch
        self._goal = goal
        self._tools = toolbox(environment.cache)
        self._command = _with_index(environment.command(work=work), environment, pip_settings()).adding(self._tools)

    def mount(self, name: str, path: Path, writable: bool = False) -> str:
        """Lets pip see a path of this machine, and says where."""
        mount = Mount(name, path.resolve(), writable)
        self._command = self._command.adding(mount)
        return self.environment.builder.where(mount)

    def write(self, name: str, lines: Sequence[str]) -> str:
        """Makes a file for pip to read, and says where."""
        (self.work.path / name).write_text("\n".join(lines), "utf-8")
        return self.environment.builder.where(self.work, name)

    def run(self, *arguments: str) -> None:
        builder = self.environment.builder
        argv = [*builder.tool(self.environment.facts.executable, self._tools, "pip"), *arguments]
        lines: list[str] = []
        outcome = builder.run(replace(self._command, argv=argv), self._watch.also(lines.append))
        for line in lines:
            logger.debug("pip: %s", line)
        if outcome.status:
            raise self._failure(lines)

    def _failure(self, lines: Sequence[str]) -> Refused | StoreError:
        output = "\n".join(f"  {line}" for line in lines[-_LINES_SHOWN:])
        message = f"pip cannot get {', '.join(self._goal)} for toolchain {self.environment.toolchain}:\n{output}"
        if any(_NETWORK_FAULT.search(line) for line in lines):
            hint = "The network failed. Check pip's index settings, or run `shelf fetch` where it works"
            return StoreError(message, hint)
        if self.environment.builder.toolchain.constraints:
            table = f"[toolchain.{self.environment.toolchain}]"
            return Refused(
                message, f"Check the names and versions, pip's index settings, and constraints under {table}"
            )
        return Refused(message, "Check the names and versions, and pip's index settings")


def with_public_index(command: Command, environment: Environment) -> Command:
    """For a build that runs pip itself. It is upstream's code, so it gets no login."""
    settings = {}
    for key, value in pip_settings().items():
        if key != "client-cert" and redact(value) == value:
            settings[key] = value
    return _with_settings(command, environment, settings, {})


def _with_index(command: Command, environment: Environment, settings: Mapping[str, str]) -> Command:
    """Gives the toolchain's pip this machine's index settings, with its logins."""
    env = dict(_BEHAVIOUR)
    for name, value in os.environ.items():
        if name.lower().endswith("_proxy"):
            env[name] = value
    files = {}
    config = os.environ.get("PIP_CONFIG_FILE")
    if config == os.devnull:
        env["PIP_CONFIG_FILE"] = config
    elif config:
        files["PIP_CONFIG_FILE"] = config
    netrc = Path(os.environ.get("NETRC") or Path.home() / ".netrc")
    if netrc.is_file():
        files["NETRC"] = str(netrc)
    return _with_settings(replace(command, network=True).adding(env=env), environment, settings, files)


def _with_settings(
    command: Command, environment: Environment, settings: Mapping[str, str], files: Mapping[str, str]
) -> Command:
    """Also lets the command see the files that they name. `files` has further ones, by their variables."""
    mounts: list[Mount] = []

    def translate(value: str) -> str:
        is_url = value.startswith("file:")
        path = Path(value)
        if is_url:
            path = Path(unquote(urlsplit(value).path))
        if not path.is_absolute() or not path.exists():
            return value
        root = path
        if is_url and path.parent != Path("/"):
            root = path.parent  # an index's links climb out of its folder
        mount = Mount(f"pip-{len(mounts)}", root.resolve())
        mounts.append(mount)
        inside = environment.builder.where(mount, path.relative_to(root))
        if is_url:
            return Path(inside).as_uri()
        return inside

    env = {variable: translate(path) for variable, path in files.items()}
    for key, value in settings.items():
        variable = f"PIP_{key.upper().replace('-', '_')}"
        env[variable] = value
        if key in _PATH_SETTINGS:
            env[variable] = " ".join(map(translate, value.split()))
    return command.adding(*mounts, env=env)
