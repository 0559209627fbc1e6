import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imageloop.prompting.judge_files import Mark, Share, accuracy, report, threshold_for


def at(threshold, pictures):
    return [Mark(value, right, value is not None and value >= threshold) for value, right in pictures]


@pytest.mark.parametrize(
    ("part", "whole", "interval"),
    [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (10, 10, (0.7225, 1))],
)
def test_the_interval_is_wilsons(part, whole, interval):
    assert Share(part, whole).interval == pytest.approx(interval, abs=1e-4)


def test_a_critic_that_accepts_nothing_has_no_precision():
    assert report([Mark(None, True, False)], 0.9)[0].startswith("precision unknown")


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.none() | st.floats(0, 1), st.booleans()), max_size=8), st.floats(0.1, 1))
def test_the_advised_threshold_keeps_its_promise_and_none_has_more_recall(pictures, wanted):
    tried = [accuracy(at(value, pictures)) for value, _ in pictures if value is not None]
    reaching = [each.recall.part for each in tried if each.precision.value >= wanted]
    advice = threshold_for(at(0.5, pictures), wanted)
    assert bool(advice) == bool(reaching)
    if advice:
        threshold, promised = advice
        assert accuracy(at(threshold, pictures)) == promised
        assert promised.precision.value >= wanted
        assert promised.recall.part == max(reaching)
