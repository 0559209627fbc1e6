import pytest

from imageloop.domain.request import Brief
from imageloop.prompting.checklist import INSTRUCTIONS, plain_checks, write_checks
from imageloop.prompting.wording import rephrased, shows, things_listed
from imageloop.providers import chat_for
from imageloop.providers.errors import Flaky
from imageloop.providers.service import Service
from imageloop.roles import Role
from tests.support.wire import Answer, Wire, completion


async def written(prompt, reply, **lists):
    """The checks, and the calls that were made for them."""
    with Wire(lambda _: reply) as wire:
        chat = chat_for(Role(name="refiner", url=wire.url, model="m", attempts=1))
        listed = await write_checks(Service(chat), Brief(prompt=prompt, **lists))
        await chat.close()
    return listed, wire.calls


async def kept(prompt, questions):
    listed, _ = await written(prompt, completion({"questions": questions}))
    return [question for question in listed.questions if question in questions]


def test_plain_checks_are_the_request_then_must_then_avoid():
    brief = Brief(prompt="Ein Hund\nim Schnee", must=["the dog is brown"], avoid=["余分な指"])
    assert plain_checks(brief) == [
        'Does this image show "Ein Hund im Schnee"?',
        'Does this image show "the dog is brown"?',
        'Is the image free of "余分な指"?',
    ]


def test_the_longest_request_is_asked_whole():
    assert "x" * 4000 in plain_checks(Brief(prompt="x" * 4000))[0]


@pytest.mark.parametrize(
    ("request_", "things"),
    [
        ("a cat and a kite", ["a cat", "a kite"]),
        ("A photo of two dogs, an old oak and skis.", ["two dogs", "an old oak", "skis"]),
        ("a red cube to the left of a blue ball", ["a red cube", "a blue ball"]),
        ("a black and white cat", []),
        ("a cross between a cat and a dog", []),
        ("a cat and a hat not worn", []),
        ("a cat or a dog and a kite", []),
        ('a sign reading "a cat and a kite"', []),
        ("un chat et un cerf-volant", []),
    ],
)
def test_only_a_plain_list_is_split_into_things(request_, things):
    assert things_listed(request_) == things


async def test_with_no_model_each_listed_thing_is_checked_once():
    listed = await write_checks(None, Brief(prompt="a cat and a kite", must=["a kite"]))
    assert [question.split('"')[1] for question in listed.questions] == [
        "a cat and a kite",
        "a kite",
        "a cat",
    ]
    assert not listed.warnings


async def test_the_model_is_sent_the_users_words_on_one_line_and_little_else():
    listed, [call] = await written(
        "a red\nfox", completion({"questions": ["Is the fox red?"]}), avoid=["snow"]
    )
    assert call.json["response_format"]["json_schema"]["name"] == "checks"
    assert call.json["temperature"] == 0
    assert "\\nRequest: a red fox" in call.body.decode()
    assert len(INSTRUCTIONS) < 400
    assert listed.questions[2:] == ["Is the fox red?"]
    assert (listed.input_tokens, listed.output_tokens) == (100, 10)


@pytest.mark.parametrize(
    ("prompt", "question"),
    [
        ("2 puppies on a sofa", "Are there exactly two puppies in the image?"),
        ("a black cat left of a kite", "Is the cat to the left of the kite?"),
        ('a shop sign reading "No Parking"', 'Does the sign say "No Parking"?'),
        ("a street with no cars, at dusk", "Is the street free of cars?"),
        ("a black cat and a red kite", "Is the kite red?"),
        ("a tv in a field", "Is there a TV?"),
        ("un chat roux sur un toit", "Y a-t-il un chat ?"),
        ("zwei rote Äpfel", "Sind die Äpfel rot?"),
        ("屋根の上の猫", "猫がいますか？"),
        ("рыжий кот на крыше", "Есть ли на картинке кот?"),
    ],
)
async def test_fair_questions_are_kept(prompt, question):
    assert await kept(prompt, [question]) == [question]


@pytest.mark.parametrize(
    ("prompt", "question"),
    [
        ("a cat", "What colour is the cat?"),
        ("a cat", "Is the cat black?"),
        ("a cat", "Are there two cats?"),
        ("a cat", "Is there a dog?"),
        ("a cat", "Is the image correct?"),
        ("a cat", "Yes"),
        ("a cat", "..."),
        ("a cat", "Is there no cat?"),
        ("a cat", "Is there a cat in the picture?"),
        ("a grey cat", "Is the cat " + "grey " * 20 + "?"),
        ("a big cat by a small dog", "Is the cat big or small?"),
        ("a bowl under a spoon", "Is the bowl a spoon?"),
        ("a black cat and a red kite", "Is the cat red?"),
        ("a cat and a kite", "Is the cat on the kite?"),
        ("a cat on a table", "Is the table on the cat?"),
        ("a street with no cars", "Are there cars?"),
        ("un chat roux", "Y a-t-il un chien ?"),
        ("un chat roux", "Quelle est la couleur du chat ?"),
        ("屋根の上の猫", "犬の絵ですか？"),
    ],
)
async def test_junk_and_repeats_are_dropped(prompt, question):
    assert await kept(prompt, [question]) == []


async def test_at_most_eight_are_added():
    animals = ["cat", "dog", "fox", "owl", "hen", "pig", "cow", "elk", "bee", "ant"]
    questions = [f"Is there a {animal}?" for animal in animals for _ in range(2)]
    assert await kept(" ".join(animals), questions) == questions[:16:2]


async def test_a_thing_that_the_model_left_out_is_still_checked():
    listed, _ = await written("a cat and a kite", completion({"questions": ["Is there a cat?"]}))
    assert listed.questions[1:] == ["Is there a cat?", 'Does this image show "a kite"?']


@pytest.mark.parametrize(
    "reply",
    [completion("I like cats."), completion({"questions": ["Why?", 3]})],
)
async def test_an_unusable_reply_leaves_the_plain_checks_and_a_warning(reply):
    listed, _ = await written("a cat", reply, must=["a hat"])
    assert listed.questions == plain_checks(Brief(prompt="a cat", must=["a hat"]))
    assert len(listed.warnings) == 1


async def test_a_failing_service_is_left_to_the_caller_to_retry():
    with pytest.raises(Flaky):
        await written("a cat", Answer({}, 500))


def test_a_small_model_is_asked_the_opposite_of_an_avoid_check():
    for phrase in ("a cat", "the hands are deformed"):
        _, unwanted = plain_checks(Brief(prompt="x", avoid=[phrase]))
        assert rephrased(unwanted) == (rephrased(shows(phrase))[0], -1)


def test_a_thing_is_asked_for_alike_whoever_wrote_the_check():
    assert rephrased("Are there two cats in the picture?") == rephrased(shows("two cats"))
    assert rephrased("Is the cat red?") == (["Is the cat red? Answer yes or no."], 1)
