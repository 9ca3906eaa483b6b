"""Chooses and applies a recipe's patches."""

import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

from packaging.specifiers import SpecifierSet

from shelf.config.recipe import Patch, Recipe
from shelf.sources.clean_tree import kept_clean
from shelf.sources.diffs import Diff, read_diff
from shelf.sources.git import run_git
from shelf.support.hashing import digest_of
from shelf.support.programs import last_line
from shelf_index.errors import Refused

Outcome = Literal["applied", "already in the source", "does not match"]

_RELEASE = re.compile(r"\d+(\.\d+)*")  # a nightly 2.14.0a0 already behaves as 2.14
_TELLING_CONTEXT = 4  # fewer unchanged lines than these are found in too many places to tell one from another


class PatchFailed(Refused):
    pass


class _NoMatch(PatchFailed):
    """The one failure that `optional` excuses."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "Update the patch for this source, drop it, or limit it with `when` or `optional`")


def needed_patches(recipe: Recipe, versions: Mapping[str, str]) -> list[Patch]:
    """`versions` has what a patch's `when` can name: python, torch and each GPU runtime."""
    patches = (*(recipe.source.patches or ()), *recipe.source.extra_patches)
    return [patch for patch in patches if _is_needed(patch, versions)]


def _is_needed(patch: Patch, versions: Mapping[str, str]) -> bool:
    for name, specifier in patch.when.items():
        if not versions.get(name):
            return False
        release = _RELEASE.match(versions[name])
        if release is None:
            raise PatchFailed(
                f"cannot tell whether the patch {patch_name(patch)} is needed, since {name} is {versions[name]!r}",
                "Put the patch in the recipe's table for this toolchain, with no `when`",
            )
        if not SpecifierSet(specifier).contains(release[0]):
            return False
    return True


def patch_name(patch: Patch) -> str:
    return Path(patch.file).name if patch.file else f"{patch.old!r} in {', '.join(patch.files)}"


def patch_digest(patch: Patch) -> str:
    if patch.file:
        return digest_of(_read(Path(patch.file)).text.hex())
    return digest_of([patch.files, patch.old, patch.new])


def apply_patch(patch: Patch, tree: Path, log: Callable[[str], None]) -> Outcome:
    """Only an optional patch gives "does not match"; another raises. git does not see the tree as dirty for it."""
    tree = tree.resolve()
    try:
        outcome = _apply_diff(Path(patch.file), tree) if patch.file else _replace(patch, tree)
    except _NoMatch as failure:
        if not patch.optional:
            raise
        log(f"skipped, as it is optional: {failure.message}")
        return "does not match"
    log(f"patch {patch_name(patch)}: {outcome}")
    return outcome


def _read(file: Path) -> Diff:
    try:
        return read_diff(file)
    except OSError as error:
        raise PatchFailed(f"cannot read {file}: {error.strerror}", "Check the path and its permissions") from None
    except ValueError as error:
        raise _unreadable(file, str(error)) from None


def _unreadable(file: Path, cause: str) -> PatchFailed:
    return PatchFailed(
        f"{file} cannot be read as a unified diff: {cause}", "Make it again with `git diff --output=FILE`"
    )


def _apply_diff(file: Path, tree: Path) -> Outcome:
    diff = _read(file)
    with tempfile.NamedTemporaryFile(dir=tree.parent, suffix=".patch") as tidy:
        tidy.write(diff.text)
        tidy.flush()
        apply = ("apply", "--ignore-whitespace", "--whitespace=nowarn", tidy.name)
        listed = run_git(tree, *apply, "--numstat", "-z")
        if listed.returncode or not listed.stdout:
            raise _unreadable(file, last_line(listed.stderr) or "it changes no file of the source")
        paths = [tree / entry.split("\t", 2)[-1] for entry in listed.stdout.rstrip("\0").split("\0")]

        checked = run_git(tree, *apply, "--check")
        if checked.returncode == 0:
            with kept_clean(tree, paths):
                done = run_git(tree, *apply)
                if done.returncode:
                    raise PatchFailed(f"{file.name} matches, but git failed: {done.stderr.strip()}", "Build again")
            return "applied"

        undone = run_git(tree, *apply, "--reverse", "--check", "--verbose")
    # In any language git prints a line for each file, and one more for each hunk that it finds at another place.
    has_moved = len(undone.stderr.splitlines()) > len(paths)
    is_vague = diff.least_context is not None and diff.least_context < _TELLING_CONTEXT
    if undone.returncode == 0 and not (has_moved and is_vague):
        return "already in the source"
    raise _NoMatch(f"{file.name} does not apply:\n{checked.stderr.strip()}")


def _replace(patch: Patch, tree: Path) -> Outcome:
    """Finding `new` proves nothing, since it may stand for another reason. It does where `old` is a part of it."""
    changed = {}
    has_old = False
    for path in _matching_files(patch, tree):
        text = path.read_bytes()
        old, new = patch.old.encode(), patch.new.encode()
        if b"\r\n" in text and b"\r" not in old + new and text.count(b"\r\n") == text.count(b"\n"):
            old, new = old.replace(b"\n", b"\r\n"), new.replace(b"\n", b"\r\n")
        has_old = has_old or old in text
        patched = _replaced(text, old, new)
        if patched != text:
            changed[path] = patched
    if not has_old:
        raise _NoMatch(f"the patch finds no {patch_name(patch)}")
    if not changed:
        return "already in the source"
    with kept_clean(tree, changed):
        for path, patched in changed.items():
            path.write_bytes(patched)
    return "applied"


def _replaced(text: bytes, old: bytes, new: bytes) -> bytes:
    if old not in new:
        return text.replace(old, new)
    return new.join(between.replace(old, new) for between in text.split(new))  # nothing is added twice


def _matching_files(patch: Patch, tree: Path) -> set[Path]:
    files = set()
    for pattern in patch.files:
        for path in map(Path.resolve, tree.glob(pattern)):
            if path.is_file() and path.is_relative_to(tree) and ".git" not in path.relative_to(tree).parts:
                files.add(path)
    return files
