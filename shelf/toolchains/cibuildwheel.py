"""Compiles through cibuildwheel, which reads the project's own [tool.cibuildwheel]. All else runs as in any image."""

import os
import shlex
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

from shelf.config.toolchain import Toolchain
from shelf.inside.launch import STACK_BYTES
from shelf.support.secrets import without_signing_key
from shelf.toolchains.base import SCRIPTS, Command, Mount, WheelJob
from shelf.toolchains.container import ContainerBuilder
from shelf.toolchains.engines import Engine, OciEngine, container_name
from shelf.toolchains.host import HostBuilder
from shelf.toolchains.process import Outcome, Watch
from shelf_index.errors import UsageError
from shelf_index.notify import Notify

_PYTHONS = PurePosixPath("/opt/python")
# cibuildwheel runs its own helpers with this interpreter, whatever it builds for.
_HELPER_PYTHON = "cp39-cp39"


class CibuildwheelBuilder(ContainerBuilder):
    builds_in_place = False

    def __init__(self, toolchain: Toolchain, engine: Engine, image: str, notify: Notify) -> None:
        if find_spec("cibuildwheel") is None:
            raise UsageError(
                "this toolchain needs cibuildwheel", "Install shelf with its extra [cibuildwheel] or [all]"
            )
        if not isinstance(engine, OciEngine):
            raise UsageError(f"cibuildwheel cannot use {engine.name}", 'Use podman or docker, or builder = "container"')
        super().__init__(toolchain, engine, image, notify)

    def build_wheel(self, command: Command, job: WheelJob, watch: Watch) -> Outcome:
        label = f"shelf={container_name()}"
        # It compiles a copy of the tree, in /project.
        moved = {"SHELF_SOURCE_TREE": "/project"}
        command = command.adding(SCRIPTS, job.tools, *self._python_links(command, job), env=moved)
        (job.work.path / "environment.sh").write_bytes(os.fsencode(self._environment_script(command)))
        options = [
            *self.options(command),
            *("--entrypoint=", f"--label={label}", f"--env=BASH_ENV={self.where(job.work, 'environment.sh')}"),
        ]
        source, *subdirectory = job.project.parts
        identifier = f"{job.python}-manylinux_{job.machine}"
        arguments = ["--only", identifier, "--output-dir", "../dist", str(Path(*subdirectory))]
        outside = Command(
            sys.executable,
            [sys.executable, "-m", "cibuildwheel", *arguments],
            cwd=str(job.work.path / source),
            env={**without_signing_key(), **self._settings(job, options)},
            network=True,
            timeout=command.timeout,
        )
        try:
            # The peak would be cibuildwheel's own, not the container's.
            return replace(HostBuilder(Toolchain()).run(outside, watch), peak_memory=0)
        finally:
            for container in self.engine.ask("ps", "--all", "--quiet", f"--filter=label={label}").stdout.split():
                self.engine.remove(container)
            if self.engine.owner:  # any command hands root's files over as it ends
                self.run(replace(command, argv=["true"]), Watch(watch.on_line))

    def _settings(self, job: WheelJob, options: list[str]) -> dict[str, str]:
        engine = f"{self.engine.name}; disable_host_mount: true; create_args: {shlex.join(options)}"
        return {
            f"CIBW_MANYLINUX_{job.machine.upper()}_IMAGE": self.image_id,
            "CIBW_CONTAINER_ENGINE": engine,
            "CIBW_BUILD_FRONTEND": "pip; args: --no-build-isolation",
            "CIBW_BUILD_VERBOSITY": "1",
            # shelf repairs and tests the wheel itself; cibuildwheel's test venv cannot see the image's torch.
            "CIBW_REPAIR_WHEEL_COMMAND_LINUX": "",
            "CIBW_AUDIT_COMMAND": "",
            "CIBW_TEST_SKIP": "*",
            "GITHUB_STEP_SUMMARY": "",
            **(
                {"CIBW_CONFIG_SETTINGS": shlex.join(f"{name}={value}" for name, value in job.config_settings.items())}
                if job.config_settings
                else {}
            ),
        }

    def _python_links(self, command: Command, job: WheelJob) -> list[Mount]:
        """Makes an image with a plain venv look like a manylinux one."""
        interpreter = PurePosixPath(command.python)
        if interpreter.is_relative_to(_PYTHONS):
            return []
        links = job.work.path / "pythons"
        links.mkdir(exist_ok=True)
        for name in (f"{job.python.removesuffix('t')}-{job.python}", _HELPER_PYTHON):
            (links / name).unlink(missing_ok=True)
            (links / name).symlink_to(interpreter.parents[1])
        return [Mount(str(_PYTHONS), links)]

    def _environment_script(self, command: Command) -> str:
        """Read by the container's shell, so the project's own `environment` table still applies on top."""
        lines = ["unset BASH_ENV", *self.toolchain.setup, f"ulimit -S -s {STACK_BYTES >> 10}"]
        lines += [shlex.join(["unset", name]) for name in command.unset]
        lines += [shlex.join(["export", f"{name}={value}"]) for name, value in self.variables(command).items()]
        for name, value in command.if_set.items():
            lines.append(f'[ -z "${name}" ] || export {name}={shlex.quote(value)}')
        for name, folders in command.prepend.items():
            lines.append(f'export {name}={shlex.quote(":".join(folders))}"${{{name}:+:${name}}}"')
        lines += [f"{shlex.join(argv)} >&2" for argv in command.prepare]
        return "\n".join(lines) + "\n"
