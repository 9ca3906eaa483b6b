"""What a check finds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from shelf_index.channel import Entry, Evidence
from shelf_index.state.evidence import Status
from shelf_index.state.records import Check

if TYPE_CHECKING:  # commands that only read a release are spared the toolchains
    from shelf.toolchains.environment import Environment

LOAD_MINUTES = 30

# Why a check was not run, under this key of its evidence's facts.
CAUSE = "cause"
CANNOT_LOAD = "cannot-load"  # the toolchain says so
NO_GPU = "no-gpu"
NO_SIBLING = "no-sibling"
RULED_OUT = "ruled-out"
UNJUDGED = "unjudged-symbols"  # also a finding's code
# Stores hold records from before these had a code. Only their words tell.
_WORDS_OF_TRIED_LOADS = ("its findings rule a load out", "its symbols are not judged", "it needs")


@dataclass(frozen=True)
class SetFinding:
    """One way in which a wheel does not fit."""

    wheel: Entry
    code: str
    message: str
    path: str | None = None  # of a binary in the wheel
    symbols: tuple[str, ...] = ()  # demangled
    severity: Literal["error", "warning"] = "error"
    trace: str = ""  # of a load

    def __str__(self) -> str:
        about = f"{self.path} " if self.path else ""
        return "\n      ".join(
            [f"{self.wheel.filename}: {about}{self.message}", *self.symbols, *self.trace.splitlines()]
        )


@dataclass(frozen=True)
class Verdict:
    """For one Python of the image."""

    environment: "Environment"
    findings: list[SetFinding]
    loads: dict[Entry, Evidence]  # for one wheel of each project, less the dependencies
    cures: dict[Entry, str]  # for each wheel with an error
    skipped: dict[Entry, Sequence[str]]  # the files of each wheel that are not to be loaded

    @property
    def fits(self) -> bool:
        return not errors(self.findings)

    @property
    def status(self) -> Status:
        """A set has passed only if all of it was loaded."""
        if not self.fits:
            return "failed"
        if any(load.status == "not run" for load in self.loads.values()):
            return "not run"
        return "passed"

    def excusing(self, is_excused: Callable[[SetFinding], bool]) -> "Verdict":
        """With these findings as warnings."""
        findings = [
            replace(finding, severity="warning") if is_excused(finding) else finding for finding in self.findings
        ]
        return replace(self, findings=findings)

    def record(self) -> Check:
        """As a release's manifest keeps it."""
        findings = tuple(self._describe(finding) for finding in self.findings)
        loads = tuple(self._describe_load(wheel, load) for wheel, load in self.loads.items())
        return Check(
            self.environment.place, self.environment.arch, self.environment.facts.python, self.status, findings, loads
        )

    def _describe(self, finding: SetFinding) -> dict[str, Any]:
        return {
            "code": finding.code,
            "severity": finding.severity,
            "message": finding.message,
            "path": finding.path,
            "symbols": list(finding.symbols),
            "filename": finding.wheel.filename,
        }

    def _describe_load(self, wheel: Entry, load: Evidence) -> dict[str, Any]:
        return {
            "filename": wheel.filename,
            "sha256": wheel.sha256,
            "load": load.status,
            "detail": load.detail,
            **({CAUSE: load.facts[CAUSE]} if CAUSE in load.facts else {}),
            "skipped": list(self.skipped.get(wheel, ())),
        }


def errors(findings: list[SetFinding]) -> list[SetFinding]:
    return [finding for finding in findings if finding.severity == "error"]


def was_never_tried(status: str, detail: str, cause: str | None = None) -> bool:
    """Whether a load did not run for its toolchain's sake. One that was tried can find that it needs a GPU."""
    if cause:
        return cause == CANNOT_LOAD
    return status == "not run" and not detail.startswith(_WORDS_OF_TRIED_LOADS)
