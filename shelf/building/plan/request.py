"""What the user asked to be built. It can be saved, and carried out on another machine."""

import os
import re
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urldefrag

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from shelf.config.credentials import refuse_signing_key
from shelf.config.fields import VARIABLE_NAME
from shelf.config.recipe import Layer
from shelf.gpu import parse_arch
from shelf.patching.tree import is_edit_tree
from shelf.sources.archives import is_archive
from shelf.sources.cache import SourceCache
from shelf.support.names import python_tag, python_version, split_list
from shelf.support.secrets import is_secret, remember, scrub, secrets_in
from shelf_index.errors import UsageError

STAMP_FORMAT = "%Y%m%d%H%M%S"


class Request(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    recipes: list[str]  # names, or absolute paths
    archs: list[str]
    pythons: list[str] = []
    every_python: bool = False  # without `pythons`: all that the toolchain lists, and not just the first
    only_suitable: bool = False  # pass over an arch that a recipe's `archs` leave out
    toolchain: str | None = None
    source: str | None = None
    rev: str | None = None
    env: dict[str, str] = {}
    options: list[str] = []
    rebuild: bool = False
    publish: bool = True
    shards: int | None = None  # how many machines share each compile
    upgrade_requirements: bool = False
    accept_loss: bool = False  # of binaries that the wheel before had
    stamp: str = Field(default_factory=lambda: datetime.now(UTC).strftime(STAMP_FORMAT), pattern=r"^\d{14}$")
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:16], pattern=r"^\w+$")  # a cell is confirmed once for it
    released: list[str] = []  # the digests of files that a tag holds already, which nothing need confirm

    @property
    def is_trial(self) -> bool:
        return bool(self.source or self.rev or self.env or self.options)

    @property
    def edit_tree(self) -> Path | None:
        """--source, if that is a tree of `shelf edit`. It stands for the recipe's patches, and not for its source."""
        if self.source and self.source.startswith("/") and not self.rev and is_edit_tree(Path(self.source)):
            return Path(self.source)
        return None

    def with_digest(self, sources: SourceCache) -> "Request":
        """An archive's URL gets the digest that it has now, so that every machine builds the same one."""
        if not self._is_archive or "#sha256=" in (self.source or ""):
            return self
        url = urldefrag(self.source or "").url
        return self.model_copy(update={"source": f"{url}#sha256={sources.adopt(url)}"})

    def trial_layer(self) -> Layer:
        if (self.source or self.rev) and len(self.recipes) > 1:
            raise UsageError("--source and --rev are for one recipe at a time", "Build the others apart")
        try:
            return Layer.model_validate({"source": self._source(), "build": {"env": self.env}})
        except ValidationError as error:
            raise UsageError(
                f"--source, --rev or --env: {error.errors()[0]['msg'].removeprefix('Value error, ')}"
            ) from None

    def command(self, recipe: str, toolchain: str, arch: str, python: str) -> list[str]:
        """The command that builds one cell of this request."""
        argv = ["shelf", "build", recipe, "--toolchain", toolchain, "--arch", arch, "--python", python_version(python)]
        flags = [
            *((flag, scrub(value)) for flag, value in (("--source", self.source), ("--rev", self.rev)) if value),
            *(("--env", name if is_secret(name, value) else f"{name}={value}") for name, value in self.env.items()),
            *(("--option", option) for option in self.options),
        ]
        switches = {
            "--rebuild": self.rebuild,
            "--upgrade-requirements": self.upgrade_requirements,
            "--accept-loss": self.accept_loss,
            "--publish": self.publish and self.is_trial,
            "--no-publish": not self.publish and not self.is_trial,
        }
        return [*argv, *(word for flag in flags for word in flag), *(switch for switch, on in switches.items() if on)]

    @property
    def _is_archive(self) -> bool:
        return bool(self.source and "://" in self.source and is_archive(self.source))

    def _source(self) -> dict[str, str]:
        rev = {"rev": self.rev} if self.rev else {}
        if not self.source or self.edit_tree:
            return rev
        if self.source.startswith("/") and not (self.rev or self.source.endswith(".git")):
            return {"path": self.source}
        if self._is_archive:
            url, fragment = urldefrag(self.source)
            return {"url": url, "sha256": fragment.removeprefix("sha256="), **rev}
        return {"git": self.source.removeprefix("git+"), "rev": self.rev or "HEAD"}


def parse_recipes(texts: Sequence[str]) -> list[str]:
    """A folder's name can hold commas and spaces, so only what is no path is read as a list."""
    typed = (word for text in texts for word in ([text] if "/" in text or Path(text).exists() else split_list([text])))
    return list(dict.fromkeys(_absolute(word) if "/" in word or word == "." else word for word in typed))


def sort_words(words: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    """Recipes, archs and Pythons: in `--arch gfx950 gfx942`, the second arch arrives among the recipes."""
    pythons = [word for word in words if python_tag(word)]
    archs = [word for word in words if word not in pythons and _is_arch(word)]
    return [word for word in words if word not in (*archs, *pythons)], archs, pythons


def _is_arch(word: str) -> bool:
    try:
        parse_arch(word)
    except UsageError:
        return False
    return True


def parse_source(text: str) -> str:
    is_remote = "://" in text or (re.match(r"[\w.@-]+:", text) and not Path(text).exists())
    if not is_remote and not Path(text).expanduser().exists():
        raise UsageError(
            f"--source: there is no {text}", "Name a folder, an archive, or the URL of one or of a git repository"
        )
    return text if is_remote else _absolute(text)


def parse_env(texts: Sequence[str]) -> dict[str, str]:
    """A bare NAME takes the caller's value, which keeps a credential off the command line."""
    env = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not re.fullmatch(VARIABLE_NAME, name) or not (equals or name in os.environ):
            raise UsageError(f"--env {text!r} has no value", "Write --env NAME=VALUE, or export NAME first")
        refuse_signing_key(name, "--env")
        env[name] = value if equals else os.environ[name]
        remember(secrets_in(env[name], name))
    return env


def _absolute(text: str) -> str:
    return str(Path(text).expanduser().resolve())
