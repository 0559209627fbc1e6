"""What pixels decide: transparency, hex colours and lettering."""

import json

import pytest
from PIL import Image, ImageDraw

from imageloop.domain.checks import Question
from imageloop.domain.request import Brief, Region, Request
from imageloop.domain.setup import Setup
from imageloop.domain.verdicts import verdict
from imageloop.errors import BadInput
from imageloop.pictures import converted, measuring, to_jpeg, to_png
from imageloop.prompting.checklist import checklist
from imageloop.prompting.comparing import Others
from imageloop.prompting.critic import critique
from imageloop.prompting.measured import spelt
from imageloop.prompting.refiner_replies import read_checks
from imageloop.providers.base import Reply
from imageloop.providers.local.lettering import Line, can_read
from tests.support.models import answered, check, text_of
from tests.support.wire import completion

FOX = check("object", "fox", "Is there a fox?", "fox")


def checks_for(prompt, *written, **brief):
    reply = Reply(json.dumps({"checks": written}))
    return checklist(Brief(prompt=prompt, **brief), read_checks(reply)).checks


def disc_on(ground, colour="orange"):
    picture = Image.new("RGBA", (256, 256), ground)
    ImageDraw.Draw(picture).ellipse((64, 64, 192, 192), colour)
    return picture


def checkerboard():
    picture = disc_on("white")
    for at in range(0, 256, 32):
        picture.paste("lightgrey", (at, 0, at + 16, 16))
    return picture


async def judged(service, picture, checks):
    return verdict(await critique(service, to_png(picture), checks=checks), checks, None)


@pytest.mark.parametrize(
    "checks",
    [
        checks_for("a fox", FOX, transparent=True),
        checks_for("a fox sticker with a transparent background"),
        checks_for("a fox", FOX, must=["transparent background"]),
        checks_for("a fox", FOX, checks=["Is there a transparent background?"]),
        checks_for("a fox, freigestellt", FOX, check("transparent", "freigestellt", "Is it cut out?")),
        checks_for(
            "a fox on a transparent background",
            FOX,
            check("attribute", "transparent background", "Is the background transparent?"),
        ),
    ],
    ids=["the field", "no refiner", "a must", "own check", "German", "written as an attribute"],
)
async def test_real_alpha_passes_and_a_painted_checkerboard_does_not(serve, checks):
    service, _ = serve(answered("transparent", "cut out"))
    assert (await judged(service, disc_on((0, 0, 0, 0)), checks)).accepted
    service, _ = serve(answered())
    painted = await judged(service, checkerboard(), checks)
    assert [(it.kind, it.seen) for it in painted.checks if not it.passed] == [
        ("transparent", "no transparent pixels")
    ]


@pytest.mark.parametrize(
    ("prompt", "changes"),
    [
        ("a transparent glass vase", []),
        ("a fox, not on a transparent background", []),
        ("a fox with a non-transparent background", []),
        ("a fox on a transparent background", ["make the background white"]),
        ("a fox; don't put it on a transparent background", []),
        ("a fox", ["replace the transparent background with a white one"]),
        ('a poster with the text "Alpha Channel Records"', []),
    ],
)
def test_other_words_ask_for_no_alpha(prompt, changes):
    assert "transparent" not in [each.kind for each in checks_for(prompt, changes=changes)]


@pytest.mark.parametrize(
    "prompt",
    [
        "a sticker with no border on a transparent background",
        "a fox without shadows and a transparent background",
        "replace the background with a transparent background",
        'a 2" by 2" sticker on a transparent background, with a 1" hole',
    ],
)
def test_a_no_to_something_else_leaves_the_wish_for_alpha(prompt):
    assert "transparent" in [each.kind for each in checks_for(prompt)]


def test_a_check_that_alpha_is_absent_does_not_demand_it():
    absent = check("absent", "transparent background", "Is it clear of any transparent background?")
    checks = checks_for("a fox", FOX, absent, avoid=["transparent background"])
    assert "transparent" not in [each.kind for each in checks]


def test_rounded_corners_are_no_transparent_background():
    card = Image.new("RGBA", (256, 256))
    ImageDraw.Draw(card).rounded_rectangle((0, 0, 255, 255), 30, "white")
    assert measuring.transparency(to_png(card)) == (False, "only 1% of it is transparent")


