"""Pins the source that a new recipe starts from."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urldefrag, urlsplit

from shelf.sources import archives, downloads, git
from shelf.sources.upstream import newest_sdist, newest_tag
from shelf.support.secrets import redact

_TORCH_EXTENSION = re.compile(rb"cpp_extension|find_package\(\s*Torch")


@dataclass(frozen=True)
class StartingPoint:
    name: str
    source: dict[str, str]  # the keys of [source]
    uses_torch: bool


def from_sdist(wanted: str, cache: Path) -> StartingPoint:
    """`wanted` is a project, project==version, or an archive's URL or path."""
    if "://" not in wanted and archives.is_archive(wanted):
        wanted = Path(wanted).expanduser().absolute().as_uri()
    if "://" in wanted:
        wanted = urldefrag(wanted).url
        stem = archives.ARCHIVE_ENDING.sub("", Path(urlsplit(wanted).path).name)
        name, source = re.split(r"-\d", stem)[0], {"url": redact(wanted)}
    else:
        name, _, version = wanted.replace(" ", "").partition("==")
        wanted = f"{name}=={version or newest_sdist(name).version}"
        source = {"sdist": wanted}
    sha256 = downloads.adopt(wanted, cache)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        archives.extract(downloads.cached_file(wanted, sha256, cache, offline=True), Path(scratch, "source"))
        return StartingPoint(name, source | {"sha256": sha256}, _uses_torch(Path(scratch, "source")))


def from_git(remote: str, rev: str | None, cache: Path) -> StartingPoint:
    """Without `rev`: its highest version tag, or else its default branch. The pin is the commit."""
    remote = remote.removeprefix("git+")
    remote = str(Path(remote).resolve()) if Path(remote).exists() else remote
    commit = git.resolve(remote, rev or newest_tag(git.remote_refs(remote, cache)) or "HEAD", cache, offline=False)
    name = re.split("[/:]", remote.rstrip("/"))[-1].removesuffix(".git")
    tree = git.checkout(remote, commit, {}, (), cache, offline=False)
    return StartingPoint(name, {"git": redact(remote), "rev": commit}, _uses_torch(tree))


def _uses_torch(tree: Path) -> bool:
    scripts = (tree / name for name in ("setup.py", "CMakeLists.txt"))
    return any(_TORCH_EXTENSION.search(script.read_bytes()) for script in scripts if script.is_file())
