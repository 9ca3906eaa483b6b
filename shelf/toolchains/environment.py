"""An environment is a toolchain made ready for one arch and one Python: its builder, and what a probe found there."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import Any

from shelf.gpu import vendor_of
from shelf.inside.probe import ANSWER
from shelf.support.cache import Cache, Kind
from shelf.support.files import write_whole
from shelf.support.hashing import digest_of, file_digest
from shelf.support.names import OLDEST_PYTHON, python_minor, python_tag, python_version
from shelf.toolchains.base import SCRIPTS, Builder, Command, Mount
from shelf.toolchains.facts import Facts, GpuRuntime
from shelf.toolchains.process import Watch
from shelf_index.errors import Refused, UsageError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Environment:
    toolchain: str
    arch: str
    builder: Builder
    facts: Facts
    cache: Cache

    @property
    def channel(self) -> str:
        return f"{self.toolchain}-{self.arch}"

    @property
    def runtime(self) -> GpuRuntime | None:
        return self.facts.runtimes.get(vendor_of(self.arch).runtime)

    @property
    def place(self) -> str:
        """What evidence calls this image."""
        if self.builder.image_id:
            return f"{self.builder.image}@{self.builder.image_id[:12]}"
        stack = [self.facts.glibc, self.runtime and self.runtime.build, self.facts.torch and self.facts.torch.version]
        if self.builder.fingerprint:
            stack.append(self.builder.fingerprint)
        return f"host@{digest_of(stack)[:12]}"

    @property
    def placeholders(self) -> dict[str, str]:
        """The values of those that a cell decides."""
        values = {**vendor_of(self.arch).spellings(self.arch), "python": python_version(self.facts.python)}
        if self.runtime is None:
            return {**values, "gpu_root": "", "gpu_major": ""}
        return {**values, "gpu_root": self.runtime.root, "gpu_major": self.runtime.version.partition(".")[0]}

    def for_compiling(self) -> "Environment":
        return replace(self, builder=self.builder.for_compiling())

    def command(self, *argv: str, work: Mount | None = None) -> Command:
        """A command with this Python and the GPU runtime's programs on its PATH. Its scratch files go into `work`."""
        command = Command(self.facts.executable, argv)
        if runtime := self.runtime:
            # /usr/bin is on PATH already, and must not come before a venv or a module.
            folders = [f"{runtime.root}/bin"] if runtime.root != "/usr" else []
            command = replace(command, prepare=runtime.prepare).adding(env=runtime.env, prepend={"PATH": folders})
        return self._with_python(command, work)

    def untouched_command(self, *argv: str, work: Mount) -> Command:
        """In an image, as a Dockerfile would run it: no variable of ours names the GPU runtime, and none unpacks it."""
        if self.builder.image is None:
            return self.command(*argv, work=work)
        return self._with_python(Command(self.facts.executable, argv), work)

    def _with_python(self, command: Command, work: Mount | None) -> Command:
        python = self.facts.executable
        command = command.adding(env={"PYTHONUNBUFFERED": "1"})
        if Path(python).parent != Path("/usr/bin"):
            command = command.adding(prepend={"PATH": [str(Path(python).parent)]})
        if work:
            (work.path / "tmp").mkdir(exist_ok=True)
            scratch = ("TMPDIR", "MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR")
            command = command.adding(work, env=dict.fromkeys(scratch, self.builder.where(work, "tmp")))
            command = replace(command, cwd=self.builder.where(work))
        if work and not self.builder.has_home:
            command = command.adding(env={"HOME": self.builder.where(work, "tmp")})
        return command

    def script(self, name: str) -> list[str]:
        return self.builder.script(self.facts.executable, name)

    def compiler_script(self, module: str, bytecode: str = "") -> list[str]:
        """For a module of inside/compiling. It must start at once, and must not see the build's packages."""
        return [self.facts.executable, "-I", "-S", "-B", self.builder.where(SCRIPTS, "compiler.py"), bytecode, module]

    @contextmanager
    def scratch(self) -> Iterator[Mount]:
        """An empty folder that the toolchain can write to."""
        with self.cache.scratch() as folder:
            yield Mount("work", folder, writable=True)