@pytest.mark.parametrize(
    "written",
    [
        [],
        [FOX],
        [FOX, check("attribute", "a background of #00A86B", "Is the background #00A86B?", "background")],
        [check("object", "a fox on a background", "Is there a fox on a #00A86B background?", "fox")],
        [check("attribute", "a fox on a background of #00A86B", "Is the fox orange?", "fox")],
    ],
    ids=["no refiner", "forgotten", "written", "joined", "quoted for another fact"],
)
async def test_a_backgrounds_colour_is_measured_and_the_one_found_is_named(serve, written):
    service, _ = serve(answered())
    checks = checks_for("a fox on a background of #00A86B", *written)
    assert (await judged(service, disc_on("#01A96A"), checks)).accepted
    near = await judged(service, disc_on("#1FB57A", "#00A86B"), checks)
    assert [(it.kind, it.seen) for it in near.checks if not it.passed] == [("colour", "#1FB57A")]


def test_a_shaded_thing_meets_its_colour_where_it_is_and_not_elsewhere():
    picture = Image.new("RGB", (256, 256), "#3050C0")
    for step in range(100):  # From deep shade to full light
        light = 0.5 + 0.007 * step
        picture.paste(tuple(round(it * light) for it in (200, 40, 40)), (20 + step, 60, 21 + step, 200))
    data, mug = to_jpeg(picture), [Region(left=0.05, top=0.2, right=0.5, bottom=0.8)]
    assert measuring.colour(data, "#C82828", regions=mug).passed
    assert measuring.colour(data, "#C82828").passed
    assert not measuring.colour(data, "#C85A28", regions=mug).passed
    beside = [Region(left=0.6, top=0.2, right=0.9, bottom=0.8)]
    assert not measuring.colour(data, "#C82828", regions=beside).passed


async def test_a_colour_that_is_somewhere_must_also_be_on_the_right_thing(serve):
    service, _ = serve(answered("mug"))
    checks = checks_for("a #FF0000 mug", check("attribute", "#FF0000 mug", "Is the mug #FF0000?", "mug"))
    assert not (await judged(service, disc_on("#FF0000", "blue"), checks)).accepted


@pytest.mark.parametrize(
    ("prompt", "brief", "measured"),
    [
        ("a #fff cat on a #00a86b background", {}, ["#FFFFFF", "#00A86B"]),
        ("a receipt for order #123456, room #100, no #FF0000", {}, []),
        ('a sign that says "#FACADE"', {}, ["#FACADE"]),
        ('a poster titled "Dune" in the style of "Starry Night"', {}, ["Dune"]),
        ("a dog's bowl with the word 'REX' on it", {}, ["REX"]),
        ('a "cosy" room', {}, []),
        ("turn the #FF0000 mug #0000FF", {"has_image": True}, ["#0000FF"]),
        ('change the text "OPEN" to "SHUT"', {"has_image": True}, ["SHUT"]),
        ('remove the text "OPEN"', {"has_image": True}, []),
        ("a #FF0000 mug", {"changes": ["make it #0000FF"]}, ["#0000FF"]),
        ("a fox with no text on a #00A86B background", {}, ["#00A86B"]),
        ("a fox on a #0A6 background, in seat #14C", {}, ["#00AA66"]),
        ("a mug, not red but #00A86B", {}, ["#00A86B"]),
        ("a mug; avoid #FF0000", {"checks": ["Is it free of #00FF00?"]}, []),
        ("a mug in #FF0000 or #00FF00", {}, []),
        ('a poster without any text such as "SALE"', {}, []),
        ('a sign, 24" x 36", that says "OPEN"', {}, ["OPEN"]),
        ('get rid of the text "SALE"', {"has_image": True}, []),
        ("make the #FF0000 mug blue", {"has_image": True}, []),
        ("change the mug from #FF0000 to blue", {"has_image": True}, []),
    ],
)
def test_what_is_measured_with_no_refiner(prompt, brief, measured):
    assert [each.text for each in checks_for(prompt, **brief) if each.text] == measured


def test_lettering_is_compared_only_with_the_users_own_spelling():
    invented = check("lettering", "Kwik", "Is the name right?", text="Quick")
    in_the_question = check("lettering", "Mart", 'Does it say "Mart"?')
    assert [it.text for it in checks_for("Kwik Mart", invented, in_the_question)] == [None, "Mart"]


