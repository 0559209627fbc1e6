"""Whether a candidate is made from a picture, and how: pure functions of the run so far."""

from typing import Any

from imageloop.domain.checks import Question
from imageloop.domain.messages import Edit
from imageloop.domain.request import Region
from imageloop.domain.result import Candidate, Check
from imageloop.domain.run import Run
from imageloop.domain.setup import blamed_for_edits
from imageloop.domain.verdicts import with_seen

MOST_MISSES = 2
EXTEND = "Continue the background to the edges of the new shape. Keep all that the picture shows as it is."
# Moving things about, or changing the style, is a new picture rather than an edit.
FIXED_BY_WORDS = {
    "object",
    "attribute",
    "count",
    "lettering",
    "absent",
    "defect",
    "own",
    "colour",
    "likeness",
}
FIXED_BY_REPAINTING = {"attribute", "lettering", "absent", "defect"}


def edit_for(run: Run, number: int, slot: int) -> Edit | None:
    setup = run.setup_for(number)
    if blamed_for_edits(setup.editor) not in run.failures and setup.editing.possible:
        if number == run.change_round and (edit := _reviewers_change(run)):
            return edit
        if slot == 1 and not run.mending_failed and (edit := mending(run, number)):
            return edit
        if run.started.format > 2 and (edit := _reviewers_change(run)):  # Its first edits missed.
            return edit
        if run.to_extend:
            return _edit(run, run.to_extend.image.uri, EXTEND, extend=True)
    request = run.request
    if request.only_edits:
        return _edit(run, request.image, wanted_words(run), mask=request.mask)
    return None


def wanted_words(run: Run) -> str:
    request = run.request
    return " ".join([request.prompt, *request.must, request.style, *run.changes]).strip()


def _edit(run: Run, image: str | None, words: str, **fields: Any) -> Edit:
    lines = [words, on_references(run, edited=bool(image))]
    tries = [each for each in run.wanted if each.parent and each.parent.uri == image]
    for check in tries[-1].checks if tries else []:
        if not check.passed and check.seen:
            if check.kind == "preserved":
                check = check.updated(question="It must leave all else as it is")
            lines.append(f"The last try failed this: {with_seen(check)}")
    instruction = "\n".join(filter(None, lines))
    return Edit(image=image, references=run.request.all_references, instruction=instruction, **fields)


def on_references(run: Run, *, edited: bool) -> str:
    """For the generator: what each reference is for, and what the latest pictures lost of them."""
    if run.started.format < 3:
        return ""
    things, looks = len(run.request.references), len(run.request.style_references)
    said = []
    if things:
        said.append(f"Keep the subject of {_pictures(1 + edited, things)} exactly as it looks there.")
    if looks:
        said.append(f"From {_pictures(1 + edited + things, looks)} take only the style, none of the content.")
    lost = [
        asked.quote or "a far closer likeness"
        for each in run.wanted
        for asked, answer in _misses(run, each)
        if asked.kind == "likeness"
    ]
    if lost:
        said.append(f"Earlier tries lacked this, so be sure of it: {'; '.join(dict.fromkeys(lost))}.")
    return " ".join(said)


def _pictures(first: int, count: int) -> str:
    return f"input picture {first}" if count == 1 else f"input pictures {first} to {first + count - 1}"


def _misses(run: Run, picture: Candidate) -> list[tuple[Question, Check]]:
    pairs = zip(run.asked.get((picture.round, picture.slot), []), picture.checks, strict=False)
    return [(asked, answer) for asked, answer in pairs if not answer.passed and asked.kind != "request"]


def purpose(run: Run, source: str) -> str:
    """What an edit of `source` was to change. All else must be as it was."""
    if mended := [each for each in run.wanted if each.image.uri == source]:
        return _cure(_misses(run, mended[0]))
    if run.to_change and run.to_change[0].image.uri == source:
        return run.to_change[1].changes
    return EXTEND if run.to_extend and run.to_extend.image.uri == source else wanted_words(run)


def _cure(missed: list[tuple[Question, Check]]) -> str:
    wrong = [
        f'{with_seen(answer)} It must read exactly "{asked.text}".'
        if asked.kind == "lettering" and asked.text
        else with_seen(answer)
        for asked, answer in missed
    ]
    return f"Change the picture so that the answer is yes: {' '.join(wrong)}"


def _reviewers_change(run: Run) -> Edit | None:
    if not run.to_change:
        return None
    picture, review = run.to_change
    mask, regions = (None, [review.box]) if review.box else (run.request.mask, [])
    return _edit(run, picture.image.uri, review.changes, mask=mask, regions=regions)


def mending(run: Run, number: int) -> Edit | None:
    """An edit of the best picture, if it misses only what an edit can fix and none has been tried on it."""
    earlier = [each for each in run.wanted if each.round < number]
    best = max(earlier, key=run.rank, default=None)
    if not run.request.mend or not best or best.score is None or len(best.checks) < len(run.checks):
        return None
    if any(each.parent and each.parent.uri == best.image.uri for each in earlier):
        return None
    # A picture that an edit has spoilt is never mended: the next edit would be compared with the damage.
    missed = _misses(run, best)
    by_words = run.setup_for(number).editing.instruction
    fixable = FIXED_BY_WORDS if by_words else FIXED_BY_REPAINTING
    if not 1 <= len(missed) <= MOST_MISSES or any(check.kind not in fixable for check, _ in missed):
        return None
    # A user's mask says what may change, so it stands in for the locator's boxes.
    places = [] if by_words or run.request.mask else [_regions(best, check) for check, _ in missed]
    if not all(places):
        return None
    regions = [region for regions in places for region in regions]
    words = f"{_cure(missed)} Keep all else as it is."
    return _edit(run, best.image.uri, words, mask=run.request.mask, regions=regions, mending=True)


def _regions(picture: Candidate, check: Question) -> list[Region]:
    subject = (check.subject or "").casefold()
    return [box.region for box in picture.boxes if box.label.casefold() == subject]
