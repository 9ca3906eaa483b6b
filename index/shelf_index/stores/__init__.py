"""Where the files lie: a folder, an S3 bucket or an HTTP address, behind one interface."""

from importlib import import_module
from pathlib import Path
from urllib.parse import unquote, urlsplit

from shelf_index.errors import UsageError
from shelf_index.stores.base import PRIVATE, ConditionFailed, Info, Store, Stored
from shelf_index.stores.folder import FolderStore

__all__ = ["PRIVATE", "ConditionFailed", "Info", "Store", "Stored", "open_location"]


def open_location(location: str) -> Store:
    """The store at a path or at s3://bucket/prefix. Nothing is created or contacted."""
    scheme, separator, rest = location.strip().partition("://")
    if not scheme:
        raise UsageError("The store's name is empty", "Give a folder or s3://bucket/prefix")
    if not separator:
        return FolderStore(Path(location).expanduser())
    if scheme.lower() == "file":
        return FolderStore(Path(unquote(urlsplit(location).path)))
    if scheme.lower() == "s3":
        s3 = import_module("shelf_index.stores.s3")  # boto3 takes a third of a second, which a folder is spared
        bucket, _, prefix = rest.partition("/")
        store: Store = s3.S3Store(bucket, prefix)
        return store
    raise UsageError(
        f"A store cannot be a {scheme}:// address",
        "Give a folder, s3://bucket/prefix, or https://… to only read. Another S3 server is named in AWS_ENDPOINT_URL",
    )
