"""The time that a survey says is left."""

from shelf.building.parallel.progress import Progress


def test_the_first_unit_to_end_stands_for_all_that_ran_beside_it():
    progress = Progress([f"unit{number}" for number in range(49)], {}, jobs=16)
    assert progress.seconds_left is None
    progress.add("unit0", 40)
    assert (progress.done, progress.seconds_left) == (1, 120)


def test_earlier_times_are_scaled_to_this_machine():
    progress = Progress(["short", "long"], {"short": 1, "long": 100}, jobs=16)
    progress.add("short", 2)
    assert progress.seconds_left == 200
    progress.add("long", 190)
    assert progress.seconds_left is None
