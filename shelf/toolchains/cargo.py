"""Runs cargo inside a toolchain, with this machine's registry settings."""

import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from shelf.config.toml_file import read_toml
from shelf.support.secrets import remember
from shelf.toolchains.base import Command, Mount
from shelf.toolchains.environment import Environment
from shelf.toolchains.process import Watch
from shelf_index.errors import Refused, StoreError

_LINES_SHOWN = 15
_TABLES = ("source", "registries", "registry", "net", "http")
_VARIABLES = re.compile(r"CARGO_(REGISTRIES|REGISTRY|NET|HTTP)_\w+|(?i:\w+_proxy)")
_NETWORK_FAULT = re.compile(r"network (error|failure)|Could(n't| not) (resolve|connect)|Timeout was reached|SSL ")


class Cargo:
    def __init__(self, environment: Environment, tree: Path, project: Path, watch: Watch) -> None:
        """`project` is a folder in the tree, whose own settings for cargo count too."""
        self._environment, self._watch = environment, watch
        self._work = Mount("work", tree, writable=True)
        self._settings = _read_settings("config.toml") or _read_settings("config")
        command = environment.command(work=self._work).adding(env=_variables(environment, self._settings))
        self._command, self._options = self._with_settings(replace(command, cwd=self._where(project), network=True))

    def lock_file_of(self, manifest: str) -> Path:
        """It lies beside the manifest of the whole workspace."""
        arguments = ["locate-project", "--workspace", "--message-format=plain", f"--manifest-path={manifest}"]
        found = Path(self._run(self._command, arguments).strip())
        top = Path(self._where(self._work.path))
        for known in (top, top.resolve()):  # cargo's paths have no links
            if found.is_relative_to(known):
                return self._work.path / found.relative_to(known).with_name("Cargo.lock")
        raise Refused(f"{manifest} belongs to the workspace {found}, outside the source", "Set another `work_dir`")

    def vendor(self, manifests: Sequence[str], into: Path, is_locked: bool) -> dict[str, Any]:
        """Copies each crate that the manifests need. Gives the settings that lead cargo to those copies."""
        out, (first, *others) = Mount("out", into, writable=True), manifests
        arguments = ["vendor", "--respect-source-config", "--versioned-dirs", f"--manifest-path={first}"]
        arguments += [f"--sync={manifest}" for manifest in others]
        arguments += ["--locked"] * is_locked
        printed = self._run(self._command.adding(out), [*arguments, self._environment.builder.where(out, "crates")])
        return {**tomllib.loads(printed), "registries": self._registries()}

    def _registries(self) -> dict[str, dict[str, str]]:
        """A manifest names them, so a compile must know their addresses too."""
        registries = {}
        for name, registry in self._settings.get("registries", {}).items():
            if "index" in registry:
                registries[name] = {"index": registry["index"]}
        for variable, value in os.environ.items():
            if named := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_INDEX", variable):
                for name in (named[1].lower(), named[1].lower().replace("_", "-")):
                    registries[name] = {"index": value}
        return registries

    def _with_settings(self, command: Command) -> tuple[Command, list[str]]:
        """On a host, cargo reads them itself."""
        if not self._environment.builder.image or not self._settings:
            return command, []
        settings = {name: _without_tokens(self._settings[name]) for name in _TABLES if name in self._settings}
        if certificates := settings.get("http", {}).get("cainfo"):
            mount = Mount("certificates", _home().parent / certificates)
            command = command.adding(mount)
            settings["http"]["cainfo"] = self._environment.builder.where(mount)
        file = self._work.path / "tmp/cargo.toml"
        file.write_text(tomli_w.dumps(settings), "utf-8")
        return command, ["--config", self._where(file)]

    def _run(self, command: Command, arguments: Sequence[str]) -> str:
        """Gives what it prints, without its messages."""
        answer = self._work.path / "tmp/cargo-answer"
        argv = ["sh", "-c", 'exec "$@" >"$0"', self._where(answer), "cargo", *self._options, *arguments]
        lines: list[str] = []
        if not self._environment.builder.run(replace(command, argv=argv), self._watch.also(lines.append)).status:
            return answer.read_text("utf-8")
        output = "\n".join(f"  {line}" for line in lines[-_LINES_SHOWN:])
        message = f"cargo cannot get the crates for toolchain {self._environment.toolchain}:\n{output}"
        if any(_NETWORK_FAULT.search(line) for line in lines):
            raise StoreError(message, "The network failed. Check cargo's settings, or run `shelf fetch` where it works")
        raise Refused(message, "Check `crates` under [build], and cargo's settings. With crates = [], none is fetched")

    def _where(self, path: Path) -> str:
        return self._environment.builder.where(self._work, path.relative_to(self._work.path))


def _home() -> Path:
    return Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")


def _read_settings(name: str) -> dict[str, Any]:
    return read_toml(_home() / name) if (_home() / name).is_file() else {}


def _variables(environment: Environment, settings: dict[str, Any]) -> dict[str, str]:
    """Tokens go by variables, which are written nowhere."""
    env = {}
    for table in (settings, _read_settings("credentials.toml")):
        if token := table.get("registry", {}).get("token"):
            env["CARGO_REGISTRY_TOKEN"] = token
        for name, registry in table.get("registries", {}).items():
            if token := registry.get("token"):
                env[f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_TOKEN"] = token
    remember(env.values())
    env |= {name: value for name, value in os.environ.items() if _VARIABLES.fullmatch(name)}
    if environment.facts.rustup_home:
        env["RUSTUP_HOME"] = environment.facts.rustup_home
    return env


def _without_tokens(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_tokens(item) for key, item in value.items() if key != "token"}
    return value
