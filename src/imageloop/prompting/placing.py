"""Counts and positions, decided by a locator's boxes."""

from collections.abc import Mapping, Sequence

from imageloop.domain.checks import Question, Relation
from imageloop.domain.request import Region
from imageloop.domain.result import Box
from imageloop.providers.local.locator import FAINT

OPPOSITE: dict[Relation, Relation] = {
    "left of": "right of",
    "right of": "left of",
    "above": "below",
    "below": "above",
}
MARGIN = 0.25  # Between two centres, as a share of the boxes' mean length. Chosen with bench/critic.py.
MOST_COUNTED = 20


def things_named(checks: Sequence[Question]) -> list[str]:
    return list(dict.fromkeys(name for check in checks for name in (check.subject, check.object) if name))


def by_boxes(check: Question, checks: Sequence[Question], boxes: Mapping[str, list[Box]]) -> bool | None:
    """Whether `check`, one of `checks`, passes. None leaves it to the critic."""
    if check.subject is None or check.subject not in boxes:
        return None
    if check.kind == "count" and check.count is not None:
        if check.count > MOST_COUNTED or len(_counts(check.subject, checks)) > 1:
            return None
        return len(_counted(boxes[check.subject])) == check.count
    if not (placed := _placement(check, checks)) or placed[2] not in boxes:
        return None
    subject, relation, other = placed
    # "A cat" is the surest one. "Two cats" must both be in place.
    ones, others = (boxes[name][: max(_counts(name, checks), default=1)] for name in (subject, other))
    return bool(ones and others) and all(lies(a.region, relation, b.region) for a in ones for b in others)


def seen_in_boxes(check: Question, boxes: Mapping[str, list[Box]]) -> str:
    """In words, for a check that `by_boxes` has decided."""
    ones, others = boxes[check.subject or ""], boxes.get(check.object or "", [])
    if check.kind == "count":
        number = len(_counted(ones))
        return f"{number} {check.subject}{'' if number == 1 or str(check.subject).endswith('s') else 's'}"
    if not (ones and others):
        return f"no {check.object if ones else check.subject}"
    sides = [
        side for side in OPPOSITE if side != check.relation and lies(ones[0].region, side, others[0].region)
    ]
    where = " and ".join(sides) or f"not clearly {check.relation}"
    return f"the {check.subject} is {where} the {check.object}"


def _counted(boxes: list[Box]) -> list[Box]:
    return [box for box in boxes if box.score >= FAINT]


def opposite_of(check: Question, checks: Sequence[Question]) -> Question | None:
    """What can't hold if this position does."""
    if not (placed := _placement(check, checks)):
        return None
    subject, relation, other = placed
    side = OPPOSITE[relation] if relation in ("above", "below") else f"to the {OPPOSITE[relation]}"
    return Question(kind="position", question=f"Is the {subject} {side} the {other}?")


def _placement(check: Question, checks: Sequence[Question]) -> tuple[str, Relation, str] | None:
    """A position's fields, if they tell the two things apart and no check asks for the reverse too."""
    subject, relation, other = check.subject, check.relation, check.object
    if check.kind != "position" or not (subject and relation and other):
        return None
    reverse = {(subject, OPPOSITE[relation], other), (other, relation, subject)}
    if any((each.subject, each.relation, each.object) in reverse for each in (check, *checks)):
        return None
    return subject, relation, other


def lies(one: Region, relation: Relation, other: Region) -> bool:
    """Clearly on that side: not nearly level with the other, nor in its span, like a laptop on a couch."""
    if relation in ("right of", "below"):
        one, other = other, one
    (start, end), (other_start, other_end) = (
        (each.top, each.bottom) if relation in ("above", "below") else (each.left, each.right)
        for each in (one, other)
    )
    apart = (other_start + other_end) - (start + end)
    lengths = (end - start) + (other_end - other_start)
    return start < other_start and end < other_end and apart > MARGIN * lengths


def _counts(name: str, checks: Sequence[Question]) -> set[int]:
    """More than one, as in "two apples here and three there", can't be told by counting all."""
    counted = (check for check in checks if check.kind == "count" and check.subject == name)
    return {check.count for check in counted if check.count is not None}