def ask(builder: Builder, command: Command, stop: Event | None = None) -> Any:
    """The JSON that a script of shelf/inside answers with."""
    lines: list[str] = []
    try:
        outcome = builder.run(command, Watch(lines.append, stop or Event()))
    except FileNotFoundError as error:
        raise Refused(f"{error.filename} is not on PATH") from None
    for line in lines:
        if line.startswith(ANSWER):
            return json.loads(line.removeprefix(ANSWER))
    raise Refused("\n".join(lines[-8:]) or f"it ended with status {outcome.status}")


def probe(builder: Builder, interpreter: str, cache: Cache) -> Facts:
    toolchain = builder.toolchain
    asked = [interpreter, toolchain.setup, toolchain.env, toolchain.engine_args, file_digest(SCRIPTS.path / "probe.py")]
    saved = cache.folder(Kind.PROBES) / f"{digest_of([asked, builder.version(())])[:32]}.json"
    try:
        known = json.loads(saved.read_text())
        if known["version"] == digest_of(builder.version(known["facts"]["watched"])):
            return Facts.model_validate(known["facts"])
    except FileNotFoundError:
        logger.debug("cache miss for the probe of %s: there is no %s", interpreter, saved)
    except (ValueError, KeyError):
        logger.warning("the cached probe in %s is damaged, so the toolchain is probed again", saved)
    found = ask(builder, Command(interpreter, builder.script(interpreter, "probe")))
    facts = Facts.model_validate(found)
    if not (facts.torch and facts.torch.error):
        write_whole(saved, json.dumps({"version": digest_of(builder.version(facts.watched)), "facts": found}))
    return facts


def find_python(builder: Builder, name: str, tag: str | None, cache: Cache) -> Facts:
    """The facts of the toolchain's interpreter for `tag`, or of its own."""
    listed = [_interpreter(entry) for entry in builder.toolchain.python] or ["python3"]
    candidates: Sequence[str] = listed[:1]
    if tag:
        usual = [] if builder.toolchain.python else _usual_names(tag)
        candidates = [entry for entry in (*listed, *usual) if python_tag(Path(entry).name) in (tag, None)]
    others, failures = [], []
    for interpreter in candidates:
        try:
            facts = probe(builder, interpreter, cache)
        except Refused as error:
            failures.append(f"{interpreter}: {error.message}")
            continue
        if tag in (None, facts.python) and python_minor(facts.python) >= OLDEST_PYTHON:
            return facts
        beside = () if builder.toolchain.python else (p for p in facts.programs if p.startswith("python3."))
        others += [python_version(found) for found in (facts.python, *map(python_tag, sorted(beside))) if found]
    hint = f'List its interpreters as python = ["/path/to/python"] under [toolchain.{name}] in shelf.toml'
    if failures and not others:
        raise UsageError(f"cannot run Python in toolchain {name}: {failures[0]}", hint)
    wanted = python_version(tag) if tag else f"3.{OLDEST_PYTHON} or newer"
    raise UsageError(
        f"toolchain {name} has no Python {wanted}; it has {', '.join(dict.fromkeys(others or listed))}", hint
    )


def list_pythons(builder: Builder, name: str, cache: Cache) -> list[str]:
    if not builder.toolchain.python:
        return [find_python(builder, name, None, cache).python]
    tags = []
    for entry in builder.toolchain.python:
        try:
            tags.append(probe(builder, _interpreter(entry), cache).python)
        except Refused as error:
            hint = f"Check `python` under [toolchain.{name}] in shelf.toml"
            raise UsageError(f"cannot run Python in toolchain {name}: {entry}: {error.message}", hint) from None
    return list(dict.fromkeys(tags))


def _interpreter(entry: str) -> str:
    tag = python_tag(entry)
    return f"python{python_version(tag)}" if tag and not entry.startswith("python3.") else entry


def _usual_names(tag: str) -> list[str]:
    return [f"python{python_version(tag)}", f"/opt/python/{tag.removesuffix('t')}-{tag}/bin/python"]
