"""Does a wheel that is tagged abi3 use only what the oldest Python of its tag has in the stable ABI?"""

import re
from collections.abc import Iterator
from functools import cache

from shelf.wheels.checks.contents import extension_abi
from shelf.wheels.report import Binary, Finding, WheelReport, a_few

_CPYTHON = re.compile(r"cp3(\d+)")


def check_stable_abi(report: WheelReport) -> Iterator[Finding]:
    minors = [int(match[1]) for tag in report.tags if tag.abi == "abi3" and (match := _CPYTHON.match(tag.interpreter))]
    if not minors:
        return
    own = {name for binary in report.binaries for name in binary.python_exports}
    for binary in report.binaries:
        # An extension that is named for one Python is loaded by no other, and a program brings its own.
        if binary.python_imports and not binary.interpreter and extension_abi(binary.path) in (None, "abi3"):
            yield from _check_symbols(binary, sorted(set(binary.python_imports) - own), min(minors))


def _check_symbols(binary: Binary, symbols: list[str], oldest: int) -> Iterator[Finding]:
    added = _stable_symbols()
    tagged = f"but the wheel is tagged cp3{oldest}-abi3"
    if unstable := [name for name in symbols if name not in added and _is_cpythons(name)]:
        cure = "compile it with Py_LIMITED_API, or tag it for one Python"
        yield Finding("abi3", f"uses {a_few(unstable)}, outside the stable ABI, {tagged}; {cure}", binary.path)
    if later := [name for name in symbols if added.get(name, 0) > oldest]:
        later.sort(key=lambda name: -added[name])
        needed = added[later[0]]
        cure = f"tag it cp3{needed}-abi3, or compile it with Py_LIMITED_API=0x03{oldest:02X}0000"
        yield Finding("abi3", f"needs Python 3.{needed} for {a_few(later)}, {tagged}; {cure}", binary.path)


def _is_cpythons(name: str) -> bool:
    """Other libraries' names start with Py too, so go by the families that CPython has, such as PyUnicode_."""
    return name.startswith("_Py") or name.partition("_")[0] in _families()


@cache
def _families() -> set[str]:
    without_stable_members = {"PyCell", "PyCode", "PyConfig", "PyContext", "PyFunction", "PyGen", "PyInstanceMethod"}
    without_stable_members |= {"PyContextVar", "PyMethod", "PyMutex", "PyStaticMethod", "PyTime", "PyUnstable"}
    return {name.partition("_")[0] for name in _stable_symbols()} | without_stable_members


@cache
def _stable_symbols() -> dict[str, int]:
    """The minor version of Python 3 in which each joined the stable ABI."""
    # Slow to import, and few wheels need it.
    import abi3info  # type: ignore[import-untyped]

    added = {symbol.name: function.added.minor for symbol, function in abi3info.FUNCTIONS.items()}
    return added | {symbol.name: data.added.minor for symbol, data in abi3info.DATAS.items()}
