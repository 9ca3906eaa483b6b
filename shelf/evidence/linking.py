"""Every needed library, symbol version and undefined symbol, against the image's own libraries."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from shelf.evidence.metadata import built_torch, numbers
from shelf.evidence.needs import Needs, needs_of
from shelf.evidence.results import LOAD_MINUTES, UNJUDGED, SetFinding
from shelf.evidence.runner import CannotCheck, Runner
from shelf.gpu import vendor_of
from shelf.support.groups import grouped
from shelf.toolchains.base import Mount
from shelf.toolchains.environment import Environment
from shelf.toolchains.process import Watch
from shelf.wheels.report import Binary, WheelReport
from shelf.wheels.symbols import Imports, Symbol
from shelf_index.channel import Entry

_VERSION_CODES = {"GLIBC": "glibc", "GLIBCXX": "libstdc++", "CXXABI": "libstdc++"}


class _Answer(BaseModel):
    """From inside/resolve.py, for one wheel."""

    absent: dict[str, str]  # the loader's error for each library that it could not open
    versions: dict[str, list[str]]  # those that each of the others defines
    undefined: set[tuple[str, str | None]]
    demangled: dict[str, str]


class Linking:
    """Its questions are answered in the process that has loaded each wheel, so what a package preloads counts."""

    def __init__(self, runner: Runner, wheels: Mapping[Entry, WheelReport], everything: Sequence[WheelReport]) -> None:
        self._runner = runner
        self._wheels = wheels
        self._needs = {wheel: needs_of(report, everything) for wheel, report in wheels.items() if report.binaries}
        for wheel, needs in self._needs.items():
            symbols: set[tuple[str, str | None]] = set()
            for imports in needs.imports.values():
                symbols.update((symbol.name, symbol.version) for symbol in imports.symbols)
            question = {"libraries": needs.libraries, "symbols": list(symbols)}
            (runner.folder / f"{wheel.project}.question.json").write_text(json.dumps(question))

    def findings(self) -> list[SetFinding]:
        unanswered = [wheel.project for wheel in self._needs if not self._answer_file(wheel).exists()]
        if unanswered:  # their loads crashed, or never ran
            self._ask_without_loading(unanswered)
        findings: list[SetFinding] = []
        for wheel, needs in self._needs.items():
            answer = _Answer.model_validate_json(self._answer_file(wheel).read_bytes())
            findings += _each_once(_Judge(self._runner.environment, wheel, self._wheels[wheel], answer).findings(needs))
        return findings

    def _answer_file(self, wheel: Entry) -> Path:
        return self._runner.folder / f"{wheel.project}.answer.json"

    def _ask_without_loading(self, projects: Sequence[str]) -> None:
        environment, work = self._runner.environment, Mount("work", self._runner.folder, writable=True)
        command = environment.untouched_command(
            *environment.script("resolve"), self._runner.where(), *projects, work=work
        )
        lines: list[str] = []
        environment.builder.run(replace(command, timeout=LOAD_MINUTES * 60), Watch(lines.append))
        if not all(self._answer_file(wheel).exists() for wheel in self._needs):
            output = "\n".join(lines[-8:])
            raise CannotCheck(f"the image's own libraries cannot be loaded: {output}", "`shelf doctor` may tell why")


def _each_once(findings: Iterable[SetFinding]) -> Iterator[SetFinding]:
    """Dozens of binaries can lack the same thing."""
    for first, *more in grouped(findings, lambda finding: replace(finding, path=None)):
        yield replace(first, message=f"{first.message}; likewise for {len(more)} more") if more else first


class _Judge:
    def __init__(self, environment: Environment, wheel: Entry, report: WheelReport, answer: _Answer) -> None:
        self._environment, self._wheel, self._report, self._answer = environment, wheel, report, answer
        self._drivers = vendor_of(environment.arch).driver_libraries
        # The engine brings the driver's libraries along with a GPU, so an image need not hold them.
        driver_is_absent = tuple(f"{driver}: cannot open" for driver in self._drivers)
        self._await_driver = {soname for soname, error in answer.absent.items() if error.startswith(driver_is_absent)}

    def findings(self, needs: Needs) -> Iterator[SetFinding]:
        closed = sorted(self._await_driver.difference(self._drivers))
        if closed:
            message = f"its symbols are not judged, since {', '.join(closed)} cannot load without the GPU's driver"
            yield SetFinding(self._wheel, UNJUDGED, message, severity="warning")
        for binary, imports in needs.imports.items():
            yield from self._libraries(binary)
            yield from self._versions(binary, imports)
            if not closed:
                yield from self._symbols(binary, imports)

    def _libraries(self, binary: Binary) -> Iterator[SetFinding]:
        for soname in binary.needed:
            if (error := self._answer.absent.get(soname)) and soname not in self._await_driver:
                lacks = error.startswith(f"{soname}: cannot open")
                fault = "the image lacks" if lacks else f"does not load in the image: {error}"
                yield SetFinding(self._wheel, "library", f"needs {soname}, which {fault}", binary.path)

    def _versions(self, binary: Binary, imports: Imports) -> Iterator[SetFinding]:
        for library, wanted in imports.versions.items():
            if lacking := [version for version in wanted if self._lacks_version(library, version)]:
                newest = max(lacking, key=numbers)
                family = newest.partition("_")[0]
                offered = [name for name in self._answer.versions[library] if name.startswith(f"{family}_")]
                has = f"goes up to {max(offered, key=numbers)}" if offered else "has no such version"
                message = f"needs {newest} of {library}, and the image's {has}"
                yield SetFinding(self._wheel, _VERSION_CODES.get(family, "library"), message, binary.path)

    def _lacks_version(self, library: str | None, version: str | None) -> bool:
        # The loader accepts a library that has no versions at all.
        offered = self._answer.versions.get(library or "")
        return bool(offered and version not in offered)

    def _symbols(self, binary: Binary, imports: Imports) -> Iterator[SetFinding]:
        lacking = (symbol for symbol in imports.symbols if self._is_lacking(symbol, binary))
        names = sorted({self._answer.demangled[symbol.name] for symbol in lacking})
        if not names:
            return
        message = f"needs {len(names)} symbol{'s' * (len(names) > 1)} that the image lacks"
        built, torch = built_torch(self._wheel, self._report), self._environment.facts.torch
        if built and torch:
            message += f" (built against torch {built}; the image has torch {torch.version})"
        yield SetFinding(self._wheel, "symbol", message, binary.path, tuple(names))

    def _is_lacking(self, symbol: Symbol, binary: Binary) -> bool:
        """Undefined, and not for a cause that is reported already or is no fault."""
        if symbol[:2] not in self._answer.undefined:
            return False
        if symbol.version:
            return symbol.library not in self._answer.absent and not self._lacks_version(symbol.library, symbol.version)
        # A plain C name may well come from the library that is absent; one of C++ or Python says whose it is.
        some_absent = self._await_driver or self._answer.absent.keys() & binary.needed
        return not some_absent or symbol.name.startswith(("_Z", "Py", "_Py"))
