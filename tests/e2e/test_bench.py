import math

from bench.critic import Mark, auroc, let_through, precision_and_recall

MARKS = [Mark(0.9, True), Mark(0.8, False), Mark(0.5, True), Mark(0.5, False), Mark(0.1, False)]


def test_auroc_counts_a_tie_as_half():
    assert auroc(MARKS) == 4.5 / 6


def test_a_picture_at_the_threshold_passes():
    assert precision_and_recall(MARKS, 0.5) == (0.5, 1)


def test_a_gate_that_passes_nothing_has_no_precision():
    precision, recall = precision_and_recall(MARKS, 1)
    assert math.isnan(precision)
    assert recall == 0


def test_wrong_pictures_are_counted_at_a_given_recall():
    assert [let_through(MARKS, right) for right in range(3)] == [0, 0, 2]
