"""The small files through which the compiles of one build talk to each other, and to shelf."""

import hashlib
import os

FILE_TIME = 946684800  # 1 January 2000, for files whose time a compiler writes down
USUAL_PATH = "SHELF_USUAL_PATH"  # tells the preprocessor where the work folder lies on most builders
# Whatever a build makes of these names, no source includes it.
_NOT_HEADERS = (".o", ".obj", ".d", ".a", ".so", ".py", ".pyc", ".pyi", ".ninja", ".log")
_NOT_SEARCHED = (".git", ".egg-info", ".dist-info", "__pycache__")


def read(path: str) -> str | None:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read()
    except FileNotFoundError:
        return None


def append(path: str, text: str = "") -> None:
    with open(path, "a", errors="surrogateescape") as file:
        file.write(text)


def content_digest(path: str | bytes) -> str:
    digest = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(1 << 18):
            digest.update(chunk)
    return digest.hexdigest()


def names_in(tree: str) -> str:
    """A digest of the names of all files that could be headers."""
    names = []
    for folder, folders, files in os.walk(tree):
        folders[:] = [name for name in folders if is_searched(name)]
        names += [f"{folder.removeprefix(tree)}/{name}" for name in files if could_be_header(name)]
    return hashlib.sha1(os.fsencode("\0".join(sorted(names)))).hexdigest()


def is_searched(folder: str) -> bool:
    return not (folder.endswith(_NOT_SEARCHED) or folder.startswith("bdist."))


def could_be_header(name: str) -> bool:
    return not (name.endswith(_NOT_HEADERS) or name.startswith(".ninja") or ".o." in name)


def in_direct_mode(env: dict[str, str], run: str, names: str) -> dict[str, str]:
    """ccache's direct mode cannot see a new header that shadows an old one. So it may hit only within a run, and while
    the tree has the same names. It hashes this variable for that mode alone, and no C or C++ compile reads it."""
    direct = {**env, "OBJC_INCLUDE_PATH": f"/{run}-{names}"}
    del direct["CCACHE_NODIRECT"]
    return direct
