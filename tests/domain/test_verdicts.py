import pytest

from imageloop.domain.result import Check
from imageloop.domain.verdicts import missed_checks


@pytest.mark.parametrize(
    ("kinds", "named"),
    [
        (["object", "count"], ["0", "1"]),
        (["object", "request"], ["0"]),
        (["request"], ["0"]),
        ([None, "object"], ["0", "1"]),
        ([None, None], ["1"]),  # Format 1
    ],
)
def test_the_whole_request_is_named_only_when_no_part_missed(kinds, named):
    checks = [
        Check(question=str(at), kind=kind, probability=0, passed=False) for at, kind in enumerate(kinds)
    ]
    assert missed_checks(checks) == named
