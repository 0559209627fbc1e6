import math
from base64 import b64decode

import pytest

from imageloop.domain.request import Brief
from imageloop.domain.verdicts import verdict
from imageloop.errors import BadInput
from imageloop.pictures import decode
from imageloop.prompting.checklist import plain_checks
from imageloop.prompting.critic import critique, default_threshold
from imageloop.providers.base import ExactChat, Odds
from imageloop.providers.service import Service
from imageloop.roles import Role
from tests.support.wire import completion, png

QUESTIONS = ["Is there a cat?", "Is it\nred?"]
LARGE = png(side=800)


def lines_of(call):
    [message] = call.json["messages"]
    return message["content"][1]["text"].splitlines()


def picture_of(call):
    url = call.json["messages"][0]["content"][0]["image_url"]["url"]
    picture = decode(b64decode(url.removeprefix("data:image/jpeg;base64,")))
    assert picture.format == "JPEG"
    return picture


async def test_classic_judges_against_the_users_own_words(serve):
    service, wire = serve(completion({"feedback": "Too dark.", "score": 0.6}), threshold=0.1)
    judged = await critique(service, png(), brief=Brief(prompt="a cat", must=["a", "b"], avoid=["c"]))
    instructions, *lines = lines_of(wire.calls[0])
    assert len(instructions) <= 260
    assert lines == ["Request: a cat", "Must show: a; b", "Must not show: c"]
    assert (judged.score, judged.feedback, judged.default_threshold) == (0.6, "Too dark.", 0.8)


async def test_one_call_answers_every_check_and_an_unsure_no_fails(serve):
    spoken = [('{"q1":"', 1), ("yes", 0.9), ('","q2":"', 1), ("no", 0.3), ('"}', 1)]
    logprobs = {"content": [{"token": text, "logprob": math.log(share)} for text, share in spoken]}
    service, wire = serve(completion({"q1": "yes", "q2": "no"}, logprobs=logprobs))
    judged = await critique(service, png(), questions=QUESTIONS)
    [call] = wire.calls
    instructions, *lines = lines_of(call)
    assert len(instructions) <= 110
    assert (lines, call.json["temperature"]) == (["q1: Is there a cat?", "q2: Is it red?"], 0)
    assert judged.probabilities == pytest.approx([0.9, 0.49])
    assert judged.score == pytest.approx(math.sqrt(0.9 * 0.49))
    assert [check.passed for check in verdict(judged, QUESTIONS, None).checks] == [True, False]


async def test_ten_keys_keep_their_order_when_sorted(serve):
    keys = [f"q{number:02}" for number in range(1, 11)]
    service, wire = serve(completion(dict.fromkeys(keys, "yes") | {"q10": "no"}))
    judged = await critique(service, png(), questions=["Is it?"] * 10)
    assert wire.calls[0].json["response_format"]["json_schema"]["schema"]["required"] == keys
    assert judged.probabilities == [1] * 9 + [0]


async def test_an_unanswered_check_is_asked_again_then_left_without_a_score(serve):
    service, wire = serve(completion({"q1": "yes"}))
    judged = await critique(service, png(), questions=QUESTIONS)
    assert (judged.probabilities, judged.score, judged.input_tokens) == ([1, None], None, 300)
    assert "q2" in lines_of(wire.calls[1])[-1]
    assert "q2" in judged.warnings[0]


async def test_asking_again_undoes_no_no(serve):
    service, _ = serve(completion({"q1": "no"}), completion({"q1": "yes", "q2": "yes"}))
    assert (await critique(service, png(), questions=QUESTIONS)).probabilities == [0, 1]


@pytest.mark.parametrize(
    ("words", "picture", "settings", "side"),
    [
        ("the baker's cat and the cook's dog", LARGE, {}, 448),
        ('a mug with "Hello" on it', LARGE, {}, 768),
        ("a shop sign", LARGE, {}, 768),
        ("a shop sign", LARGE, {"picture_side": 100}, 100),
        ("a shop sign", png(), {}, 64),
    ],
    ids=["plain", "quoted", "sign", "set", "small"],
)
async def test_the_critic_gets_a_small_copy_unless_there_is_lettering(serve, words, picture, settings, side):
    service, wire = serve(completion({"score": 1, "q1": "yes", "q2": "yes"}), **settings)
    brief = Brief(prompt=words, avoid=["blur"])
    await critique(service, picture, brief=brief)
    await critique(service, picture, questions=plain_checks(brief))
    assert [picture_of(call).size for call in wire.calls] == [(side, side)] * 2


async def test_a_broken_picture_is_refused_before_any_call(serve):
    service, wire = serve(completion("unused"))
    with pytest.raises(BadInput):
        await critique(service, png()[:100], questions=QUESTIONS)
    assert not wire.calls


class Exact(ExactChat):
    threshold = 0.2
    complete = diagnose = None

    async def odds(self, picture, questions):
        return Odds([0.25 if "cat" in question else math.nan for question in questions], input_tokens=7)


async def test_an_exact_critic_gives_its_own_odds_and_threshold():
    service = Service(Exact(Role(name="critic")))
    judged = await critique(service, png(), questions=QUESTIONS[:1])
    assert (judged.score, judged.default_threshold, judged.input_tokens) == (0.25, 0.2, 7)
    assert (await critique(service, png(), questions=QUESTIONS)).probabilities == [0.25, None]
    assert default_threshold(Exact(Role(name="critic", threshold=0)), "checklist") == 0
