"""Unpacks a source archive. One that is over a limit, or would write outside its folder, is refused first."""

import gzip
import io
import lzma
import os
import re
import stat
import zipfile
import zlib
from pathlib import Path
from urllib.parse import urlsplit

from shelf.support.tar import tarfile
from shelf_index.errors import Refused

ARCHIVE_ENDING = re.compile(r"\.(tar(\.\w+)?|tgz|zip)$")
MAX_UNPACKED = 40 << 30
MAX_MEMBERS = 500_000
MAX_DEPTH = 100
MAX_PATH = 2048  # in bytes. Linux takes 4,096, and the tree's own path comes before it
MAX_NAME = 255
MAX_TAR_HEADER = 1 << 20
MAX_ZIP_DIRECTORY = 128 << 20

_HINT = "Check that the source is the archive that you meant"
_TAR_EXTENSIONS = (b"x", b"X", b"g", tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    RuntimeError,  # a password, an unknown method, or a chain of tar headers without end
)


def is_archive(url: str) -> bool:
    return bool(ARCHIVE_ENDING.search(urlsplit(url).path))


def extract(archive: Path, tree: Path) -> None:
    """An archive with one folder at its top becomes that folder."""
    staging = tree.with_name(f"{tree.name}.unpacked")
    staging.mkdir()
    try:
        if tar := _open_tar(archive):
            with tar:
                _extract_tar(tar, staging)
        else:
            _extract_zip(archive, staging)
    except tarfile.FilterError as error:
        raise Refused(f"the source archive is refused: {error}", _HINT) from None
    except _DAMAGE as error:
        raise Refused(f"the source is not a whole tar or zip archive: {error}", _HINT) from None
    top = list(staging.iterdir())
    if len(top) == 1 and top[0].is_dir() and not top[0].is_symlink():
        top[0].rename(tree)
        staging.rmdir()
    else:
        staging.rename(tree)


def _over(limit: str) -> Refused:
    return Refused(f"the source archive is over the limit of {limit}", _HINT)


class _Tally:
    def __init__(self) -> None:
        self._members = 0
        self._size = 0

    def add(self, name: str, size: int) -> None:
        self._members += 1
        self._size += max(size, 0)
        path = os.fsencode(name)
        parts = path.rstrip(b"/").split(b"/")
        if name.startswith("/") or b".." in parts:
            raise Refused(f"the source archive's entry {name!r:.200} climbs out of its folder", _HINT)
        if self._members > MAX_MEMBERS:
            raise _over(f"{MAX_MEMBERS:,} entries")
        if self._size > MAX_UNPACKED:
            raise _over(f"{MAX_UNPACKED >> 30} GiB unpacked")
        if len(parts) > MAX_DEPTH:
            raise _over(f"{MAX_DEPTH} levels of folders, at {name[:80]!r}")
        if len(path) > MAX_PATH or max(map(len, parts)) > MAX_NAME:
            raise _over(f"{MAX_PATH:,} bytes in a path or {MAX_NAME} in a name, at {name[:80]!r}")


class _TarEntry(tarfile.TarInfo):
    """tarfile reads an extended header into memory whatever its size. This is the method it offers to subclasses."""

    __slots__ = ()

    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        if self.type in _TAR_EXTENSIONS and self.size > MAX_TAR_HEADER:
            raise _over(f"{MAX_TAR_HEADER >> 20} MiB in an entry's header")
        entry: tarfile.TarInfo = super()._proc_member(tar)  # type: ignore[misc]
        return entry


class _ZipSource(io.BufferedReader):
    """zipfile takes in the whole directory with one read, before its entries can be counted."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size and size > MAX_ZIP_DIRECTORY:
            raise _over(f"{MAX_ZIP_DIRECTORY >> 20} MiB in its list of entries")
        return super().read(size)


def _open_tar(archive: Path) -> tarfile.TarFile | None:
    try:
        return tarfile.open(archive, tarinfo=_TarEntry)
    except tarfile.TarError:
        return None


def _extract_tar(tar: tarfile.TarFile, folder: Path) -> None:
    tally = _Tally()
    for member in tar:
        tally.add(member.name, member.size)
        member.pax_headers = {}  # they are applied already, and tarfile keeps every entry
    tar.extractall(folder, filter="data")


def _extract_zip(archive: Path, folder: Path) -> None:
    links = {}
    with _ZipSource(io.FileIO(archive)) as file, zipfile.ZipFile(file) as zipped:
        tally = _Tally()
        for member in zipped.infolist():
            tally.add(member.filename, member.file_size)
        for member in zipped.infolist():
            mode = member.external_attr >> 16
            if stat.S_ISLNK(mode):
                if member.file_size > MAX_PATH:
                    raise _over(f"{MAX_PATH:,} bytes in a path, at the link {member.filename[:80]!r}")
                links[folder / member.filename] = zipped.read(member).decode(errors="replace")
            else:
                Path(zipped.extract(member, folder)).chmod(0o755 if mode & 0o111 or member.is_dir() else 0o644)
    # Last, and each checked, so that nothing is ever written through a link.
    for link, target in links.items():
        if not all(path.resolve().is_relative_to(folder.resolve()) for path in (link.parent, link.parent / target)):
            raise Refused(
                f"the source archive's link {str(link.relative_to(folder))!r} climbs out of its folder", _HINT
            )
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
