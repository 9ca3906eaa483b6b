"""The folders that shelf keeps on this machine. Only this module names them, so `shelf clean` knows them all."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from pathlib import Path


class Kind(Enum):
    """Each has its name, what it costs to do without it, and globs of the items that shelf makes there."""

    TREES = "trees", "`shelf shell` for failed builds", ("*_*_cp3*--*", "scratch-*")
    COMPILED = "compiled", "unpublished wheels are compiled again", ("*/",)
    COMPILER_CACHE = "compiler-cache", "every file is compiled again", ("[0-9a-f]/",)
    SOURCES = "sources", "downloaded again", ("*/*",)
    REQUIREMENTS = "requirements", "downloaded again", ("*",)
    IMAGES = "images", "Apptainer pulls them again", ("*",)
    GITHUB = "github", "an unfinished import downloads them again", ("*/",)
    LOGS = "logs", "the store keeps those of published builds", ("*",)
    SLURM = "slurm", "Slurm's output of jobs over a week old", ("*",)
    TOOLS = "tools", "made again in seconds", ("*",)
    PROBES = "probes", "made again in seconds", ("*",)

    def __init__(self, title: str, cost: str, items: tuple[str, ...]) -> None:
        self.title = title
        self.cost = cost
        self.items = items


@dataclass(frozen=True)
class Cache:
    root: Path
    work: Path  # these two can be moved out of the root, and may then hold other things too
    compiler: Path

    def folder(self, kind: Kind) -> Path:
        if kind is Kind.TREES:
            return self.work
        if kind is Kind.COMPILER_CACHE:
            return self.compiler
        return self.root / kind.title

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """An empty folder that a container can mount, with room for a set."""
        self.work.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="scratch-", dir=self.work))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
