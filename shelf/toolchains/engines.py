"""Container engines: how each finds an image and starts a process in it."""

import os
import re
import shutil
import stat
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from shelf.support.cache import Cache, Kind
from shelf.support.files import filling, write_whole
from shelf.support.hashing import digest_of, file_digest
from shelf.support.programs import Completed, last_line, run_program
from shelf_index.errors import StoreError, UsageError
from shelf_index.notify import Notify

Volume = tuple[Path, str, bool]  # here, there, writable

_KEEP_GROUPS = "--group-add=keep-groups"
_APPTAINER_IMPORTS = re.compile(r"(APPTAINER|SINGULARITY)(ENV_.*|_(BIND|BINDPATH|MOUNT|OVERLAY|OVERLAYIMAGE|ENV_FILE))")


class Engine(ABC):
    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def has_image(self, image: str) -> bool:
        """Never pulls. An engine that does not work has none."""

    @abstractmethod
    def image_id(self, image: str, notify: Notify) -> str:
        """Pulls an image that is not here yet."""

    @abstractmethod
    def start(self, image: str, image_id: str, name: str, options: Sequence[str], interactive: bool) -> list[str]:
        """The arguments that come before a command's own."""

    @abstractmethod
    def isolation(self, volumes: Sequence[Volume], network: bool) -> list[str]: ...

    @abstractmethod
    def remove(self, name: str) -> None: ...

    @property
    def owner(self) -> tuple[int, int] | None:
        """The caller, where a container's root is the machine's root and so would own the output."""
        return None

    def why_unnamed(self, image: str) -> str:
        """Why the image's id does not say all that a container holds. Empty if it does."""
        return ""

    def ask(self, *arguments: str) -> Completed:
        return run_program([self.name, *arguments])

    def pull(self, image: str, *arguments: str, notify: Notify) -> None:
        notify(f"Pulling {image}; a GPU image can take many minutes")
        pulled = self.ask("pull", *arguments)
        if pulled.returncode:
            cause = last_line(pulled.stderr)
            raise StoreError(
                f"{self.name} cannot get {image}: {cause}", "Check the image's name, the login and the network"
            )


class OciEngine(Engine):
    """podman and docker."""

    def has_image(self, image: str) -> bool:
        return self.ask("image", "inspect", image).returncode == 0

    def image_id(self, image: str, notify: Notify) -> str:
        inspect = ("image", "inspect", "--format", "{{.Id}}", image)
        found = self.ask(*inspect)
        if found.returncode:
            info = self.ask("info")
            if info.returncode:
                raise UsageError(
                    f"{self.name} does not work here: {last_line(info.stderr)}",
                    'Start it, or set another `engine` or builder = "host" for the toolchain',
                )
            self.pull(image, _qualified(image), notify=notify)
            found = self.ask(*inspect)
        return found.stdout.strip().removeprefix("sha256:")

    def start(self, image: str, image_id: str, name: str, options: Sequence[str], interactive: bool) -> list[str]:
        argv = [self.name, *self._runtime_for(options), "run", "--rm", "--interactive"]
        if interactive and os.isatty(0):
            argv.append("--tty")
        argv += [f"--name={name}", "--entrypoint=", "--log-driver=none", *options]
        argv.append(image_id)  # not the tag, which can move between the probe and the build
        return argv

    def isolation(self, volumes: Sequence[Volume], network: bool) -> list[str]:
        options = ["--user=0:0", "--security-opt=label=disable", "--pids-limit=-1", "--shm-size=1g"]
        if self.name == "podman":
            options.append("--http-proxy=false")
        options.append("--network=host" if network else "--network=none")
        return options + _mounts(volumes)

    def remove(self, name: str) -> None:
        self.ask("kill", name)
        self.ask("rm", "--force", name)

    @cached_property
    def owner(self) -> tuple[int, int] | None:
        if os.geteuid() == 0 or self.name == "podman" or re.search(r"rootless(?!: false)", self.ask("info").stdout):
            return None
        return os.geteuid(), os.getegid()

    def _runtime_for(self, options: Sequence[str]) -> list[str]:
        """Only crun honours keep-groups. runc ignores it without a word, and the container then finds no GPU."""
        if _KEEP_GROUPS not in options:
            return []
        devices = [option.removeprefix("--device=") for option in options if option.startswith("--device=")]
        closed = [device for device in devices if _opens_only_to_a_group(Path(device))]
        if not closed or "crun" in self._runtime:
            return []
        if shutil.which("crun"):
            return ["--runtime=crun"]
        raise UsageError(
            f"rootless podman runs containers with {self._runtime}, which drops the group that may open {closed[0]}",
            "Install crun, or set another `engine` for the toolchain",
        )

    @cached_property
    def _runtime(self) -> str:
        return self.ask("info", "--format", "{{.Host.OCIRuntime.Name}}").stdout.strip()


