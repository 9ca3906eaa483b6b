"""Libraries that come only with one of shelf's extras."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from shelf_index.errors import UsageError

_LIBRARIES = {
    "cibuildwheel": ("cibuildwheel",),
    "serve": ("httptools", "python_multipart", "starlette", "uvicorn"),
    "signing": ("cryptography", "securesystemslib"),
    "slurm": ("submitit",),
    "twine": ("twine",),
}


def require_extra(extra: str, needed_by: str) -> None:
    missing = [library for library in _LIBRARIES[extra] if find_spec(library) is None]
    if missing:
        raise UsageError(f"{needed_by} needs {', '.join(missing)}", f"Install shelf with its extra [{extra}] or [all]")


def import_with_extra(module: str, extra: str, needed_by: str) -> ModuleType:
    """The one way to load a module that imports an extra's libraries at its top."""
    require_extra(extra, needed_by)
    return import_module(module)
