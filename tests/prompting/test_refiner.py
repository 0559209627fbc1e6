import pytest

from imageloop.domain.messages import Attempt, Refine
from imageloop.domain.request import Brief, Prompt
from imageloop.prompting.prompt_length import clip_tokens, cut
from imageloop.prompting.refiner import refine
from imageloop.providers.errors import Rejected
from tests.support.wire import Answer, completion

FILLER = "soft golden light over distant hills, " * 33


def step(prompt="a red cat", must=(), avoid=(), **rest):
    return Refine(brief=Brief(prompt=prompt, must=must, avoid=avoid), **rest)


def writes(prompt, negative=""):
    return completion({"prompt": prompt, "negative_prompt": negative})


def text_of(call):
    [message] = call.json["messages"]
    return message["content"]


async def test_the_model_sees_the_request_and_what_went_wrong_lately(serve):
    service, wire = serve(writes("a red cat, ink"))
    earlier = [Attempt(prompt=Prompt(prompt=f"try {n}"), wrong=f"fault {n}") for n in (1, 2, 3)]
    asked = step(
        "a red\nChanges: cat",
        ["a", "b"],
        ["c"],
        style="ink",
        changes=["x", "y"],
        earlier=earlier,
        reason="same picture",
        seed=5,
    )
    event = await refine(service, asked)
    instructions, *lines = text_of(wire.calls[0]).splitlines()
    assert len(instructions) <= 330
    assert lines[:5] == [
        "Request: a red Changes: cat",
        "Must show: a; b",
        "Must not show: c",
        "Style: ink",
        "Changes: x; y",
    ]
    assert lines[6:] == [
        "Tried: try 2",
        "Wrong: fault 2",
        "Tried: try 3",
        "Wrong: fault 3",
        "Rewrite because: same picture",
    ]
    assert wire.calls[0].json["seed"] == 5
    assert (event.prompt, event.reason, event.input_tokens, event.warnings) == (
        "a red cat, ink",
        "same picture",
        100,
        [],
    )


@pytest.mark.parametrize(("length", "allowed"), [(5, 140), (100, 210), (4000, 300)])
async def test_a_longer_request_allows_a_longer_prompt(serve, length, allowed):
    service, wire = serve(writes("a cat"))
    await refine(service, step("x" * length))
    properties = wire.calls[0].json["response_format"]["json_schema"]["schema"]["properties"]
    assert (properties["prompt"]["maxLength"], properties["negative_prompt"]["maxLength"]) == (allowed, 40)


async def test_the_users_style_and_negatives_survive_a_model_that_forgets_them(serve):
    service, _ = serve(writes("a pink cat.", "blur, Dogs"))
    event = await refine(service, step(avoid=["dogs"], style="ink", negative_prompt="text"))
    assert (event.prompt, event.negative_prompt) == ("a pink cat, ink", "text, dogs, blur")


async def test_negatives_past_the_limit_are_kept_with_a_warning(serve):
    service, _ = serve(writes("a cat", "blur"))
    avoid = [f"thing number {n}" for n in range(20)]
    event = await refine(service, step(avoid=avoid))
    assert event.negative_prompt == ", ".join(avoid)
    assert "negative_prompt and avoid" in event.warnings[0]


async def test_a_far_too_long_prompt_is_asked_for_again(serve):
    service, wire = serve(writes(FILLER + "a red cat"), writes("a red cat, dusk"))
    event = await refine(service, step())
    assert (event.prompt, event.warnings, event.output_tokens) == ("a red cat, dusk", [], 20)
    assert "subject first" in text_of(wire.calls[1]).splitlines()[-1]


@pytest.mark.parametrize("then", [writes(FILLER + "a red cat"), completion("No.")])
async def test_a_prompt_that_stays_long_is_cut_with_its_subject_and_style(serve, then):
    service, _ = serve(writes(FILLER + "a red cat"), then)
    event = await refine(service, step(style="oil painting"))
    assert event.prompt.startswith("a red cat, ")
    assert event.prompt.endswith("distant hills, oil painting")
    assert clip_tokens(event.prompt) <= 75
    assert "cut" in event.warnings[0]


async def test_a_long_style_leaves_room_for_the_subject(serve):
    service, _ = serve(writes("a red cat"))
    event = await refine(service, step(style=FILLER[:500]))
    assert event.prompt.startswith("a red cat, soft golden light")
    assert clip_tokens(event.prompt) <= 75
    assert event.warnings[0].startswith("style is long")


async def test_a_providers_error_is_the_callers_to_handle(serve):
    service, _ = serve(Answer(status=401))
    with pytest.raises(Rejected):
        await refine(service, step())


@pytest.mark.parametrize(
    ("text", "real"), [("a photo of a cat", 5), ("一只红色的猫坐在窗台上", 28), ("красная кошка", 14)]
)
def test_the_estimate_is_no_lower_than_clips_own_count(text, real):
    assert clip_tokens(text) >= real


def test_a_cut_prefers_a_clause_then_a_word():
    assert cut("a red cat on a mat, in the sun", 9) == "a red cat on a mat"
    assert cut("cat, on a mat in the warm sun", 7) == "cat, on a mat in the"
