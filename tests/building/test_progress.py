"""The time that a compile says is left."""

import heapq
import random
import threading

import pytest

from shelf.building.parallel.progress import Progress
from shelf.support.cache import Cache
from shelf.toolchains.log import BuildLog
from shelf.toolchains.time_left import TimeLeft


def reports_of_a_first_build(kernels, others, jobs):
    """What is said as each unit ends, with the seconds that are truly left."""
    seconds = [*kernels, *others]
    progress = Progress([str(number) for number in range(len(seconds))], {}, jobs)
    waiting, running, said, now = list(range(len(seconds))), [], [], 0
    while waiting or running:
        while waiting and len(running) < jobs:
            unit = waiting.pop(0)
            heapq.heappush(running, (now + seconds[unit], now, unit))
        now, _, unit = heapq.heappop(running)
        progress.add(str(unit), seconds[unit], unit < len(kernels))
        kernels_left = sum(each < len(kernels) for each in (*waiting, *(unit for *_, unit in running)))
        said.append((now, progress.time_left(kernels_left, [now - start for _, start, _ in running])))
    return [(left, now - at) for at, left in said if left]


@pytest.mark.parametrize("jobs", [2, 8])
def test_a_first_build_of_very_unlike_units_is_given_a_range_that_holds(jobs):
    chance, reports = random.Random(1), []
    for _ in range(50):
        kernels = [chance.lognormvariate(4, 1) for _ in range(32)]
        reports += reports_of_a_first_build(kernels, [chance.lognormvariate(3, 0.5) for _ in range(15)], jobs)

    assert len(reports) > 50 * 47 * 0.8
    assert sum(left.least <= truth <= left.most for left, truth in reports) > len(reports) * 0.8


def test_like_units_are_given_one_figure_once_some_have_ended():
    reports = reports_of_a_first_build([], [60] * 40, jobs=1)
    assert len(reports) == 35
    assert all(left == TimeLeft(truth, truth) for left, truth in reports)


def test_earlier_times_are_scaled_to_this_machine():
    progress = Progress(["short", "long"], {"short": 1, "long": 100}, jobs=16)
    progress.add("short", 2)
    assert str(progress.time_left()) == "about 3m20s left"
    progress.add("long", 190)
    assert progress.time_left() is None


def test_the_quick_first_steps_of_a_builds_own_count_promise_nothing(tmp_path, monkeypatch):
    steps = []
    log = BuildLog(Cache(tmp_path, tmp_path, tmp_path), ["cell"], steps.append, threading.Event())
    for done, second in enumerate([0, 9, 18, 26, 35, 200, 210], start=1):
        monkeypatch.setattr("shelf.toolchains.log.time.monotonic", lambda second=second: second)
        log.write(f"[{done}/47] Building HIP object")
    log.close()

    assert [step.detail for step in steps[:5]] == [f"[{done}/47]" for done in range(1, 6)]
    assert " to " in steps[-1].detail