async def test_classic_is_held_to_the_pixels_too(serve):
    service, wire = serve(completion({"feedback": "Good.", "score": 0.9}))
    brief = Brief(prompt="a fox", transparent=True)
    painted = await critique(service, to_png(checkerboard()), brief=brief)
    assert (painted.score, wire.calls) == (0, []) and "no transparent pixels" in painted.feedback
    assert (await critique(service, to_png(disc_on((0, 0, 0, 0))), brief=brief)).score == 0.9
    assert "truly transparent" in text_of(wire.calls[0])


@pytest.mark.parametrize(
    ("prompt", "texts"),
    [
        ('a sign that says "SALE 50% OFF"', ["SALE 50% OFF"]),
        ('a shop with a banner reading "OPEN"', ["OPEN"]),
        ('a woman reading "Moby Dick"', []),
    ],
)
def test_lettering_is_checked_though_the_refiner_quotes_it_for_something_else(prompt, texts):
    checks = checks_for(prompt, check("object", prompt, "Is it there?"))
    assert [it.text for it in checks if it.kind == "lettering"] == texts


def test_a_refiner_cannot_drop_a_decimal_point():
    written = check("lettering", "5.0%", "Is the rate right?", text="50")
    assert [it.text for it in checks_for('a sign that says "5.0%"', written)] == ["5.0%"]


def with_box(ground, colour, box):
    picture = Image.new("RGBA", (256, 256), ground)
    picture.paste(colour, box)
    return to_png(picture)


def test_a_margin_or_an_empty_picture_is_no_cut_out():
    def seen(box, colour="ivory"):
        return measuring.transparency(with_box(0, colour, box)).seen

    assert seen((4, 4, 252, 252)) == "an opaque rectangle covers 94% of it"
    assert seen((0, 60, 256, 256)) == "an opaque rectangle covers 77% of it"
    assert seen((80, 80, 176, 176), (255, 0, 0, 12)) == "the picture is empty"
    assert measuring.transparency(with_box(0, "navy", (48, 12, 208, 244))).passed  # A book
    assert measuring.transparency(with_box(0, "black", (100, 20, 101, 200))).passed  # A hair line
    icon = Image.new("RGBA", (256, 256))
    ImageDraw.Draw(icon).rounded_rectangle((8, 8, 247, 247), 54, "navy")
    assert measuring.transparency(to_png(icon)).passed


@pytest.mark.parametrize(
    ("ground", "colour", "box", "finding"),
    [
        ("ivory", "#00A86B", (0, 244, 256, 256), (False, "#FFFFF0")),
        ("#00A86B", "ivory", (4, 4, 252, 252), (False, "#FFFFF0")),
        (0, "#00A86B", (0, 90, 120, 200), (False, "it is transparent there")),
        ("#00A86B", "ivory", (30, 30, 226, 256), (None, "")),
        ("#00A86B", "ivory", (70, 70, 190, 256), (True, "")),
    ],
    ids=["footer", "border", "cut-out", "close-up or wide frame", "portrait"],
)
def test_a_background_is_more_than_the_rim(ground, colour, box, finding):
    assert measuring.background(with_box(ground, colour, box), "#00A86B") == finding


@pytest.mark.parametrize(
    ("purpose", "ground", "accepted"),
    [
        ("make the circle blue", "white", False),
        ("make the circle blue", 0, True),
        ("put it on white", "white", True),
        ("put it in the sea", "teal", True),
    ],
)
async def test_an_edit_keeps_a_cut_out_clear_unless_it_is_to_fill_it(serve, purpose, ground, accepted):
    service, _ = serve(answered())
    checks, others = checks_for("a fox", FOX), Others(source=to_png(disc_on(0)), purpose=purpose)
    found = await critique(service, to_png(disc_on(ground, "blue")), checks=checks, others=others)
    assert verdict(found, checks, None).accepted is accepted


@pytest.mark.parametrize("written", [[], [check("absent", "#DE3434", "Is it free of red?", "red")]])
async def test_a_colour_to_avoid_is_measured(serve, written):
    service, _ = serve(answered())
    checks = checks_for("a fox", FOX, *written, avoid=["#DE3434"])
    assert (await judged(service, disc_on("white"), checks)).accepted
    red = disc_on("white", "#DE3434")
    assert [it.seen for it in (await judged(service, red, checks)).checks if not it.passed] == ["#DE3434"]
    assert (await critique(service, to_png(red), brief=Brief(prompt="a fox", avoid=["#DE3434"]))).score == 0


