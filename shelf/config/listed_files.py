"""Reads the files that a toolchain's `constraints` and `include` name. It waits until the toolchain is used."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from shelf.config.includes import Include, as_constraint, constraints_file, parse_wheel
from shelf.config.toolchain import Toolchain
from shelf.support.files import read_text
from shelf_index.errors import UsageError
from shelf_index.wheel_names import is_wheel_name, split_wheel_name

_MAX_BYTES = 8 << 20
_MAX_FILES = 100
_RELATIVE = "A path is relative to shelf.toml"
_COMMENT = re.compile(r"(?:^|\s)#.*")
_HASH = re.compile(r"\s--hash[=\s]\S+")


def with_listed_files(toolchain: Toolchain, root: Path) -> Toolchain:
    """With each file's lines in place of its name, and each glob's wheels. `root` is the folder of shelf.toml."""
    constraints: list[str] = []
    seen: set[Path] = set()
    for entry in toolchain.constraints:
        if name := constraints_file(entry):
            constraints += _read_constraints(root / Path(name).expanduser(), seen)
        elif re.fullmatch(r"[\w.-]+", entry) and (root / entry).is_file():  # as a package, it would limit nothing
            constraints += _read_constraints(root / entry, seen)
        else:
            constraints.append(entry)
    includes: list[Include] = []
    for include in toolchain.include:
        includes += _matching_wheels(include, root)
    if (constraints, includes) == (toolchain.constraints, toolchain.include):
        return toolchain
    return toolchain.model_copy(update={"constraints": constraints, "include": includes})


def _read_constraints(path: Path, seen: set[Path]) -> Iterator[str]:
    if path.resolve() in seen:
        return
    seen.add(path.resolve())
    if len(seen) > _MAX_FILES:
        raise UsageError(f"`constraints` leads to over {_MAX_FILES} files, which is shelf's limit", "Merge some")
    for line in _text_of(path).replace("\\\n", " ").splitlines():
        line = _HASH.sub("", _COMMENT.sub("", line)).strip()
        if line.startswith("-") and (nested := constraints_file(line)):
            yield from _read_constraints(path.parent / nested, seen)
        elif line.startswith("-"):
            option = re.split(r"[\s=]", line)[0]
            raise UsageError(f"{path}: {option} is no limit on a version", "Move it to pip's own settings")
        elif line:
            try:
                yield as_constraint(line)
            except ValueError as error:
                raise UsageError(f"{path}: {error}") from None


def _text_of(path: Path) -> str:
    if not path.is_file():
        hint = f'{_RELATIVE}. Or write the limits themselves: constraints = ["numpy<2"]'
        raise UsageError(f"`constraints` names {path}, and there is no such file", hint)
    if path.stat().st_size > _MAX_BYTES:
        raise UsageError(f"{path} is over the limit of 8 MiB for constraints", "Check that it is the right file")
    try:
        return read_text(path)
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(f"cannot read {path}: {error}", "Check its permissions, and save it as UTF-8") from None


def _matching_wheels(include: Include, root: Path) -> list[Include]:
    wheel = parse_wheel(include.wheel)
    if not isinstance(wheel, Path) or not re.search(r"[*?\[]", str(wheel)) or (root / wheel).is_file():
        return [include]
    found: dict[tuple[str, ...], Path] = {}
    for match in sorted(glob.glob(str(wheel.expanduser()), root_dir=root, recursive=True)):  # noqa: PTH207
        path = root / match
        if not is_wheel_name(path.name):
            raise UsageError(f"`include` matches {path}, which is not named like a wheel", "Rename it, or move it away")
        name = split_wheel_name(path.name)
        first = found.setdefault((name.project, name.python, name.abi, name.platform), path)
        if first != path:
            hint = "A release holds one wheel of a project for each Python. Narrow the glob, or move one away"
            raise UsageError(f"`include` matches both {first} and {path}", hint)
    if not found:
        raise UsageError(f"`include` names {root / wheel}, which matches no file", _RELATIVE)
    return [include.model_copy(update={"wheel": str(path)}) for path in found.values()]
