"""Counts failed logins. A token cannot be guessed, but each unknown one makes the server read the store."""

import math
import time
from collections import Counter

WINDOW_SECONDS = 60
MAX_FROM_ONE_ADDRESS = 30
MAX_IN_ALL = 600  # which also bounds the addresses that are remembered


class FailedLogins:
    def __init__(self) -> None:
        self._window_ends = -math.inf
        self._by_address: Counter[str] = Counter()
        self._total = 0

    def seconds_to_wait(self, address: str) -> int:
        """0 while the address is within the limits."""
        if self._by_address[address] < MAX_FROM_ONE_ADDRESS and self._total < MAX_IN_ALL:
            return 0
        return math.ceil(max(0, self._window_ends - time.monotonic()))

    def add(self, address: str) -> None:
        if time.monotonic() >= self._window_ends:
            self._window_ends = time.monotonic() + WINDOW_SECONDS
            self._by_address.clear()
            self._total = 0
        self._by_address[address] += 1
        self._total += 1
