"""The yes/no questions that a run's pictures are judged by. "Yes" always passes.

The refiner writes small, typed ones. Whatever of the user's it leaves out gets a plain check.
"""

from typing import get_args

from imageloop.domain.checks import (
    Question,
    Relation,
    WrittenKind,
    asks_for_transparency,
    without_transparency,
)
from imageloop.domain.events import Listed, Problem
from imageloop.domain.request import Brief
from imageloop.domain.text import one_line
from imageloop.prompting import comparing, plain_checks
from imageloop.prompting.ask import TEXT, ask, brief_lines, line, list_of, object_of, one_of, or_null, refusal
from imageloop.prompting.measured import unmeasured, with_measured
from imageloop.prompting.quotes import (
    ASK_FOR_REPLACED,
    bare,
    is_in,
    says_the_same,
    standing,
    touches,
    unquoted,
)
from imageloop.prompting.refiner_replies import MAX_OFFERED, Written, read_checks
from imageloop.providers.base import Ask, Chat
from imageloop.providers.service import Service

MAX_QUOTE = 200  # A run's history holds the checks once for each picture.
# Of too many checks, the lowest numbers stay: generators miss those most often. Other kinds rank last.
RANKS = {"lettering": 0, "count": 0, "position": 0, "object": 1, "absent": 1, "style": 1, "defect": 1}
RANKS["transparent"] = 0


async def write_checks(service: Service[Chat] | None, brief: Brief) -> Listed | Problem:
    """An unusable reply costs a warning; a `ProviderError` is raised."""
    if not service:
        return checklist(brief, Written([]))
    house_rules = service.role.instructions
    answer = await ask(service, checks_request(brief, house_rules), read_checks)
    if answer.refused:
        return refusal(service, answer)
    listed = checklist(brief, answer.value or Written([]), house_rules)
    problem = answer.problem or ("" if answer.value and answer.value.checks else "its list was empty")
    if problem:
        listed = listed.updated(warnings=[no_checks_warning(problem), *listed.warnings])
    return listed.updated(input_tokens=answer.input_tokens, output_tokens=answer.output_tokens)


def checklist(brief: Brief, written: Written, house_rules: str = "") -> Listed:
    now = standing(brief, written.replaced)
    # What a change replaces in part may still be quoted for the rest.
    words = [brief.prompt, *brief.must, brief.style, *brief.checks, *brief.changes, house_rules]
    grounded = [check for check in written.checks if _is_grounded(check, words, now.avoid)]
    kept = _distinct(grounded)
    if len(kept) > MAX_WRITTEN:
        kept.sort(key=lambda check: RANKS.get(check.kind or "", 2))
    kept, surplus = kept[:MAX_WRITTEN], kept[MAX_WRITTEN:]

    plain, kept = not kept, with_measured(now, kept, written.steering)

    # Words that lost a check to the cap are no longer covered by their other ones.
    covering = [check for check in kept if all(check.quote != lost.quote for lost in surplus)]
    quotes = [check.quote for check in covering if check.kind != "defect"]
    if touches(brief.prompt, [check.quote for check in grounded if check.kind != "defect"]):
        whole, rest = [], plain_checks.forgotten(brief, [*quotes, *written.steering])
    else:
        whole, rest = [plain_checks.request(brief), *plain_checks.listed_things(brief)[:MAX_WRITTEN]], []
        whole = [] if _is_measured(brief.prompt) else whole
    checks = [
        check.updated(quote=one_line(check.quote, MAX_QUOTE))
        for check in _distinct([*whole, *kept, *rest, *_left_out(now, covering, written)])
    ]
    ungrounded = [check.question for check in written.checks if check not in grounded]
    replaced = [each for each in brief.items if each not in now.items]
    warnings = [
        *_naming("Not checked, as the refiner quoted no words of yours that ask for it", ungrounded),
        *_naming(
            f"Not asked as written, as only {MAX_WRITTEN} written checks are kept",
            [it.question for it in surplus],
        ),
        *_naming("No longer checked, as a change replaces it", replaced),
        *unmeasured(now, checks),
    ]
    return Listed(
        questions=[check.question for check in checks], checks=checks, plain=plain, warnings=warnings
    )


def _is_grounded(check: Question, words: list[str], avoid: list[str]) -> bool:
    if check.kind == "defect" and not check.quote:  # Nobody has to ask for well-formed hands.
        return True
    return is_in(check.quote, *words, *(avoid if check.kind in ("absent", "defect") else []))


def _is_measured(words: str) -> bool:
    """Whether they ask for nothing but transparency."""
    return asks_for_transparency(words) and not unquoted(without_transparency(words), [])


