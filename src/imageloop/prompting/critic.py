"""A vision model judges a picture against the user's own words. Pixels and boxes decide what they can."""

import asyncio
from collections.abc import Sequence

from imageloop.domain.checks import Question
from imageloop.domain.events import Judged
from imageloop.domain.request import Brief, Strategy
from imageloop.domain.result import Box
from imageloop.domain.text import clip
from imageloop.domain.verdicts import checklist_score
from imageloop.pictures import Reduced, shrink
from imageloop.pictures.measuring import Finding
from imageloop.prompting import measured
from imageloop.prompting.ask import ask, brief_lines, line, object_of, text_of
from imageloop.prompting.comparing import PRESERVED, Others
from imageloop.prompting.critic_replies import MAX_FEEDBACK, read_score
from imageloop.prompting.placing import by_boxes, opposite_of, seen_in_boxes, things_named
from imageloop.prompting.plain_checks import CLEAN, avoid
from imageloop.prompting.yes_or_no import Answers, Shown, ask_checks
from imageloop.providers.base import Ask, Chat, ExactChat, Locator
from imageloop.providers.service import Service

SCORE_INSTRUCTIONS = (
    "Judge how well the picture shows the request. Anything missing, wrong or deformed scores under 0.5. "
    'Reply in JSON: {"feedback":"<what to fix, in 20 words>","score":<number from 0 to 1>}'
)
EDITED = (
    "The first or leftmost picture is an edit of the other. It is wrong if it changes more than was asked."
)
CLEAR = "The picture's background is truly transparent. It is only shown to you as white."
NOTHING_ELSE = Others()
FEEDBACK_LENGTH = 160
CLASSIC_THRESHOLD = 0.8
REMOTE_THRESHOLD = 0.5
SIDE, FINE_SIDE = 768, 1024
# Any other kind may be about letters or fingers.
COARSE = {"object", "attribute", "count", "position", "relation", "style", "colour", "transparent"}
BOTH_WAYS = (
    "{} said yes both to a position and to its opposite, so that check failed; "
    "IMAGELOOP_LOCATOR__KIND=transformers has a detector place things instead"
)


# Feedback comes first, here and in the alphabet, so that the model looks before it scores.
SCORE = object_of(feedback=text_of(FEEDBACK_LENGTH), score={"type": "number"})


def default_threshold(chat: Chat, strategy: Strategy) -> float:
    if strategy == "classic":
        return CLASSIC_THRESHOLD
    if chat.role.threshold is not None:
        return chat.role.threshold
    return chat.threshold if isinstance(chat, ExactChat) else REMOTE_THRESHOLD


async def critique(
    service: Service[Chat],
    picture: bytes,
    *,
    brief: Brief | None = None,
    checks: Sequence[Question] = (),
    others: Others = NOTHING_ELSE,
    locator: Service[Locator] | None = None,
) -> Judged:
    """A probability for each check, with those that `others` add. With none, one score against `brief`."""
    if not checks:
        if brief is None:
            raise ValueError("a critique needs a brief or checks")
        return await _ask_score(service, picture, others, brief)
    # What is free comes first: if it fails, so does the step, and the critic has not been paid.
    boxes = await _locate(locator, picture, things_named(checks))
    # A model in this process is small, and reads what it expects to. The sandbox's reads nothing.
    reads = service.role.kind != "transformers" and not service.role.sandbox
    found = await asyncio.to_thread(measured.findings, picture, checks, boxes, critic_reads=reads)
    for check in checks:
        if (placed := by_boxes(check, checks, boxes)) is not None:
            found[check] = Finding(placed, seen_in_boxes(check, boxes))
    if source := others.source:
        words = [others.purpose, *(check.question for check in checks if check.kind != "absent")]
        found[PRESERVED] = await asyncio.to_thread(measured.lost_transparency, picture, source, words)
    decided = {check: finding for check, finding in found.items() if finding.passed is not None}
    judged = await _judge_checks(service, picture, others, [*checks, *others.checks], decided)
    return judged.updated(added=others.checks, boxes=[box for each in boxes.values() for box in each])


async def _locate(
    locator: Service[Locator] | None, picture: bytes, things: list[str]
) -> dict[str, list[Box]]:
    if not locator or not things:
        return {}
    copy = await asyncio.to_thread(shrink, picture, locator.role.picture_side or FINE_SIDE)
    return await locator.call(lambda detector: detector.locate(copy, things))


