"""What a run reports about its cells, while they run and when they end."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from shelf.toolchains.diagnosis import OTHER
from shelf.toolchains.entrances import Staging
from shelf.toolchains.steps import Step
from shelf.wheels.record import Usage
from shelf_index.errors import Refused

# A kind of failure: a wheel that it needs at run time is not built yet. It is tried again when the run ends.
AWAITS_SIBLING = "sibling"
TEST_PHASES = ("gpu test", "suite")  # the wheel is published before these


class BuildFailed(Refused):
    def __init__(
        self,
        message: str,
        hint: str = "",
        kind: str = OTHER,
        excerpt: Sequence[str] = (),
        staging: Staging | None = None,
    ) -> None:
        super().__init__(message, hint)
        self.kind = kind
        self.excerpt = list(excerpt)
        self.staging = staging  # for `shelf shell`


class Decision(BaseModel):
    """What awaits a cell. To confirm is to build through the compiler cache, expecting the published payload."""

    status: Literal["reuse", "confirm", "build"]
    reason: str
    estimate: Usage | None = None  # what the recipe's last compile took


class Failure(BaseModel):
    phase: str
    kind: str
    message: str
    hint: str = ""
    excerpt: list[str] = []
    tree: str | None = None
    command: list[str] = []  # the one that continues
    exit_code: int = 1


class CellResult(BaseModel):
    id: str
    status: Literal["built", "reused", "failed"]
    channel: str
    key: str
    wheel: str | None = None  # its filename
    path: str | None = None  # of a wheel that was not published
    usage: Usage | None = None  # of the compile, if this run made one for this cell
    is_kept: bool = Field(default=False, exclude=True)  # its payload was published already
    load: str = "not run"
    gpu_test: str = "not run"  # or "none", where the recipe has no such test
    suite: str = "none"
    files: dict[str, str] = {}  # the sha256 of its wheel or of each asset, by filename
    notes: list[str] = []
    log: str | None = None
    failure: Failure | None = None

    @property
    def awaits_sibling(self) -> bool:
        return self.failure is not None and self.failure.kind == AWAITS_SIBLING

    def after(self, earlier: "CellResult") -> "CellResult":
        """As the second part of one cell's work, the first of which may have compiled."""
        status = self.status
        if not self.failure and earlier.usage and not self.is_kept:
            status = "built"
        return self.model_copy(
            update={"status": status, "usage": earlier.usage or self.usage, "log": self.log or earlier.log}
        )


Report = Callable[[Step | CellResult], None]


def failed(cell: str, channel: str, key: str, failure: Failure, log: Path | None = None) -> CellResult:
    written = str(log) if log and log.exists() else None
    return CellResult(id=cell, status="failed", channel=channel, key=key, failure=failure, log=written)


def exit_code(results: Sequence[CellResult]) -> int:
    codes = {result.failure.exit_code for result in results if result.failure}
    return 0 if not codes else codes.pop() if len(codes) == 1 else 1
