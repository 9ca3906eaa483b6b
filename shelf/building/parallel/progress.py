"""How long a build's units are expected to take, and how long those that are left will."""

from collections.abc import Collection, Mapping, Sequence

from shelf.toolchains.time_left import Sample, TimeLeft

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
        self._has_history = sum(unit in times for unit in units) * 2 > len(units)
        self._jobs = jobs
        self._expected = self._taken = self._longest = 0.0
        self._kernels, self._others = Sample(), Sample()

    def add(self, unit: str, seconds: float, is_kernel: bool = False) -> None:
        self.done += 1
        self._expected += self._left.pop(unit)
        self._taken += seconds
        self._longest = max(self._longest, seconds)
        (self._kernels if is_kernel else self._others).add(seconds)

    def time_left(self, kernels_left: int = 0, running: Collection[float] = ()) -> TimeLeft | None:
        """`running` has the seconds so far of each unit that is being compiled."""
        if not self.done or not self._left:
            return None
        beside = min(self._jobs, len(self._left))
        if self._has_history:
            seconds = self._taken / self._expected * sum(self._left.values()) / beside
            return TimeLeft(seconds, seconds)
        work = self._by_sample(kernels_left, sum(running))
        if work is None:
            return None
        # A long unit may start last, and one that has run long may be far from its end.
        ends_alone = max(self._longest, 2 * max(running, default=0)) * (1 - 1 / beside)
        return TimeLeft(work.least / beside, work.most / beside + ends_alone)

    def _by_sample(self, kernels_left: int, unfinished: float) -> TimeLeft | None:
        """Kernels go first. Until other units have ended, those may take no time, or as long as kernels do."""
        others = self._others.predict(len(self._left) - kernels_left, unfinished)
        if others and not kernels_left:
            return TimeLeft(max(others.least - unfinished, 0), others.most)
        only_kernels = self._kernels.predict(kernels_left)
        all_alike = self._kernels.predict(len(self._left), unfinished)
        if only_kernels and all_alike:
            return TimeLeft(max(only_kernels.least - unfinished, 0), all_alike.most)
        return None
