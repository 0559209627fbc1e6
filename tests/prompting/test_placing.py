import pytest

from imageloop.domain.checks import Question
from imageloop.domain.request import Region
from imageloop.domain.result import Box
from imageloop.prompting.placing import by_boxes, lies, opposite_of


def region(left, right, top=0.4, bottom=0.6):
    return Region(left=left, top=top, right=right, bottom=bottom)


def found(**lefts):
    return {
        name: [Box(label=name, score=1, region=region(at, at + 0.1)) for at in each]
        for name, each in lefts.items()
    }


def position(subject, relation, other):
    return Question(kind="position", question="?", subject=subject, relation=relation, object=other)


def count(subject, number):
    return Question(kind="count", question="?", subject=subject, count=number)


LEFT = position("cat", "left of", "kite")


@pytest.mark.parametrize(
    ("one", "other", "holding"),
    [
        (region(0, 0.4), region(0.3, 0.7), {"left of"}),
        (region(0.6, 1), region(0, 0.3), {"right of"}),
        (region(0, 0.3, 0, 0.3), region(0.5, 1, 0.5, 1), {"left of", "above"}),
        (region(0.2, 0.6, 0.7, 1), region(0.25, 0.65), {"below"}),
        (region(0, 1), region(0.7, 0.9), set()),
    ],
    ids=["overlapping", "apart", "diagonal", "nearly level", "one within the other"],
)
def test_a_thing_must_lie_clearly_on_its_side(one, other, holding):
    assert {side for side in ("left of", "right of", "above", "below") if lies(one, side, other)} == holding


def test_the_surest_box_is_placed_unless_more_are_asked_for():
    boxes = found(cat=[0.1, 0.8], kite=[0.5])
    assert by_boxes(LEFT, [LEFT], boxes) is True
    assert by_boxes(LEFT, [LEFT, count("cat", 2)], boxes) is False


def test_a_thing_that_is_not_found_fails_and_one_with_no_word_is_left_to_the_critic():
    assert by_boxes(LEFT, [LEFT], found(cat=[0.1], kite=[])) is False
    assert by_boxes(LEFT, [LEFT], found(cat=[0.1])) is None


def test_a_count_is_exact():
    checks = [count("cat", number) for number in range(4)]
    assert [by_boxes(it, [it], found(cat=[0.1, 0.5])) for it in checks] == [False, False, True, False]


@pytest.mark.parametrize(
    "checks",
    [
        [position("cat", "left of", "cat")],
        [LEFT, position("cat", "right of", "kite")],
        [LEFT, position("kite", "left of", "cat")],
        [position("cat", None, None)],
        [count("cat", 2), count("cat", 3)],
        [count("cat", 100)],
        [count("cat", None)],
    ],
)
def test_what_no_picture_could_pass_by_its_boxes_is_asked_as_written(checks):
    assert by_boxes(checks[0], checks, found(cat=[0.1, 0.8], kite=[0.5])) is None
    assert opposite_of(checks[0], checks) is None
