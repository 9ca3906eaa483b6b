"""The git repository around a folder of the user's, and keeping a file out of it."""

import re
from pathlib import Path

from shelf.sources.git import run_git


def repository_around(folder: Path) -> Path | None:
    folder = folder.resolve()
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def keep_out_of_git(path: Path) -> Path | None:
    """Gives the .gitignore that now names it, unless none was needed. It is written before any `git init` too."""
    top = repository_around(path.parent)
    if top and run_git(top, "check-ignore", "--quiet", "--", str(path.resolve())).returncode == 0:
        return None
    file = path.parent / ".gitignore"
    before = file.read_bytes() if file.exists() else b""
    line = "/" + re.sub(r"[*?\[\\]", r"\\\g<0>", path.name)
    with file.open("a", encoding="utf-8") as ignored:
        ignored.write(f"{line}\n" if before[-1:] in (b"", b"\n") else f"\n{line}\n")
    return file