def _left_out(brief: Brief, kept: list[Question], written: Written) -> list[Question]:
    """Plain checks for all but the prompt, where no written one stands for it."""
    quotes = [check.quote for check in kept if check.kind != "defect"]
    denials = [check.quote for check in kept if check.kind == "absent"]
    unsettled = brief.changes if written.replaced is None else []
    musts = [it for it in brief.must if not any(says_the_same(it, quote) for quote in quotes)]
    checks = [plain_checks.must(each, unsettled) for each in musts if not _is_measured(each)]
    checks += [plain_checks.avoid(each) for each in brief.avoid if bare(each) not in map(bare, denials)]

    looks = [check.quote for check in kept if check.kind == "style" or not is_in(check.quote, brief.prompt)]
    parts = [part for part in brief.style.split(",") if bare(part) and not _is_measured(part)]
    look = ",".join(part for part in parts if not is_in(part, " ".join(written.steering)))
    if look and not touches(brief.style, looks):
        checks.append(plain_checks.style(look, unsettled))

    for number, change in enumerate(brief.changes):
        # Words that were said before may be quoted for what was wanted before.
        before = [brief.prompt, *brief.must, *brief.changes[:number]]
        new = [quote for quote in quotes if is_in(change, quote) or not is_in(quote, *before)]
        if not touches(change, new) and not _is_measured(change):
            checks.append(plain_checks.change(change, unsettled[number + 1 :]))
    checks += [plain_checks.own(each) for each in brief.checks if not _is_measured(each)]
    if written.clean and not brief.has_image:  # A user's own picture is as they want it.
        checks.append(plain_checks.CLEAN)
    if brief.has_references:
        checks.append(comparing.LIKENESS)
    if brief.has_style_references:
        checks.append(comparing.LOOK)
    return checks


def _distinct(checks: list[Question]) -> list[Question]:
    """Of two that ask the same, the later stands: a user's own check comes after the refiner's."""
    return list({check.question.casefold(): check for check in checks}.values())


def _naming(why: str, texts: list[str]) -> list[str]:
    return [one_line(f"{why}: {' | '.join(one_line(text, 120) for text in texts)}", 4000)] if texts else []


def no_checks_warning(problem: str) -> str:
    return one_line(
        "the refiner wrote no checks, so the request is asked as one question, which passes more wrong "
        f"pictures (name each thing with must): {problem}",
        500,
    )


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
- attribute, its colour (keep a hex code), material, state or action; the light or weather.
- count, a stated number of things ("a" is none).
- position, left, right, above, below, or a place in the frame.
- relation, any other link between things, such as on, in, holding or wearing.
- lettering, with the exact "text", untranslated.
- transparent, the background is.
- absent, something unwanted is not there. Its subject is the unwanted thing, and whose, if that matters.
- style, the medium, look or view.
- defect, one check for no extra, missing or misshapen body parts if people or animals are asked for, and \
one for no garbled letters if lettering is. Allow for any oddity that the user wants.
"clean" is true, which checks for the defects of a watermark and a subject cut off by the frame, unless \
the user wants either.
Write no check for what a viewer could not confirm, or what only steers a generator: cameras, lenses, film \
stocks, resolution, praise, artists' and sites' names, the picture's purpose, weights, --parameters. Copy \
such words into "steering".
"quote" is the few consecutive words of the user's that ask for it, copied exactly, in their language. \
"question" is short, in English, and clear on its own. "subject" and "object" name things for a detector, \
in singular English; a count or a position keeps the adjectives that pick them out. "relation" is \
"left of", "right of", "above" or "below", for a position between two things. "count" is an exact number. \
Use null where they don't apply.
Reply with JSON on one line, {{"checks":[{{"kind":"","quote":"","question":"",\
"subject":null,"relation":null,"object":null,"count":null,"text":null}}],"steering":[],"clean":true}}"""
MUST = 'Check each "Must show" item too, and quote it whole.'
GIVEN = 'The "Must not show" and "Already asked" items have their checks, so write none for them.'
CHANGES = (
    "Check the picture as it should be after the changes, by what can be seen without the earlier picture. "
    f"Write no check for what was replaced. {ASK_FOR_REPLACED}"
)
EDIT = (
    "The checks see only the edited picture, so ask what it shows, never what was changed or kept: words on "
    "what to keep are steering."
)
REFERENCES = "Likeness to the reference pictures has its check, so words on it are steering."
HOUSE_RULES = (
    "Follow the house rules. Where one says what pictures must or must not show, check it, quoting the rule."
)


CHECK = object_of(
    kind=one_of(*get_args(WrittenKind)),
    quote=TEXT,
    question=TEXT,
    subject=or_null(TEXT),
    relation=or_null(one_of(*get_args(Relation))),
    object=or_null(TEXT),
    count=or_null({"type": "integer"}),
    text=or_null(TEXT),
)


def checks_request(brief: Brief, house_rules: str = "") -> Ask:
    notes = {
        MUST: brief.must,
        GIVEN: brief.avoid or brief.checks,
        CHANGES: brief.changes,
        EDIT: brief.has_image,
        REFERENCES: brief.has_references or brief.has_style_references,
        HOUSE_RULES: house_rules,
    }
    words = [*line("House rules", house_rules), *line("Already asked", *brief.checks), *brief_lines(brief)]
    text = "\n".join([INSTRUCTIONS, *(note for note, applies in notes.items() if applies), *words])

    fields = {"checks": list_of(CHECK, MAX_OFFERED), "steering": list_of(TEXT), "clean": {"type": "boolean"}}
    if brief.changes:
        fields["replaced"] = list_of(TEXT)
    # A check takes about 50 tokens, and each word or two may ask for one.
    max_tokens = min(600 + 10 * len("".join(words).encode()), 4000)
    return Ask("checks", text, object_of(**fields), max_tokens)
