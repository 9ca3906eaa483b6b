"""Sets up ccache behind the compilers' wrappers, and reads what it did. This module alone knows ccache's files."""

import io
import marshal
import os
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import zstandard

from shelf.config.settings import CompilerCache
from shelf.support.searching import first_found
from shelf.support.units import parse_size
from shelf.toolchains.base import Command, Mount, fixed_path
from shelf.toolchains.environment import Environment
from shelf.toolchains.native import with_native_watch
from shelf.toolchains.toolbox import toolbox
from shelf.toolchains.wrappers import PREPROCESSOR, UNITS, with_wrappers

STATS = "ccache-stats.log"
ENTRIES = "entries"  # in a build's tree: ccache looks there after its own folder, and puts there all that it uses

# A cache of the image's own goes by the time and size of a compiler, and would answer before shelf's is asked.
_NO_OTHER_CACHE = {"CCACHE_DISABLE": "1", "SCCACHE_RECACHE": "1", "TORCH_NO_COMPILER_WRAPPER": "1"}
_MARSHAL_VERSION = 2  # every Python reads it
_LONGEST_HEADER, _CHECKSUM_BYTES = 512, 16
_MANIFEST = b"\xcc\xac\x01\x01"


def with_compiler_cache(
    command: Command, environment: Environment, config: CompilerCache, work: Mount, cache_id: str
) -> Command:
    """Each `cache_id` has a part of the cache to itself. The compilers are wrapped even if the cache is off."""
    where, runtime = environment.builder.where, environment.runtime
    command = with_wrappers(command, environment, work).adding(env=_NO_OTHER_CACHE)
    command = with_native_watch(command, environment, work)
    settings: dict[str, object] = {
        "ccache": "",
        "options": runtime.compiler.options if runtime and runtime.compiler else [],
        "usual_path": fixed_path(work),
    }
    if config.enabled:
        environment.cache.compiler.mkdir(parents=True, exist_ok=True)
        folder, tools = Mount("ccache", environment.cache.compiler, writable=True), toolbox(environment.cache)
        command, remotes = _with_remote(command.adding(folder, tools), environment, config.remote)
        if config.in_store:
            (work.path / ENTRIES).mkdir(exist_ok=True)
            remotes.insert(0, Path(where(work, ENTRIES)).as_uri())
        settings["ccache"] = where(tools, "bin/ccache")
        settings["variables"] = {
            "CCACHE_CONFIGPATH": os.devnull,
            "CCACHE_DIR": where(folder),
            "CCACHE_TEMPDIR": where(work, "tmp"),
            "CCACHE_MAXSIZE": f"{parse_size(config.max_size) // 1000}k",
            "CCACHE_NAMESPACE": f"{environment.arch}-{cache_id}",
            "CCACHE_NODIRECT": "1",
            "CCACHE_PREFIX_CPP": PREPROCESSOR,
            "CCACHE_REMOTE_STORAGE": " ".join(remotes),
            "CCACHE_RESHARE": "1",
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime,locale",
            "CCACHE_STATSLOG": where(work, STATS),
            "CCACHE_UMASK": _own_umask(),
        }
    for name in ("compilers", "ids", "known", "recorded", "running", "stats"):
        (work.path / UNITS / name).mkdir(parents=True, exist_ok=True)
    (work.path / UNITS / "settings").write_bytes(marshal.dumps(settings, _MARSHAL_VERSION))
    return command


def cache_counts(log: Path) -> tuple[int, int]:
    """Hits and misses."""
    counts = Counter(_lines(log))
    return counts["direct_cache_hit"] + counts["preprocessed_cache_hit"], counts["cache_miss"]


def refusal(log: Path) -> str:
    """Why ccache did not cache the one compile of this log, in its own word. Empty if it did."""
    if any(cache_counts(log)):
        return ""
    for line in _lines(log):
        is_lookup = line.startswith("#") or line.endswith(("_hit", "_miss")) or "_storage_" in line
        if not is_lookup:
            return line
    return ""


def entry_path(tree: Path, key: str) -> Path:
    return tree / ENTRIES / key[:2] / key[2:]


def entries_in(tree: Path) -> dict[str, Path]:
    """By key."""
    entries = {}
    for path in (tree / ENTRIES).glob("??/*"):
        if path.name.isalnum():  # not one that is still being written
            entries[path.parent.name + path.name] = path
    return entries


def is_manifest(entry: Path) -> bool:
    """An entry for ccache's direct mode, which is of no use beyond its run."""
    with entry.open("rb") as file:
        return file.read(len(_MANIFEST)) == _MANIFEST


def mentions(entry: Path, wanted: Collection[bytes]) -> bool:
    """Whether an entry's object, or what its compiler printed, holds any of these."""
    with entry.open("rb") as file:
        start = file.read(_LONGEST_HEADER).find(zstandard.FRAME_HEADER)
        file.seek(max(start, 0))
        if start < 0:
            return bool(first_found(file, wanted))
        # A checksum follows the frame.
        frame = io.BytesIO(file.read()[:-_CHECKSUM_BYTES])
    return bool(first_found(zstandard.ZstdDecompressor().stream_reader(frame), wanted))


def holds(cache: Path, key: str) -> bool:
    """ccache nests its folders deeper as it grows, and ended a result's name in R before 4.12."""
    for depth in (2, 3, 4):
        for suffix in ("", "R"):
            if cache.joinpath(*key[:depth], key[depth:] + suffix).exists():
                return True
    return False


def _lines(log: Path) -> list[str]:
    return log.read_text(errors="replace").splitlines() if log.exists() else []


def _own_umask() -> str:
    """A compile has a fixed one, and a cache that users share needs theirs."""
    return Path("/proc/self/status").read_text().partition("Umask:")[2][:6].strip() or "022"


def _with_remote(command: Command, environment: Environment, remote: str | None) -> tuple[Command, list[str]]:
    if not remote:
        return command, []
    if not remote.startswith("file:"):
        return replace(command, network=True), [remote]
    path, bar, attributes = remote.removeprefix("file:").removeprefix("//").partition("|")
    Path(path).mkdir(parents=True, exist_ok=True)
    mount = Mount("ccache-remote", Path(path), writable=True)
    return command.adding(mount), [f"{Path(environment.builder.where(mount)).as_uri()}{bar}{attributes}"]
