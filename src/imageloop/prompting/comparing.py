"""Checks that compare a picture with others: its references, and the source of an edit."""

from collections.abc import Sequence
from dataclasses import dataclass

from imageloop.domain.checks import Question
from imageloop.domain.text import one_line
from imageloop.pictures import Reduced
from imageloop.prompting.ask import MAX_LINE, TEXT, Answer, ask, line, list_of, object_of
from imageloop.prompting.quotes import bare
from imageloop.prompting.reply_fields import Unreadable, fields, strings
from imageloop.providers.base import Ask, Chat, Reply
from imageloop.providers.service import Service

MOST_FEATURES = 8
SIDE = 1024

LIKENESS = Question(
    kind="likeness",
    question="Is it the very same product or character as in the reference pictures, not just a similar one?",
)
LOOK = Question(
    kind="style",
    question="Does it have the look of the reference pictures, such as their medium, line and palette, "
    "whatever they show?",
)
PRESERVED = Question(kind="preserved", question="Apart from what was asked for, is everything as it was?")

FEATURES = (
    "These pictures show a product or character that must be recognised in other pictures. For each "
    "different one, list the 3 to 5 visible features that best tell it from similar ones: colours, markings, "
    "shape, clothes, lettering. Leave out pose, view, light, background and drawing style. Each is a short "
    f'statement that names the thing. Reply in JSON, with {MOST_FEATURES} at most: {{"features":["..."]}}'
)
REFERENCES = "The first or leftmost picture is the one to judge. The others are the reference pictures."
MAY_DIFFER = (
    "Pose, view, light, background and drawing style may differ. Answer yes for a feature that is only out "
    "of view, or that the request asks to change."
)
SOURCE = (
    "The first or leftmost picture is an edit of the other. Answer no if anything that the edit was not "
    "about was added, removed, recoloured, reshaped or moved, or a face is another's. What must follow from "
    "the edit is fine, and so are another crop and slight redrawing."
)


@dataclass(frozen=True)
class Others:
    """What a picture is compared with."""

    references: Sequence[bytes] = ()
    features: Sequence[str] = ()  # Of the references
    words: str = ""  # The user's
    style_references: Sequence[bytes] = ()
    source: bytes | None = None
    purpose: str = ""  # What the edit of `source` was to change

    @property
    def checks(self) -> list[Question]:
        """Those that come on top of the run's."""
        features = [
            Question(kind="likeness", quote=each, question=f"As in the reference pictures: {each}?")
            for each in self.features
        ]
        return [*features, PRESERVED] if self.source else features

    def shown_for(self, check: Question) -> tuple[tuple[bytes, ...], tuple[str, ...]]:
        """The pictures that go with this check, and the lines that explain them."""
        if check.kind == "likeness" and self.references:
            return tuple(self.references), (REFERENCES, MAY_DIFFER, *line("Request", self.words))
        if check.question == LOOK.question and self.style_references:
            return tuple(self.style_references), (REFERENCES,)
        if check.kind == "preserved" and self.source:
            return (self.source,), (SOURCE, *line("The edit was", one_line(self.purpose, MAX_LINE)))
        return (), ()


async def list_features(service: Service[Chat], references: Sequence[bytes]) -> Answer[list[str]]:
    """What makes each reference that thing. No request is shown, so one list serves a whole series."""
    if service.role.kind == "function":  # It answers only yes or no.
        return Answer([], "", 0, 0)
    side = service.role.picture_side or SIDE
    schema = object_of(features=list_of(TEXT, MOST_FEATURES))
    question = Ask("features", FEATURES, schema, 400, [Reduced(each, side) for each in references])
    return await ask(service, question, _read_features)


def _read_features(reply: Reply) -> list[str]:
    listed = [one_line(each, 140).rstrip(".?") for each in strings(fields(reply), "features") or []]
    if not (features := list(dict.fromkeys(filter(bare, listed)))):
        raise Unreadable('"features" must be a list of short statements')
    return features[:MOST_FEATURES]


def no_features_warning(listed: Answer[list[str]]) -> list[str]:
    warning = (
        f"the critic listed no features of the references, so likeness is one question: {listed.problem}"
    )
    return [warning] if listed.problem else []
