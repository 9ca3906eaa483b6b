"""How long a build's units are expected to take, and how long those that are left will."""

from collections.abc import Mapping, Sequence

_LEAST_SECONDS = 0.01


def expected_seconds(units: Sequence[str], times: Mapping[str, float]) -> dict[str, float]:
    """`times` has the seconds that units took before. Any other is taken to be an average one."""
    usual = sum(times.values()) / len(times) if times else 1
    return {unit: max(times.get(unit, usual), _LEAST_SECONDS) for unit in units}


class Progress:
    """It goes by each unit's own time. The clock would mislead: many units are nearly done when the first one ends."""

    def __init__(self, units: Sequence[str], times: Mapping[str, float], jobs: int) -> None:
        self.done = 0
        self._left = expected_seconds(units, times)
        self._jobs = jobs
        self._expected = self._taken = 0.0

    def add(self, unit: str, seconds: float) -> None:
        self.done += 1
        self._expected += self._left.pop(unit)
        self._taken += seconds

    @property
    def seconds_left(self) -> float | None:
        if not self.done or not self._left:
            return None
        pace = self._taken / self._expected
        return pace * sum(self._left.values()) / min(self._jobs, len(self._left))
