"""What an earlier build left: files in a channel, or a wheel in this machine's cache that is not published yet."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shelf.building.plan.cell import Cell
from shelf.channels.history import PastBuild
from shelf.support.cache import Kind
from shelf.support.files import filling, write_whole
from shelf.wheels.record import RECORD_FILE, BuildRecord
from shelf_index.blobs import build_log_key
from shelf_index.channel import Channel, Entry
from shelf_index.state.pythons import fits
from shelf_index.state.records import DebugFile

logger = logging.getLogger(__name__)

_ASSETS = "assets"
_MADE = "made.json"
_LOG = "build.log.gz"


@dataclass(frozen=True)
class Compiled:
    """It is kept until it is published, so that a later failure need not cost a compile."""

    output: Path | tuple[Path, ...]  # a wheel, or assets
    record: BuildRecord
    made: PastBuild
    log: Path  # of the compile, gzipped. There is no such file if the store had none
    debug: Mapping[DebugFile, Path] = field(default_factory=dict)  # that was split from the wheel

    @property
    def wheel(self) -> Path:
        assert isinstance(self.output, Path)
        return self.output

    @property
    def assets(self) -> tuple[Path, ...]:
        if isinstance(self.output, Path):
            return ()
        return self.output

    @property
    def version(self) -> str:
        return f"unpublished, of plan {self.made.plan}"


@dataclass(frozen=True)
class Stored:
    channel: Channel
    files: tuple[Entry, ...]  # a wheel, or assets
    record: BuildRecord
    made: PastBuild  # the last build that gave these files, which need not be the record's

    @property
    def entry(self) -> Entry:
        return self.files[0]

    @property
    def assets(self) -> tuple[Entry, ...]:
        return self.files if self.entry.kind == "asset" else ()

    @property
    def version(self) -> str:
        return "-".join(filter(None, (self.entry.version, self.entry.build_tag)))

    def download(self, folder: Path) -> Compiled:
        log = folder.with_name(f"{folder.name}.{_LOG}")
        if stored := self.channel.store.read(build_log_key(self.channel.name, self.entry)):
            write_whole(log, stored.data)
        if self.assets:
            assets = tuple(self.channel.download(file, folder) for file in self.files)
            return Compiled(assets, self.record, self.made, log)
        debug = {}
        for file in self.entry.debug:
            debug[file] = self.channel.download_debug(self.entry, file, folder / file.build_id)
        return Compiled(self.channel.download(self.entry, folder), self.record, self.made, log, debug)

    def fits(self, cells: Sequence[Cell]) -> bool:
        return bool(self.assets) or all(fits(self.entry, cell.environment.facts.python) for cell in cells)

    def serves(self, cell: Cell) -> bool:
        """As it is, with no new stamp."""
        same_checks = all(getattr(self.record, name) == value for name, value in cell.checks.items())
        must_split = cell.recipe.repair.split_debug and not self.record.split_debug and not self.assets
        return self.channel.name == cell.environment.channel and same_checks and not must_split


def compiled_folder(cell: Cell) -> Path:
    return cell.environment.cache.folder(Kind.COMPILED) / cell.key


def keep_compiled(
    cell: Cell, output: Path | Sequence[Path], record: BuildRecord, made: PastBuild, log: bytes
) -> Compiled:
    """`output` is a wheel, or assets."""
    folder = compiled_folder(cell)
    shutil.rmtree(folder, ignore_errors=True)
    with filling(folder) as partial:
        if isinstance(output, Path):
            shutil.move(output, partial)
        else:
            (partial / _ASSETS).mkdir()
            for asset in output:
                shutil.copy(asset, partial / _ASSETS)  # it may be a link into the tree
        (partial / RECORD_FILE).write_text(record.model_dump_json(), "utf-8")
        (partial / _MADE).write_text(made.model_dump_json(), "utf-8")
        (partial / _LOG).write_bytes(log)
    return Compiled(_output_in(folder), record, made, folder / _LOG)


def find_compiled(cell: Cell) -> Compiled | None:
    folder = compiled_folder(cell)
    try:
        record = BuildRecord.model_validate_json((folder / RECORD_FILE).read_bytes())
        made = PastBuild.model_validate_json((folder / _MADE).read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        logger.warning("the cached build in %s is damaged, and is not used", folder)
        return None
    output = _output_in(folder)
    return Compiled(output, record, made, folder / _LOG) if output else None


def _output_in(folder: Path) -> Path | tuple[Path, ...]:
    for wheel in folder.glob("*.whl"):
        return wheel
    return tuple(sorted(folder.glob(f"{_ASSETS}/*")))
