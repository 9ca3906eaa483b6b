"""Makes a tree ready to compile: the source, its patches, the build requirements and the crates."""

import os
import shutil
import stat
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shelf.building.compile.crates import Crates, fetch_crates
from shelf.building.compile.requirements import ask_backend, listed_requirements, remembered_requirements
from shelf.building.compile.trees import PATCH, patch_entrance, save_entrances
from shelf.building.compile.variables import FILES
from shelf.building.plan.cell import Cell
from shelf.config.build_files import read_build_file
from shelf.config.recipe import Patch
from shelf.evidence.suite_files import pack_tests
from shelf.sources.cache import SourceCache
from shelf.sources.clean_tree import kept_clean
from shelf.sources.patches import PatchFailed, apply_patch, patch_name
from shelf.support.secrets import scrub
from shelf.toolchains.base import Mount
from shelf.toolchains.log import BuildLog
from shelf.toolchains.pip import Pip
from shelf.toolchains.requirement_cache import Lock, overlay
from shelf.toolchains.requirements import Needs
from shelf.toolchains.trees import fresh_tree

SOURCE = Path("source")


@dataclass(frozen=True)
class Prepared:
    tree: Path
    top: Path  # of the source
    project: Path  # the folder to build, from the tree
    packages: Mount | None
    pins: Mapping[str, str]  # the build requirements that were installed
    patches: Mapping[str, str]  # what became of each
    crates: Crates | None


@contextmanager
def prepared_tree(
    sources: SourceCache, cell: Cell, lock: Lock, log: BuildLog, siblings: Sequence[Path] = (), stays: bool = False
) -> Iterator[Prepared]:
    """A patched tree and its build requirements: all that needs a network.

    `siblings` has the wheels of the cell's siblings. With or without them, no index is asked for those projects.
    A failure leaves the tree. If it `stays` after a success too, the caller is to discard it.
    """
    with fresh_tree(cell.environment.cache, cell.id, cell.recipe.source.path) as tree:
        log.enter("fetch", cell.source.location)
        sources.fetch(cell.recipe, cell.source)
        sources.fetch_further(cell.recipe)
        top, patches = lay_out_source(sources, cell, tree, log)
        _lay_out_files(cell, tree)
        project = top / cell.recipe.source.subdirectory
        log.enter("requirements")
        listed, asked = listed_requirements(cell, project), remembered_requirements(cell, project)
        if asked is None:
            packages, _ = _install(cell, listed, lock, siblings, tree, log)
            asked = ask_backend(cell, tree, project, packages, log)
            lay_out_source(sources, cell, tree)
        packages, pins = _install(cell, [*listed, *asked], lock, siblings, tree, log)
        crates = fetch_crates(cell, tree, top, project, lock, log.watch)
        yield Prepared(tree, top, project.relative_to(tree), packages, pins, patches, crates)
    if not stays:
        shutil.rmtree(tree, ignore_errors=True)


def _install(
    cell: Cell, requirements: Sequence[str], lock: Lock, siblings: Sequence[Path], tree: Path, log: BuildLog
) -> tuple[Mount | None, Mapping[str, str]]:
    installed = overlay(cell.environment, needs_of(cell, requirements, siblings), lock, log.watch)
    packages = installed.mount if installed else None
    if siblings:
        packages = _with_siblings(cell, packages, siblings, tree / "requirements", log)
    return packages, installed.pins if installed else {}


def needs_of(cell: Cell, asked: Sequence[str], siblings: Sequence[Path] = ()) -> Needs:
    return Needs(cell.environment, asked, [sibling.recipe.project for sibling in cell.all_siblings], siblings)


def lay_out_source(
    sources: SourceCache, cell: Cell, tree: Path, log: BuildLog | None = None
) -> tuple[Path, dict[str, str]]:
    """The patched source, in `tree`/source, in place of whatever is there. Gives its top, and each patch's outcome."""
    source = cell.recipe.source
    outcomes = {_name_of(patch): "excluded by its `when`" for patch in (*(source.patches or ()), *source.extra_patches)}
    shutil.rmtree(tree / SOURCE, ignore_errors=True)
    top = sources.lay_out(cell.recipe, cell.source, tree / SOURCE)
    if cell.patches or cell.recipe.source.extra:
        # Its repository may begin above `top`.
        touched = [top / "patched", *(top / extra.into for extra in cell.recipe.source.extra)]
        with kept_clean(tree / SOURCE, touched):
            sources.lay_out_extra(cell.recipe, top)
            if cell.patches and log:
                log.enter(PATCH)
            outcomes |= _apply_patches(cell, tree, top, log)
    _level_modes(top)
    return top, outcomes


def _apply_patches(cell: Cell, tree: Path, top: Path, log: BuildLog | None) -> dict[str, str]:
    outcomes: dict[str, str] = {}
    for number, patch in enumerate(cell.patches):
        try:
            outcomes[_name_of(patch)] = apply_patch(patch, top, log.write if log else lambda _: None)
        except PatchFailed:
            if log:
                save_entrances(tree, top, [cell], {PATCH: patch_entrance(tree, number)})
                log.tree = tree
            raise
    return outcomes


def _lay_out_files(cell: Cell, tree: Path) -> None:
    for name, path in cell.recipe.files.items():
        copy = tree / FILES / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(read_build_file(path))
        copy.chmod(0o755)


def _name_of(patch: Patch) -> str:
    return scrub(patch_name(patch))


def packed_tests(sources: SourceCache, cell: Cell, wheel: Path, scratch: Path) -> bytes:
    recipe, source = cell.recipe, cell.recipe.test.source
    if source:
        top = sources.lay_out(recipe, sources.pin(recipe, source), scratch / SOURCE, source)
        _level_modes(top)
    else:
        top, _ = lay_out_source(sources, cell, scratch)
    with zipfile.ZipFile(wheel) as archive:
        return pack_tests(top / (source or recipe.source).subdirectory, recipe.test, archive.namelist())


def _level_modes(top: Path) -> None:
    """A wheel takes its members' modes from the source, where they depend on who checked it out."""
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in (".", *files)):
            mode = path.lstat().st_mode
            wanted = 0o755 if mode & stat.S_IXUSR else 0o644
            if not stat.S_ISLNK(mode) and stat.S_IMODE(mode) != wanted:
                path.chmod(wanted)


def _with_siblings(cell: Cell, packages: Mount | None, wheels: Sequence[Path], folder: Path, log: BuildLog) -> Mount:
    """A copy of the cached packages, which other builds share, with the wheels installed into it."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    with cell.environment.scratch() as work:
        pip = Pip(cell.environment, work, log.watch, [wheel.name for wheel in wheels])
        inside = [f"{pip.mount(f'wheel-{number}', wheel.parent)}/{wheel.name}" for number, wheel in enumerate(wheels)]
        pip.run("install", "--target", pip.mount("out", folder, writable=True), "--no-index", "--no-deps", *inside)
    if packages:
        shutil.copytree(packages.path, folder, symlinks=True, dirs_exist_ok=True)
    return Mount("requirements", folder)