@pytest.mark.parametrize(
    ("prompt", "advice"),
    [
        ("a fox with no background", ['say "transparent background"']),
        ("a #0A6 fox", ["write #00AA66"]),
        ("a #fff fox, #100, on a #0A6 background, with no background people", []),
        ("a fox with no background, as a transparent PNG", []),
    ],
)
def test_words_that_may_mean_something_measurable_get_a_warning(prompt, advice):
    warnings = checklist(Brief(prompt=prompt), read_checks(Reply('{"checks": []}'))).warnings
    assert [each.rpartition(", ")[2] for each in warnings] == advice


def test_a_background_cannot_be_both_transparent_and_a_colour():
    setup = Setup.model_construct(transparency=True)
    with pytest.raises(BadInput, match="both transparent and #00A86B"):
        setup.check(Request(prompt="a fox on a #00A86B background", background="transparent"))
    setup.check(Request(prompt="a #00A86B fox, not on a #FFFFFF background", background="transparent"))


def test_saving_a_cut_out_as_a_jpeg_says_what_is_lost(caplog):
    converted(to_png(disc_on("white")), "image/png", ".jpg")
    converted(to_png(disc_on(0)), "image/png", ".webp")
    assert not caplog.text
    converted(to_png(disc_on(0)), "image/png", ".jpg")
    assert "A JPEG can't be transparent" in caplog.text


def column(*texts, left=0):
    return [Line(text, left, 50 * row, left + 90, 50 * row + 40) for row, text in enumerate(texts)]


TWO_SIGNS = sorted(column("Spring", "Sale!") + column("Open", "daily", left=200), key=lambda line: line.top)


@pytest.mark.parametrize(
    ("lines", "alone", "with_a_critic"),
    [
        (column("Big", "SPRINGSALE", "today"), (True, ""), None),
        (TWO_SIGNS, (True, ""), None),
        (column("SPRNIG SALE", "today"), (False, 'reads "SPRNIG SALE"'), False),
        (column("SPRING SALES"), (False, 'reads "SPRING SALES"'), False),
        (column("SPRING", "SALE", "SALE"), (False, 'reads "SPRING SALE SALE"'), False),
        (column("Hello"), (False, 'reads "Hello"'), None),
        ([], (False, "no lettering"), None),
    ],
)
def test_a_misspelling_is_final_and_what_was_not_read_is_left_to_a_critic_that_reads(
    lines, alone, with_a_critic
):
    assert spelt("Spring Sale", lines, alone=True) == alone
    assert spelt("Spring Sale", lines, alone=False).passed is with_a_critic


@pytest.mark.parametrize(
    ("wanted", "read", "right"),
    [
        *((text, text, True) for text in ("$5", "$19.99", "20 €", "C++", "25°", "50% OFF", "May 5, 2027")),
        ("I ❤️ NY", "I NY", True),
        ("Acme™", "Acme", True),
        ("Acme™", "Acme TM", True),
        ("$19.99", "$1999", False),
        ("$5", "$5.99", False),
        ("$5", "€5", False),
        ("1.5 L", "15 L", False),
        ("SALE 50% OFF", "SALE 5.0% OFF", False),
        ("SALE 50% OFF", "SALE 150% OFF", False),
        ("50% OFF", "50 OFF", False),
    ],
)
def test_prices_and_signs_are_part_of_the_text_and_pictographs_are_not(wanted, read, right):
    assert spelt(wanted, column(read), alone=True).passed is right


@pytest.mark.slow
async def test_the_reader_catches_what_a_critic_lets_pass(serve):
    service, _ = serve(answered())
    checks = [Question(kind="lettering", question="Does it say so?", text="Spring Sale")]
    seen = []
    for text in ("SPRING SALE", "SPRNIG SALE"):
        picture = Image.new("RGB", (700, 300), "white")
        ImageDraw.Draw(picture).text((50, 100), text, "black", font_size=80)
        seen.append((await judged(service, picture, checks)).checks[0].seen)
    assert seen == [None, 'reads "SPRNIG SALE"']
    assert can_read("Frühstück 24/7") and can_read("ラーメン") and not can_read("Привет")