class Apptainer(Engine):
    """Runs as the caller, from a .sif file or a sandbox folder. Any other image is pulled into the cache once."""

    def __init__(self, cache: Cache) -> None:
        super().__init__("apptainer")
        self._cache = cache.folder(Kind.IMAGES)
        self._digests = cache.folder(Kind.PROBES)

    def has_image(self, image: str) -> bool:
        return self._file(image).exists()

    def image_id(self, image: str, notify: Notify) -> str:
        file = self._file(image)
        if not file.exists():
            if file == Path(image):
                raise UsageError(f"there is no image at {image}", "Check the toolchain's `image`")
            address = image if "://" in image else f"docker://{image}"
            with filling(file.parent) as folder:
                self.pull(image, str(folder / file.name), address, notify=notify)
        status = file.stat()
        version = digest_of([file.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
        if file.is_dir():
            return version
        remembered = self._digests / f"sif-{version[:32]}"  # hashing tens of gigabytes takes a minute
        if not remembered.exists():
            write_whole(remembered, file_digest(file))
        return remembered.read_text()

    def why_unnamed(self, image: str) -> str:
        if self._file(image).is_dir():
            return "a sandbox folder has no digest"
        for name in sorted(filter(_APPTAINER_IMPORTS.fullmatch, os.environ)):
            if os.environ[name]:
                return f"no digest names what ${name} brings into the image"
        return ""

    def start(self, image: str, image_id: str, name: str, options: Sequence[str], interactive: bool) -> list[str]:
        return [self.name, "--quiet", "exec", *options, str(self._file(image))]

    def isolation(self, volumes: Sequence[Volume], network: bool) -> list[str]:
        # An empty home would hide what the image keeps in /root, from root.
        options = ["--containall", "--no-mount=home", "--writable-tmpfs"]
        if not network:
            options += ["--net", "--network=none"]
        return options + _mounts(volumes)

    def remove(self, name: str) -> None:
        """Nothing outlives the process that was started."""

    def _file(self, image: str) -> Path:
        is_sif_file = image.endswith(".sif") and "://" not in image
        if image.startswith("/") or is_sif_file:
            return Path(image)
        return self._cache / digest_of(image)[:16] / "image.sif"


def _opens_only_to_a_group(device: Path) -> bool:
    """Whether the caller needs a supplementary group, such as render. An access list may name the caller itself."""
    if not device.exists():
        return False
    status = device.stat()
    is_ours = status.st_uid == os.geteuid() or status.st_gid == os.getegid()
    is_open_to_all = bool(status.st_mode & stat.S_IWOTH)
    has_access_list = "system.posix_acl_access" in os.listxattr(device)
    return not (is_ours or is_open_to_all or has_access_list)


def _qualified(image: str) -> str:
    """What Docker takes a short name to mean. podman refuses to guess."""
    first, slash, _ = image.partition("/")
    if slash and re.search(r"[.:]|^localhost$", first):
        return image
    return f"docker.io/{image}"


def _mounts(volumes: Sequence[Volume]) -> list[str]:
    options = []
    for here, there, writable in volumes:
        fields = ["type=bind", f"source={here}", f"destination={there}"]
        if not writable:
            fields.append("readonly")
        options.append("--mount=" + ",".join(map(_csv_field, fields)))
    return options


def _csv_field(field: str) -> str:
    """All three engines read a mount as a line of CSV, so a path can hold commas and colons."""
    if "," in field or '"' in field:
        return '"' + field.replace('"', '""') + '"'
    return field


def container_name() -> str:
    return f"shelf-{uuid.uuid4().hex[:12]}"


def choose_engine(wanted: str | None, image: str, cache: Cache) -> Engine:
    engines = _installed_engines(wanted, image, cache)
    if len(engines) == 1:
        return engines[0]
    oci_engines = [engine for engine in engines if isinstance(engine, OciEngine)]
    # Images are tens of gigabytes, so the engine that has this one already wins.
    for engine in oci_engines:
        if engine.has_image(image):
            return engine
    for engine in oci_engines:
        if engine.ask("info").returncode == 0:
            return engine
    return engines[-1]


def _installed_engines(wanted: str | None, image: str, cache: Cache) -> list[Engine]:
    if wanted:
        names = [wanted]
    elif image.endswith(".sif"):
        names = ["apptainer"]
    else:
        names = ["podman", "docker", "apptainer"]
    engines: list[Engine] = []
    for name in filter(shutil.which, names):
        engines.append(Apptainer(cache) if name == "apptainer" else OciEngine(name))
    if not engines:
        raise UsageError(
            f"running {image} needs {' or '.join(names)}, and PATH has none",
            "Install one, or build with what this machine has: --toolchain host",
        )
    return engines
