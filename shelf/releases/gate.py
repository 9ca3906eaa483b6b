"""What must hold of a set of wheels before it is frozen. Each check gives its findings, with the way out."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import combinations

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from shelf.channels.payloads import Contents
from shelf.channels.selectors import is_called
from shelf.releases.waivers import Reasons, flags_for
from shelf_index.errors import Refused
from shelf_index.state import verdict
from shelf_index.state.pythons import dotted, exact_python, exact_pythons, fits, overlap
from shelf_index.state.records import Entry, same_torch


def yanked(contents: Contents, wheels: Sequence[Entry]) -> Iterator[str]:
    for wheel in wheels:
        if wheel.yanked is not None:
            reason = f" ({wheel.yanked})" if wheel.yanked else ""
            yield f"{wheel.filename} is yanked{reason}: name another {wheel.project}, or --drop it"
    yield from map(str, contents.yanks(wheel for wheel in wheels if wheel.yanked is None))


def mixed_builds(wheels: Sequence[Entry]) -> Iterator[str]:
    torches = {wheel.torch for wheel in wheels}
    if not all(same_torch(*pair) for pair in combinations(torches, 2)):
        yield _mixture("torch builds", wheels, lambda wheel: wheel.torch)
    if len({wheel.gpu_runtime for wheel in wheels if wheel.gpu_runtime}) > 1:
        yield _mixture("GPU runtimes", wheels, lambda wheel: wheel.gpu_runtime)


def twin_pythons(wheels: Iterable[Entry]) -> Iterator[str]:
    """No marker that installers know tells a free-threaded Python from the usual one."""
    versions = Counter(
        (project, dotted(python)) for project, python in {(w.project, exact_python(w)) for w in wheels} if python
    )
    for (project, version), count in sorted(versions.items()):
        if count > 1:
            yield f"{project} has wheels for two kinds of Python {version}: choose one with --python"


def missing_recipes(files: Sequence[Entry], recipes: Iterable[str], toolchain: str) -> Iterator[str]:
    wheels = [entry for entry in files if entry.kind == "wheel"]
    for recipe in recipes:
        if any(entry.kind == "asset" and entry.recipe and is_called(entry, recipe) for entry in files):
            continue
        own = [wheel for wheel in wheels if is_called(wheel, recipe)]
        lacking = [python for python in exact_pythons(wheels) if not any(fits(wheel, python) for wheel in own)]
        if not own:
            near = get_close_matches(recipe, {wheel.recipe or wheel.project for wheel in wheels}, n=1, cutoff=0.8)
            typo = f", or did you mean {near[0]}?" if near else ""
            yield f"{recipe} is missing, and the toolchain {toolchain} lists it: build it{typo}"
        elif lacking:
            yield f"{recipe} is missing for {', '.join(lacking)}: build it, or narrow the release with --python"


def unmet_requirements(requirements: Mapping[Entry, Sequence[Requirement]]) -> Iterator[str]:
    """A wheel that needs another version of a project of the same set could never be installed from it."""
    for wheel, required in requirements.items():
        for requirement in (requirement for requirement in required if not requirement.marker):
            for other in requirements:
                rival = other.project == canonicalize_name(requirement.name) and overlap(wheel, other)
                if rival and not requirement.specifier.contains(other.version, prereleases=True):
                    yield f"{wheel.filename} requires {requirement}, but the set has {other.version}: name another"


def not_run(wheels: Iterable[Entry], image: str | None) -> Iterator[str]:
    for wheel in wheels:
        for line in verdict.tests_that("not run", wheel, image):
            yield f"{line}{_in(image)}: run `shelf test` on a matching GPU, or pass --allow-untested REASON"


def failures(wheels: Iterable[Entry], image: str | None, allowed: Reasons) -> tuple[list[str], dict[str, str]]:
    """The findings, and the reasons that were needed, by project."""
    findings, reasons = [], {}
    for wheel in wheels:
        for line in verdict.tests_that("failed", wheel, image):
            if reason := allowed.of_wheel(wheel):
                reasons[wheel.project] = reason
            else:
                findings.append(f"{line}{_in(image)}: mend it, or pass {flags_for('--allow-failed', [wheel.project])}")
    return findings, reasons


def refusal(heading: str, findings: Sequence[str]) -> Refused:
    return Refused("\n  - ".join([f"{heading}:", *dict.fromkeys(findings)]))


def _in(image: str | None) -> str:
    return f" in {image}" if image else ""


def _mixture(what: str, wheels: Iterable[Entry], build_of: Callable[[Entry], str | None]) -> str:
    groups: dict[str, list[str]] = {}
    for wheel in wheels:
        if build := build_of(wheel):
            groups.setdefault(build, []).append(f"{wheel.recipe or wheel.project} {wheel.python_tag}")
    listed = "; ".join(f"{build} in {', '.join(names)}" for build, names in sorted(groups.items()))
    return f"the set mixes {what} ({listed}): rebuild the older ones, or --drop them"
