"""Kernels' names as people write them."""

import re
import subprocess
import sys
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from shelf.wheels.report import a_few

_MANGLED = re.compile(r"_Z[\w$.]+", re.ASCII)
_PART = re.compile(r"L?([1-9]\d{0,5})")
_LONGEST_SHOWN = 100


def demangled(symbols: Iterable[str]) -> dict[str, str]:
    """Each symbol's name, without the `void` that templates have in front."""
    names = {symbol: symbol for symbol in symbols}
    mangled = [symbol for symbol in names if _MANGLED.fullmatch(symbol)]
    if not mangled:
        return names
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("demangler.py"))]
    done = subprocess.run(command, input="\n".join(mangled), capture_output=True, text=True, check=False)
    answers = done.stdout.split("\n")[:-1]
    answers += [""] * (len(mangled) - len(answers))
    for symbol, answer in zip(mangled, answers, strict=True):
        # libstdc++ gives up on very long names, and on types that are newer than it is.
        names[symbol] = answer.removeprefix("void ") or f"{bare_name(symbol)}<{symbol}>"
    return names


def bare_name(symbol: str) -> str:
    """With its namespaces, and without its template's or its own parameters."""
    if not symbol.startswith("_Z"):
        return symbol
    is_nested = symbol.startswith("_ZN")
    parts, position = [], 2 + is_nested
    while match := _PART.match(symbol, position):
        position = match.end() + int(match[1])
        part = symbol[match.end() : position]
        parts.append("(anonymous namespace)" if part.startswith("_GLOBAL__N") else part)
        if not is_nested:
            break
    return "::".join(parts) or symbol


def is_named_by(pattern: str, symbol: str, name: str) -> bool:
    return any(fnmatchcase(spelling, pattern) for spelling in (bare_name(symbol), name, f"void {name}", symbol))


def a_few_kernels(symbols: Sequence[str]) -> str:
    """For a finding. Names that the same template gives come last."""
    distinct = {bare_name(symbol): symbol for symbol in symbols}
    first = list(dict.fromkeys([*sorted(distinct.values()), *symbols]))[:3]
    shown = []
    for name in demangled(first).values():
        shown.append(name if len(name) <= _LONGEST_SHOWN else f"{name[:_LONGEST_SHOWN]}...")
    return a_few(shown, total=len(set(symbols)))