def _shown(service: Service[Chat], side: int, pictures: Sequence[bytes], lines: Sequence[str]) -> Shown:
    side = service.role.picture_side or side
    return Shown(
        [Reduced(each, side) for each in pictures], [*line("House rules", service.role.instructions), *lines]
    )


async def _judge_checks(
    service: Service[Chat],
    picture: bytes,
    others: Others,
    checks: Sequence[Question],
    decided: dict[Question, Finding],
) -> Judged:
    left = [check for check in checks if check not in decided]
    as_written = service.role.kind == "function"
    opposites = {check: other for check in left if not as_written and (other := opposite_of(check, checks))}
    is_clear = any(check.kind == "transparent" and found.passed for check, found in decided.items())
    # Apart, or a thing in a reference would pass for a thing in the picture.
    groups: dict[tuple[tuple[bytes, ...], tuple[str, ...]], list[Question]] = {((), ()): []}
    for check in [*left, *opposites.values()]:
        groups.setdefault(others.shown_for(check), []).append(check)
    said = Answers(opposites=opposites.values())
    for (beside, lines), group in groups.items():
        if group:
            is_coarse = all(check.kind in COARSE or check.question == CLEAN.question for check in group)
            side = SIDE if is_coarse else FINE_SIDE
            shown = _shown(service, side, [picture, *beside], [CLEAR, *lines] if is_clear else lines)
            await ask_checks(service, shown, group, said)

    probabilities = [
        float(bool(decided[check].passed)) if check in decided else said.against(check, opposites.get(check))
        for check in checks
    ]
    seen = said.seen | {check: found.seen for check, found in decided.items() if not found.passed}
    threshold = default_threshold(service.provider, "checklist")
    both_ways = any(
        (said.against(check, other) or 0) < threshold <= min(said.yes.get(each, 0) for each in (check, other))
        for check, other in opposites.items()
    )
    warnings = _unread(service, said.problem)
    if both_ways:
        warnings.append(BOTH_WAYS.format(service.role.label))
    return Judged(
        score=checklist_score(probabilities),
        probabilities=probabilities,
        seen={at: seen[check] for at, check in enumerate(checks) if seen.get(check)},
        default_threshold=threshold,
        warnings=warnings,
        input_tokens=said.input_tokens,
        output_tokens=said.output_tokens,
    )


async def _ask_score(service: Service[Chat], picture: bytes, others: Others, brief: Brief) -> Judged:
    checks = [it for it in measured.with_measured(brief, [], []) if it.kind != "lettering"]
    checks += map(avoid, brief.still_avoided)
    found = {}
    if checks:
        found = await asyncio.to_thread(measured.findings, picture, checks, {}, critic_reads=True)
    if source := others.source:
        words = [others.purpose, brief.prompt, *brief.must, *brief.changes]
        found[PRESERVED] = await asyncio.to_thread(measured.lost_transparency, picture, source, words)
    if missed := [f"{check.question} (seen: {it.seen})" for check, it in found.items() if it.passed is False]:
        feedback = clip(f"Not met: {' '.join(missed)}", MAX_FEEDBACK)
        return Judged(score=0, feedback=feedback, default_threshold=CLASSIC_THRESHOLD)
    lines = [CLEAR] if brief.wants_transparency else []
    lines += [EDITED] if others.source else []
    lines += brief_lines(brief) + line("The answer must be yes", *brief.checks)
    shown = _shown(service, FINE_SIDE, [picture, *filter(None, [others.source])], lines)
    text = "\n".join([SCORE_INSTRUCTIONS, *shown.lines])
    question = Ask("score", text, SCORE, 250, shown.pictures)
    answer = await ask(service, question, lambda reply: read_score(reply, FEEDBACK_LENGTH))
    return Judged(
        score=answer.value.score if answer.value else None,
        feedback=answer.value.feedback if answer.value else "",
        default_threshold=default_threshold(service.provider, "classic"),
        warnings=_unread(service, answer.problem),
        input_tokens=answer.input_tokens,
        output_tokens=answer.output_tokens,
    )


def _unread(service: Service[Chat], problem: str) -> list[str]:
    if not problem:
        return []
    return [f"a picture has no score, as the reply of {service.role.label} could not be read: {problem}"]
