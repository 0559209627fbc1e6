"""A check is a yes/no question about a picture. "Yes" always passes."""

from typing import Literal

from imageloop.domain.model import Model

# The refiner writes these.
WrittenKind = Literal[
    "object", "attribute", "count", "position", "relation", "lettering", "absent", "style", "defect"
]
# The whole request, a user's own question, and a match with the reference pictures need no model.
CheckKind = WrittenKind | Literal["request", "own", "likeness"]
Relation = Literal["left of", "right of", "above", "below"]


class Question(Model):
    question: str
    kind: CheckKind | None = None  # None in format 1
    quote: str = ""  # The user's words that ask for it
    subject: str | None = None
    relation: Relation | None = None
    object: str | None = None
    count: int | None = None
