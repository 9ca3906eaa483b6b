"""The ready wheels of a declared set. They join its releases, and never the channel."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shelf.channels.publish import checked, upload_of
from shelf.config.includes import Include
from shelf.config.settings import Settings
from shelf.support.names import loose_name
from shelf.support.secrets import redact
from shelf.toolchains.environment import Environment
from shelf.toolchains.includes import includes_for, named_file, project_of, requirement_of
from shelf.toolchains.process import Watch
from shelf.toolchains.requirements import allows, applying, fetch_wheel
from shelf.wheels.report import JIT_HINT, WheelReport
from shelf_index.blobs import Upload
from shelf_index.channel import Channel
from shelf_index.errors import Refused, UsageError
from shelf_index.notify import Notify
from shelf_index.state.pythons import serving
from shelf_index.state.records import Release

logger = logging.getLogger(__name__)


@dataclass
class Included:
    uploads: list[Upload] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)  # such as `ops[fused]`


@dataclass(frozen=True)
class Includer:
    settings: Settings
    channel: Channel
    existing: Release | None  # of this very tag. Its choices hold, so that a second run gives the same set
    scratch: Path
    offline: bool
    notify: Notify

    def gather(self, environments: Sequence[Environment], built: Collection[str]) -> Included:
        """`built` are the projects of the set's recipes."""
        included, paths = Included(), {}
        for environment in environments:
            for include in includes_for(environment):
                project, requirement = project_of(include), requirement_of(include)
                if requirement and requirement.extras:
                    included.extras.append(f"{project}[{','.join(sorted(requirement.extras))}]")
                if loose_name(project) not in map(loose_name, built):
                    path = named_file(self.settings, include, self.offline) or self._choose(environment, include)
                    paths[path.name] = path, include
                elif not (requirement and requirement.extras) or requirement.url:
                    hint = f"Take it out of `include` or of `recipes`. `{project}[extra]` would turn on an extra"
                    raise UsageError(f"{project} is both included and built by a recipe", hint)
        for path, include in paths.values():
            report = self._checked(path, environments[0], include)
            included.uploads.append(upload_of(report, unused=include.unused, jit=include.jit))
        included.extras = sorted(set(included.extras))
        return included

    def _choose(self, environment: Environment, include: Include) -> Path:
        project, folder = project_of(include), self.scratch / "included" / environment.facts.python
        limits = applying(environment.facts, [include.wheel, *environment.builder.toolchain.constraints])
        for wheel in serving(self.existing.wheels, environment.facts.python) if self.existing else ():
            if wheel.project == project and allows(limits, project, wheel.version):
                return self.channel.download(wheel, folder)
        self.notify(f"Fetching {include.wheel} for {environment.facts.python}")
        path = fetch_wheel(environment, include.wheel, folder, Watch(lambda line: logger.debug("pip: %s", line)))
        assert path
        return path

    def _checked(self, path: Path, environment: Environment, include: Include) -> WheelReport:
        try:
            return checked(path, environment.arch, include.exclude, include.unused, self.notify, jit=include.jit)
        except Refused as error:
            hint = 'Declare what the image never loads: include = [{ wheel = "...", unused = ["PATTERN"] }]'
            if error.hint == JIT_HINT:
                hint = f'If JIT is meant, say so: include = [{{ wheel = "{redact(include.wheel)}", jit = true }}]'
            raise Refused(error.message, hint) from None
