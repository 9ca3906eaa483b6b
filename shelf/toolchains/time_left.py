"""How long the rest of a compile will take. Units differ a hundredfold, so a first build can only be given a range."""

import math
from dataclasses import dataclass

from shelf.support.units import format_duration

_FEWEST_ENDED = 5
_LEAST_SHARE = 0.1  # of all steps
_DEVIATIONS = 2
_NARROW = 1.25


@dataclass(frozen=True)
class TimeLeft:
    """In seconds."""

    least: float
    most: float

    def __str__(self) -> str:
        if self.most <= self.least * _NARROW:
            return f"about {format_duration((self.least + self.most) / 2)} left"
        if self.least < 1:
            return f"up to about {format_duration(self.most)} left"
        return f"{format_duration(self.least)} to {format_duration(self.most)} left"


class Sample:
    """The times of the steps that have ended."""

    def __init__(self) -> None:
        self.count = 0
        self._sum = self._squares = 0.0

    def add(self, seconds: float) -> None:
        self.count += 1
        self._sum += seconds
        self._squares += seconds**2

    def predict(self, steps: int, unfinished: float = 0) -> TimeLeft | None:
        """The sum of further steps, or None while too few have ended to tell.

        The quick ones end first, so the seconds that `unfinished` steps have run count too.
        """
        if self.count < max(_FEWEST_ENDED, _LEAST_SHARE * (self.count + steps)):
            return None
        mean = self._sum / self.count
        spread = math.sqrt(max(self._squares / self.count - mean**2, 0))
        # The mean's own error, and that of the steps to come. As a factor, since times are skewed.
        error = _DEVIATIONS * spread * math.sqrt(1 / self.count + 1 / max(steps, 1))
        factor = 1 + error / mean if mean else 1
        return TimeLeft(steps * mean / factor, steps * (mean + unfinished / self.count) * factor)
