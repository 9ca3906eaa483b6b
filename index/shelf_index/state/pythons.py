"""Which wheel serves which Python. Pythons are named by ABI, as cp312 or cp313t; abi3 and pure wheels serve many."""

import re
from collections.abc import Iterable, Sequence

from shelf_index.state.records import Entry

Clause = tuple[str, str]  # ("==", "3.12")

_EVERY_PYTHON = frozenset(f"cp3{minor}" for minor in range(10, 30))
_MINOR = re.compile(r"[a-z]+3(\d*)")


def exact_python(wheel: Entry) -> str | None:
    """The one Python that the wheel fits, or None if it fits many."""
    if wheel.abi_tag.startswith("abi3") or wheel.python_tag.startswith("py") or "." in wheel.python_tag:
        return None
    return wheel.abi_tag.removesuffix("m") if wheel.abi_tag.startswith("cp") else wheel.python_tag


def exact_pythons(wheels: Iterable[Entry]) -> list[str]:
    return sorted({python for wheel in wheels if (python := exact_python(wheel))}, key=lambda tag: (_minor(tag), tag))


def fits(wheel: Entry, python: str) -> bool:
    if exact := exact_python(wheel):
        return exact == python
    if wheel.abi_tag == "abi3" and python.endswith("t"):
        return False
    if wheel.abi_tag.startswith("cp"):
        return python in wheel.abi_tag.split(".")
    if wheel.abi_tag == "none" and wheel.python_tag.startswith("cp"):
        return python in wheel.python_tag.split(".")
    floors = [tag for tag in wheel.python_tag.split(".") if tag.startswith(("cp3", "py3"))]
    return any(_minor(python) >= _minor(floor) for floor in floors)


def pythons_served(wheel: Entry) -> list[str]:
    return sorted(python for python in {*_EVERY_PYTHON, *exact_pythons([wheel])} if fits(wheel, python))


def overlap(one: Entry, other: Entry) -> bool:
    pythons = exact_pythons([one, other])
    return not pythons or any(fits(one, python) and fits(other, python) for python in pythons)


def first_of_each_tag(wheels: Iterable[Entry]) -> list[Entry]:
    first: dict[tuple[str, ...], Entry] = {}
    for wheel in wheels:
        first.setdefault((wheel.python_tag, wheel.abi_tag), wheel)
    return list(first.values())


def first_for_each_python(wheels: Iterable[Entry]) -> list[Entry]:
    """Of one project's wheels, those that are the first to fit some Python."""
    candidates = first_of_each_tag(wheels)
    unserved = {*_EVERY_PYTHON, *exact_pythons(candidates)}
    chosen = []
    for wheel in candidates:
        if served := {python for python in unserved if fits(wheel, python)}:
            chosen.append(wheel)
            unserved -= served
    return chosen


def dotted(python: str) -> str:
    return f"3.{_minor(python)}"


def exclusions(wheel: Entry, wheels: Sequence[Entry]) -> list[Clause]:
    """Keeps a wheel of a set from the Pythons that it fits but that are another's to serve."""
    if wheel.only_for:
        others = {python for other in wheels if other.project == wheel.project for python in other.only_for}
        return [("!=", dotted(python)) for python in sorted(others - set(wheel.only_for)) if fits(wheel, python)]
    earlier = [other for other in wheels[: wheels.index(wheel)] if other.project == wheel.project]
    return [
        ("!=" if exact_python(other) else "<", dotted(other.python_tag)) for other in earlier if overlap(wheel, other)
    ]


def serving(entries: Sequence[Entry], python: str) -> list[Entry]:
    """The wheel of each project that an install on this Python takes."""
    first: dict[str, Entry] = {}
    for entry in entries:
        if fits(entry, python) and (not entry.only_for or python in entry.only_for):
            first.setdefault(entry.project, entry)
    return list(first.values())


def marker(wheel: Entry, wheels: Sequence[Entry]) -> str:
    """A PEP 508 marker that picks this wheel out of a set. A set for one Python has none, so fails on any other."""
    if wheel.only_for:
        return " or ".join(f'python_version == "{dotted(python)}"' for python in wheel.only_for)
    if len(exact_pythons(wheels)) < 2 and sum(other.project == wheel.project for other in wheels) < 2:
        return ""
    clauses = exclusions(wheel, wheels)
    if _minor(wheel.python_tag):
        clauses.insert(0, ("==" if exact_python(wheel) else ">=", dotted(wheel.python_tag)))
    return " and ".join(f'python_version {operator} "{version}"' for operator, version in clauses)


def _minor(tag: str) -> int:
    return min((int(digits or 0) for digits in _MINOR.findall(tag)), default=0)
