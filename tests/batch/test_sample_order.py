"""The order of an output tar's samples."""

import io

from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_saliency.datasets.sample_order import TypedStart

FAILED, BLANK, FULL = "failed", "blank", "full"


@settings(max_examples=300)
@given(st.lists(st.sampled_from([FAILED, BLANK, BLANK, FULL]), max_size=14))
def test_every_sample_stays_and_moves_only_to_give_the_loader_its_five(kinds):
    file = io.BytesIO()
    start = TypedStart(file, io.BytesIO())
    for number, kind in enumerate(kinds):
        start.begin_sample(is_whole=kind != FAILED, has_objects=kind == FULL)
        start.write(bytes([number]))
    start.release()
    order = list(file.getvalue())
    assert sorted(order) == list(range(len(kinds)))

    def suits(first):
        return FAILED not in first and (FULL in first or FULL not in kinds)

    if suits(kinds[:5]) or len(kinds) - kinds.count(FAILED) < 5:
        assert order == sorted(order)
    else:
        assert suits([kinds[number] for number in order[:5]])
        assert order[5:] == sorted(order[5:])
