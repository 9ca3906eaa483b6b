"""The interface of a builder."""

import json
import logging
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from shelf import inside
from shelf.config.credentials import remember_toolchain
from shelf.config.toolchain import Toolchain
from shelf.gpu import VENDORS, Gpu, vendor_of
from shelf.support.secrets import SECRET_NAMES
from shelf.toolchains.process import Outcome, Watch, run_launcher

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Mount:
    """A path of this machine that a command uses. A container sees it at /shelf/NAME."""

    name: str
    path: Path
    writable: bool = False


def fixed_path(mount: Mount, *below: str | Path) -> str:
    return str(PurePosixPath("/shelf", mount.name, *below))


SCRIPTS = Mount("inside", Path(inside.__file__).parent)


@dataclass(frozen=True)
class Command:
    """Its paths are as the toolchain sees them: see `Builder.where`."""

    python: str  # the interpreter that runs the launcher
    argv: Sequence[str] = ()
    cwd: str = "/"
    env: Mapping[str, str] = field(default_factory=dict)
    unset: Sequence[str] = ()
    if_set: Mapping[str, str] = field(default_factory=dict)  # new values for variables that have one already
    prepend: Mapping[str, Sequence[str]] = field(default_factory=dict)  # to lists of folders, such as PATH
    prepare: Sequence[Sequence[str]] = ()
    mounts: Sequence[Mount] = ()
    network: bool = False
    gpus: Sequence[Gpu] = ()  # all others are hidden
    timeout: float | None = None
    umask: int | None = None

    def adding(
        self,
        *mounts: Mount,
        env: Mapping[str, str] | None = None,
        prepend: Mapping[str, Sequence[str]] | None = None,
    ) -> "Command":
        ahead = {name: [*folders, *self.prepend.get(name, ())] for name, folders in (prepend or {}).items()}
        return replace(
            self,
            mounts=list(dict.fromkeys([*self.mounts, *mounts])),
            env={**self.env, **(env or {})},
            prepend={**self.prepend, **ahead},
        )


@dataclass(frozen=True)
class WheelJob:
    """A wheel to make from the project in `work`/`project`, into `work`/dist."""

    work: Mount
    project: Path
    tools: Mount
    python: str  # cp312
    machine: str
    config_settings: Mapping[str, str]


@dataclass(frozen=True)
class Launch:
    """How this machine starts a process inside the toolchain."""

    prefix: Sequence[str] = ()
    env: Mapping[str, str] | None = None
    leave_network: bool = False
    owner: tuple[int, int] | None = None  # who must own what root writes
    mounts: Mapping[str, str] = field(default_factory=dict)  # that the launcher itself makes, by name
    root: str = ""  # an empty folder for it to make them in
    force_stop: Callable[[], None] = lambda: None


