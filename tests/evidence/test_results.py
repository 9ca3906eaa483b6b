"""Why a load did not run."""

from shelf.evidence.results import CANNOT_LOAD, NO_GPU, was_never_tried


def test_a_code_decides_and_words_count_only_for_a_record_without_one():
    assert was_never_tried("not run", "it needs a node with GPUs", CANNOT_LOAD)
    assert not was_never_tried("not run", "no driver", NO_GPU)
    assert not was_never_tried("not run", "it needs the GPU's driver: libcuda.so.1")
    assert was_never_tried("not run", "login nodes have no driver")
