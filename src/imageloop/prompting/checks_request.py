"""What the refiner is told when it is asked for checks."""

from typing import Any

from pydantic import BaseModel, Field, create_model

from imageloop.domain.checks import Relation, WrittenKind
from imageloop.domain.request import Brief
from imageloop.prompting.ask import brief_lines, line, schema_of
from imageloop.prompting.replaced import ASK_FOR_REPLACED
from imageloop.prompting.replies.checks import MAX_OFFERED
from imageloop.providers.base import Ask

MAX_WRITTEN = 16

# No worked example: a weak model would echo it.
INSTRUCTIONS = f"""\
Write the yes/no checks that a picture must pass to be what the user asks for below. Check all that they ask \
to see, one fact a check, each fact once, and nothing they did not ask for. "Yes" must mean correct. \
Only {MAX_WRITTEN} checks are kept. If one fact a check would make more, join a thing and its details \
in one question until {MAX_WRITTEN} hold everything; lettering, counts and positions keep \
checks of their own.
The kinds are
- object, a thing or place is there. Leave it out for one that has a count, or that a relation brings in.
- attribute, its colour, material, state or action; the light or weather.
- count, a stated number of things ("a" is none).
- position, left, right, above, below, or a place in the frame.
- relation, any other link between things, such as on, in, holding or wearing.
- lettering, the exact text, untranslated.
- absent, something unwanted is not there. Its subject is the unwanted thing, and whose, if that matters.
- style, the medium, look or view.
- defect, one check for no extra, missing or misshapen body parts if people or animals are asked for, and \
one for no garbled letters if lettering is. Allow for any oddity that the user wants.
Write no check for what a viewer could not confirm, or what only steers a generator: cameras, lenses, film \
stocks, resolution, praise, artists' and sites' names, the picture's purpose, weights, --parameters.
"quote" is the few consecutive words of the user's that ask for it, copied exactly, in their language. \
"question" is short, in English, and clear on its own. "subject" and "object" name things for a detector, \
in singular English; a count or a position keeps the adjectives that pick them out. "relation" is \
"left of", "right of", "above" or "below", for a position between two things. "count" is an exact number. \
Use null where they don't apply.
Reply with JSON on one line, {{"checks":[{{"kind":"","quote":"","question":"",\
"subject":null,"relation":null,"object":null,"count":null}}]}}"""
MUST = 'Check each "Must show" item too, and quote it whole.'
GIVEN = 'The "Must not show" and "Already asked" items have their checks, so write none for them.'
STEERING = 'Add "steering":[] to the JSON, listing the parts of "Style" that get no check.'
CHANGES = (
    "Check the picture as it should be after the changes, by what can be seen without the earlier picture. "
    f"Write no check for what was replaced. {ASK_FOR_REPLACED}"
)
EDIT = "The checks see only the edited picture, so ask what it shows, never what was changed or kept."
REFERENCES = "Likeness to the user's reference pictures has its check, so write none for it."
HOUSE_RULES = (
    "Follow the house rules. Where one says what pictures must or must not show, check it, quoting the rule."
)


class CheckReply(BaseModel):
    kind: WrittenKind
    quote: str
    question: str
    subject: str | None
    relation: Relation | None
    object: str | None
    count: int | None


def checks_request(brief: Brief, house_rules: str = "") -> Ask:
    notes = {
        MUST: brief.must,
        GIVEN: brief.avoid or brief.checks,
        STEERING: brief.style,
        CHANGES: brief.changes,
        EDIT: brief.has_image,
        REFERENCES: brief.has_references,
        HOUSE_RULES: house_rules,
    }
    words = [*line("House rules", house_rules), *line("Already asked", *brief.checks), *brief_lines(brief)]
    text = "\n".join([INSTRUCTIONS, *(note for note, applies in notes.items() if applies), *words])

    fields: dict[str, Any] = {"checks": (list[CheckReply], Field(max_length=MAX_OFFERED))}
    fields |= {
        name: list[str] for name, note in (("steering", STEERING), ("replaced", CHANGES)) if notes[note]
    }
    # A check takes about 50 tokens, and each word or two may ask for one.
    max_tokens = min(600 + 10 * len("".join(words).encode()), 4000)
    return Ask("checks", text, schema_of(create_model("ChecksReply", **fields)), max_tokens)
