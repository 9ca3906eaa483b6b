"""A recipe's upstream tests, packed into its wheel: so they are those of the source that was built, on any machine."""

import gzip
import io
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from shelf.config.recipe import Test
from shelf.support.tar import tarfile
from shelf.wheels.libraries import installed_path

_TEST_FOLDERS = ("test", "tests", "testing")
_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
_TEST_FILES = ("test_*.py", "*_test.py", "conftest.py")


def pack_tests(project: Path, suite: Test, wheel_members: Collection[str]) -> bytes:
    """Leaves out what the wheel itself holds, so that no test can import the source in its place."""
    installed = set(map(installed_path, wheel_members))
    packed = io.BytesIO()
    with gzip.GzipFile(fileobj=packed, mode="wb", mtime=0) as zipped, tarfile.open(fileobj=zipped, mode="w") as tar:
        for path in sorted(set(_files(project, suite))):
            name = PurePosixPath(path.relative_to(project))
            if _is_test_file(name) or not _is_among(name, installed):
                member = tarfile.TarInfo(str(name))
                member.size, member.mode = path.stat().st_size, path.stat().st_mode & 0o755
                with path.open("rb") as file:
                    tar.addfile(member, file)
    return packed.getvalue()


def unpack_tests(packed: bytes, folder: Path) -> None:
    folder.mkdir()
    with tarfile.open(fileobj=io.BytesIO(packed)) as tar:
        tar.extractall(folder, filter="data")


def _files(project: Path, suite: Test) -> Iterator[Path]:
    roots = _roots(project, suite)
    wanted = [*roots, *(project / name for name in _SETTINGS)]
    for root in roots:
        wanted += [project / folder / "conftest.py" for folder in root.relative_to(project).parents]
    for pattern in suite.files:
        wanted += project.glob(pattern)
    for path in wanted:
        for file in (path, *path.rglob("*")):
            is_leftover = {".git", "__pycache__"}.intersection(file.relative_to(project).parts)
            if file.is_file() and not is_leftover and file.resolve().is_relative_to(project.resolve()):
                yield file


def _roots(project: Path, suite: Test) -> list[Path]:
    """For each path among pytest's arguments: the test folder that it lies in, or else its top folder."""
    roots = []
    for argument in suite.pytest:
        path = PurePosixPath(argument.partition("::")[0])
        if not argument or path.is_absolute() or ".." in path.parts or len(argument) > 255:
            continue
        if (project / path).exists():
            depths = [depth for depth, part in enumerate(path.parts, 1) if part in _TEST_FOLDERS]
            roots.append(project.joinpath(*path.parts[: min(depths, default=1)]))
    return roots or [project / name for name in _TEST_FOLDERS]


def _is_test_file(name: PurePosixPath) -> bool:
    return bool(set(name.parts).intersection(_TEST_FOLDERS)) or any(map(name.match, _TEST_FILES))


def _is_among(name: PurePosixPath, installed: Collection[str]) -> bool:
    """Also from below src/ and the like."""
    return any("/".join(name.parts[start:]) in installed for start in range(len(name.parts)))
