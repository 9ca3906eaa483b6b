"""Jinja, as every page uses it."""

from contextlib import suppress
from pathlib import Path

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from jinja2.bccache import Bucket


class _Compiled(FileSystemBytecodeCache):
    """Compiling the templates takes a publish longer than rendering them. Jinja keeps them in the user's own folder
    under TMPDIR, by the digest of their text. Losing that costs only time.
    """

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def environment(folder: Path) -> Environment:
    compiled = None
    with suppress(OSError, RuntimeError):  # there is no temporary folder that is safe
        compiled = _Compiled(pattern="shelf-%s.cache")
    return Environment(
        bytecode_cache=compiled,
        loader=FileSystemLoader(folder),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
