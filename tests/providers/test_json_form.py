import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imageloop.providers.local.json_form import fill

TEXT = {"type": "string", "maxLength": 10}
LIST = {"type": "array", "items": TEXT, "maxItems": 3}


def filled(fields, *scripts):
    """The reply when a model would write each script for its field, and how much of each it got to write."""
    left, written = list(scripts), []

    def carry_on(_opening, is_done):
        script = left.pop(0)
        written.append(next((script[:end] for end in range(len(script)) if is_done(script[:end])), script))
        return written[-1]

    return fill({"properties": fields}, carry_on), written


def test_the_model_writes_values_and_is_stopped_after_each():
    reply, written = filled(
        {"say": TEXT, "score": {"type": "number"}}, r'a \"b\"", "x": 1', " 0.25} Hope it helps"
    )
    assert json.loads(reply) == {"say": 'a "b"', "score": 0.25}
    assert written == [r'a \"b\""', " 0.25}"]


def test_a_string_ends_at_its_limit():
    assert filled({"say": TEXT}, "la " * 50) == ('{"say": "la la la l"}', ["la la la l"])


def test_a_list_ends_at_its_bracket_its_limit_or_its_first_repeat():
    for script, items in [
        ('"a",\n "b"] or "c"', "ab"),
        ('"a", "b", "c", "d"]', "abc"),
        ('"a", "a", "b"]', "a"),
        ("] or", ""),
    ]:
        reply, [written] = filled({"all": LIST}, script)
        assert json.loads(reply) == {"all": list(items)}
        assert len(written) < len(script)


OBJECTS = {"type": "array", "items": {"type": "object"}, "maxItems": 3}


def test_a_list_of_objects_ends_at_its_bracket_its_limit_or_its_first_repeat():
    for script, values in [
        ('k": "}]"},\n {"k": null}] and', ["}]", None]),
        ('k": 1}, {"k": 2}, {"k": 3}, {"k": 4}]', [1, 2, 3]),
        ('k": 1}, {"k": 1}, {"k": 2}]', [1]),
    ]:
        reply, [written] = filled({"all": OBJECTS}, script)
        assert json.loads(reply) == {"all": [{"k": value} for value in values]}
        assert len(written) < len(script)


def test_a_list_of_objects_that_breaks_off_does_not_pass_for_whole():
    reply, [written] = filled({"all": OBJECTS}, 'k": 1}, {"k": "' + "la " * 500)
    assert len(written) < 1000
    with pytest.raises(ValueError, match="Unterminated"):
        json.loads(reply)


def test_a_missing_number_is_not_made_up():
    assert json.loads(filled({"score": {"type": "number"}}, "")[0]) == {"score": None}


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.text('ab"\\,] \nu0'), st.text('ab"\\,] \nu0'))
def test_whatever_a_model_writes_strings_and_lists_are_json_within_bounds(one, other):
    reply = json.loads(filled({"say": TEXT, "all": LIST}, one, other)[0])
    assert len(reply["say"]) <= 10
    assert len(reply["all"]) <= 3
