"""The schema of a [toolchain.NAME] table, in shelf.toml and in the shipped toolchains.toml."""

import os
from string import Template
from typing import Annotated, Literal

from pydantic import BeforeValidator

from shelf.config.fields import LOWER_CASE, Archs, Env, Label, Table, Text, Texts, Words, canonical_arch, matching
from shelf.config.includes import Constraints, Includes
from shelf.config.recipe import Runtime
from shelf_index.errors import UsageError

ANY_ARCH = "*"
Image = Annotated[Text, matching(r"[^-].*", "an image's name")]
Fingerprint = Annotated[Text, matching(r"(?s).*\S.*", "a fingerprint: it must not be empty")]


def _by_arch(value: object) -> object:
    if isinstance(value, dict):
        return {key if key == ANY_ARCH else canonical_arch(key): image for key, image in value.items()}
    return {ANY_ARCH: value}


class Toolchain(Table):
    description: str = ""
    builder: Annotated[Literal["container", "host", "cibuildwheel"], LOWER_CASE] | None = None
    """Without this key: container where there is an image, else host."""
    image: Annotated[dict[str, Image], BeforeValidator(_by_arch, json_schema_input_type=str | dict[str, str])] = {}
    """One image, or a table of them by arch."""
    engine: Annotated[Literal["podman", "docker", "apptainer"], LOWER_CASE] | None = None
    """Without this key: the first of these that works here."""
    engine_args: Texts = []
    """More arguments for the engine's run command, such as a volume."""
    python: Texts = []
    """Interpreters, by name, path or version. The first is the toolchain's own; without this key, python3."""
    setup: Texts = []
    """Shell lines that run before each command: "module load rocm/6.4.2"."""
    env: Env = {}
    """Set for each command in the toolchain. They enter the build key."""
    fingerprint: Fingerprint | None = None
    """Stands for an image's digest where there is none. It must change whenever the host does; it takes $VARIABLES."""
    archs: Archs = []
    """The supported archs, which `shelf ship` releases; empty for all."""
    recipes: Words = []
    """The recipes that `shelf ship` builds, and that every release must hold."""
    include: Includes = []
    """Ready wheels that `shelf ship` adds to the set."""
    constraints: Constraints = []
    """Limits on every package that pip chooses for this toolchain: "numpy<2"."""
    cannot_load: Text | None = None
    """Why no wheel can be loaded here. Load checks are then recorded as not run."""
    default_for: Runtime | None = None
    """Taken when nothing names a toolchain and this machine lacks that GPU runtime."""

    @property
    def kind(self) -> str:
        return self.builder or ("container" if self.image else "host")

    def expanded_fingerprint(self) -> str:
        template = Template(self.fingerprint or "")
        for name in template.get_identifiers():
            if not os.environ.get(name, "").strip():
                raise UsageError(
                    f"the fingerprint {self.fingerprint!r} names ${name}, which is empty or not set",
                    "Set it. Without a fingerprint, shelf confirms each wheel by building it again",
                )
        if not template.is_valid():
            raise UsageError(
                f"the fingerprint {self.fingerprint!r} has a $ that names no variable",
                "Write $NAME or ${NAME}; no shell runs here. $$ is a dollar sign",
            )
        return template.substitute(os.environ)

    def image_for(self, name: str, arch: str) -> str:
        if image := self.image.get(arch) or self.image.get(ANY_ARCH):
            return image
        has = f" (it has {', '.join(self.image)})" if self.image else ""
        raise UsageError(
            f"toolchain {name} has no image for {arch}{has}",
            f'Add image = {{ {arch} = "IMAGE" }} under [toolchain.{name}] in shelf.toml',
        )


class ToolchainsFile(Table):
    toolchain: dict[Label, Toolchain] = {}
