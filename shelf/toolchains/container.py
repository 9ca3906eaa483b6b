"""Builds inside an image, in a fresh container for each command."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from shelf.config.toolchain import Toolchain
from shelf.gpu import VENDORS
from shelf.support.secrets import SIGNING_KEY, secret_file_in, without_signing_key
from shelf.toolchains.base import Builder, Command, Launch, own_gpus
from shelf.toolchains.engines import Engine, OciEngine, container_name
from shelf.toolchains.host import proxy_variables
from shelf_index.errors import UsageError
from shelf_index.notify import Notify

_VOLUME = re.compile(r"-v|--volume|--mount|-B|--bind|--overlay")
# The side of a volume that is on this machine: -v /a:/b, --bind=/a,/b, or --mount type=bind,source=/a,target=/b.
_HOST_PATH = re.compile(r"(?:^|^-[vB]|^--(?:volume|bind)=|\b(?:source|src)=|,)([/.][^:,]*)")
# Any other option may bring in files or variables of this machine.
_SELF_CONTAINED = re.compile(
    r"--(memory.*|cpu.*|shm-size|ulimit|pids-limit|security-opt|cap-(add|drop)|privileged|ipc|userns|user|group-add"
    r"|device|cgroup.*|label|hostname|init|read-only|tmpfs|fakeroot|platform|sig-proxy)(=.*)?|-m|-u|(--env|-e)(=?\w+=.*)?"
)


class ContainerBuilder(Builder):
    image: str

    def __init__(self, toolchain: Toolchain, engine: Engine, image: str, notify: Notify) -> None:
        super().__init__(toolchain)
        self.engine = engine
        self.image = image
        self._image_id = engine.image_id(image, notify)
        self.has_home = isinstance(engine, OciEngine)
        self._run_id = container_name()

    @property
    def image_id(self) -> str:
        return self._image_id

    @property
    def is_disposable(self) -> bool:
        # Apptainer's writable layer holds only 64 MB, and a volume could be where pip installs.
        return isinstance(self.engine, OciEngine) and not self.has_volumes

    @property
    def why_unnamed(self) -> str:
        if self.fingerprint:
            return ""
        if option := _reaching_outside(self.toolchain.engine_args):
            return f"no digest names what {option} brings into the image"
        return self.engine.why_unnamed(self.image)

    @property
    def has_volumes(self) -> bool:
        return any(_VOLUME.match(argument) for argument in self.toolchain.engine_args)

    def version(self, watched: Sequence[str]) -> object:
        """Watched paths cannot be seen from here. If they may lie outside the image, each run probes it again."""
        return self.image_id, self.fingerprint, self._run_id if watched and self.why_unnamed else ""

    def launch(self, command: Command, interactive: bool) -> Launch:
        name = container_name()
        prefix = self.engine.start(self.image, self.image_id, name, self.options(command), interactive)
        return Launch(
            prefix, without_signing_key(), owner=self.engine.owner, force_stop=lambda: self.engine.remove(name)
        )

    def options(self, command: Command) -> list[str]:
        _refuse_signing_key([*(mount.path for mount in command.mounts), *_volumes_in(self.toolchain.engine_args)])
        volumes = [(mount.path, self.where(mount), mount.writable) for mount in command.mounts]
        options = self.engine.isolation(volumes, command.network)
        for vendor in VENDORS:
            if gpus := own_gpus(command, vendor.runtime):
                options += vendor.container_args(self.engine.name, gpus)
        return [*options, *self.toolchain.engine_args]

    def variables(self, command: Command) -> dict[str, str]:
        return {**(proxy_variables() if command.network else {}), **super().variables(command)}


def _volumes_in(engine_args: Sequence[str]) -> list[Path]:
    paths: list[Path] = []
    for before, word in pairwise(["", *engine_args]):
        if _VOLUME.fullmatch(before) or _VOLUME.match(word):
            paths += map(Path, _HOST_PATH.findall(word))
    return paths


def _refuse_signing_key(folders: Sequence[Path]) -> None:
    for folder in folders:
        if key := secret_file_in(folder):
            raise UsageError(
                f"{folder} would be mounted into the container, and it holds the signing key {key}",
                f"Move the key out of it, or put the key's text in {SIGNING_KEY}",
            )


def _reaching_outside(engine_args: Sequence[str]) -> str:
    for before, word in pairwise(["", *engine_args]):
        if before in ("-e", "--env") and "=" not in word:
            return f"{before} {word}"
        if word.startswith("-") and not _SELF_CONTAINED.fullmatch(word):
            return word.partition("=")[0]
    return ""