class Builder(ABC):
    image: str | None = None
    has_fixed_paths = True  # whether a mount is at /shelf/NAME, whatever its path here
    has_home = True  # with room to write in
    builds_in_place = True  # else in a copy of the tree, where nothing can be surveyed

    def __init__(self, toolchain: Toolchain) -> None:
        remember_toolchain(toolchain)
        self.toolchain = toolchain
        self.fingerprint = toolchain.expanded_fingerprint()

    @property
    def image_id(self) -> str | None:
        return None

    @property
    def is_disposable(self) -> bool:
        """Whether each command gets a copy of the toolchain, with room to install into."""
        return False

    @property
    @abstractmethod
    def why_unnamed(self) -> str:
        """Why no digest names all that a command can find in it. Empty if one does, or if a fingerprint stands in."""

    @abstractmethod
    def version(self, watched: Sequence[str]) -> object:
        """Equal for as long as a probe's facts hold."""

    def for_compiling(self) -> "Builder":
        """With fixed paths if that can be had, since compilers write paths into what they make."""
        return self

    def where(self, mount: Mount, *below: str | Path) -> str:
        """The path of a mount, or of something below it, as the toolchain sees it."""
        if self.has_fixed_paths:
            return fixed_path(mount, *below)
        return str(mount.path.joinpath(*below))

    @property
    def launcher_path(self) -> str:
        return self.where(SCRIPTS, "launch.py")

    @abstractmethod
    def launch(self, command: Command, interactive: bool) -> Launch: ...

    def run(self, command: Command, watch: Watch) -> Outcome:
        launch = self.launch(command.adding(SCRIPTS), interactive=False)
        argv, spec = self._launcher(command, launch), self._spec(command, launch)
        self._log(command, argv)
        watch.on_command(command.argv)
        return run_launcher(argv, launch.env, spec, watch, command.timeout, launch.force_stop)

    def attach(self, command: Command) -> int:
        """Runs a command on the user's terminal. All of it shows in a process list, so it must hold no secret."""
        launch = self.launch(command.adding(SCRIPTS), interactive=True)
        argv = [*self._launcher(command, launch), self._spec(command, launch)]
        self._log(command, argv[:-1])
        return subprocess.run(argv, env=launch.env, check=False).returncode

    def build_wheel(self, command: Command, job: WheelJob, watch: Watch) -> Outcome:
        return self.run(replace(command, argv=self.front_end(command.python, job)).adding(job.tools), watch)

    def front_end(self, python: str, job: WheelJob) -> list[str]:
        """PyPA build, without isolation, so that the toolchain's own torch is the one linked."""
        return [
            *self.tool(python, job.tools, "build"),
            *("--wheel", "--no-isolation", "--skip-dependency-check", "--outdir", self.where(job.work, "dist")),
            *(f"--config-setting={name}={value}" for name, value in job.config_settings.items()),
            self.where(job.work, job.project),
        ]

    def script(self, python: str, name: str) -> list[str]:
        """The arguments that run a script of shelf/inside."""
        return [python, "-B", self.where(SCRIPTS, f"{name}.py")]

    def tool(self, python: str, tools: Mount, module: str) -> list[str]:
        return [*self.script(python, "tool"), self.where(tools, "lib"), module]

    def variables(self, command: Command) -> dict[str, str]:
        # HIP reads NVIDIA's variable too, so the vendor whose GPUs are shown has the last word.
        vendors = sorted(VENDORS, key=lambda vendor: bool(own_gpus(command, vendor.runtime)))
        visible = (
            vendor.visibility_env(own_gpus(command, vendor.runtime), self.image is not None) for vendor in vendors
        )
        return {**self.toolchain.env, **{name: value for env in visible for name, value in env.items()}, **command.env}

    def _log(self, command: Command, launcher: Sequence[str]) -> None:
        logger.debug("run %s", shlex.join(launcher))
        for argv in (*command.prepare, command.argv):
            logger.debug("run in %s: %s", self.image or "the host toolchain", shlex.join(argv))

    def _launcher(self, command: Command, launch: Launch) -> list[str]:
        argv = [command.python, "-I", "-S", self.launcher_path]
        if self.toolchain.setup:
            lines = [f"{{ {line}\n}} </dev/null || exit" for line in self.toolchain.setup]
            argv = ["bash", "-c", "\n".join([*lines, 'exec "$@"']), "setup", *argv]
        return [*launch.prefix, *argv]

    def _spec(self, command: Command, launch: Launch) -> str:
        return json.dumps(
            {
                "argv": list(command.argv),
                "cwd": command.cwd,
                "env": self.variables(command),
                "unset": command.unset,
                "if_set": command.if_set,
                "prepend": command.prepend,
                "prepare": command.prepare if self.image else [],
                "secret_names": SECRET_NAMES,
                "leave_network": launch.leave_network,
                "mounts": launch.mounts,
                "root": launch.root,
                "umask": command.umask,
                "owner": launch.owner,
                "writable": [self.where(mount) for mount in command.mounts if mount.writable],
            }
        )


def own_gpus(command: Command, runtime: str) -> list[Gpu]:
    return [gpu for gpu in command.gpus if vendor_of(gpu.arch).runtime == runtime]
