"""A request's fields as the pages name them, and what is wrong with one in plain words."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from imageloop.domain.request import MaskPart, Request
from imageloop.domain.setup import Setup, is_named

FieldKind = Literal[
    "words", "text", "lines", "number", "numbers", "names", "choice", "flag", "picture", "pictures"
]


@dataclass(frozen=True)
class Field:
    label: str
    kind: FieldKind
    example: str = ""
    choices: dict[str, str] = field(default_factory=dict)


FIELDS = {
    "prompt": Field("What should the picture show?", "words", "A red cat on a windowsill, watching the rain"),
    "image": Field("Picture to change", "picture"),
    "mask": Field("Mask of the part to change", "picture"),
    "mask_part": Field(
        "Change where the mask is",
        "choice",
        choices={"": "Choose"} | {part: part.capitalize() for part in get_args(MaskPart)},
    ),
    "references": Field("Must be the same as these (up to 4)", "pictures"),
    "style_references": Field("In the style of these (up to 4)", "pictures"),
    "must": Field("Must show", "lines", "One a line"),
    "avoid": Field("Must not show", "lines", "One a line"),
    "checks": Field("Your own checks", "lines", "One question a line; yes passes"),
    "style": Field("Style", "text", "flat vector"),
    "size": Field("Size or ratio", "text", "1200x630, 16:9"),
    "background": Field("Background", "choice", choices={"": "As described", "transparent": "Transparent"}),
    "model": Field("Model, or one a round", "names"),
    "max_rounds": Field("Most rounds", "number", "3"),
    "candidates": Field("Pictures a round", "number", "as needed"),
    "max_cost": Field("Most it may cost", "number", "no limit"),
    "seed": Field("Seed", "number", "random"),
    "strategy": Field(
        "Judge by", "choice", choices={"checklist": "Checklist", "classic": "Classic: one score"}
    ),
    "threshold": Field("Pass mark, 0 to 1", "numbers", "the critic’s own"),
    "refine": Field(
        "Rewrite my words",
        "choice",
        choices={"always": "Always", "on_miss": "After a miss", "never": "Never"},
    ),
    "mend": Field("Mend near misses", "choice", choices={"true": "Yes", "false": "No"}),
    "negative_prompt": Field("Negative prompt", "text"),
    "max_images": Field("Most pictures", "number", "no limit"),
    "max_tokens": Field("Most tokens", "number", "no limit"),
    "max_seconds": Field("Most seconds", "number", "no limit"),
    "patience": Field("Patience, in rounds", "number", "no limit"),
    "review": Field("Wait for my approval", "flag"),
    "review_timeout": Field("Seconds for approval", "number", "a week"),
}


def beyond(setup: Setup | None) -> list[str]:
    """The fields that this set-up can't honour. If it isn't known, the workers will say."""
    if not setup:
        return []
    models = [setup, *(each for name, each in setup.generators.items() if is_named(name))]
    edits = any(each.editing.possible for each in models)
    references = any(each.editing.references for each in models)
    able = {"image": edits, "mask": edits, "references": references, "style_references": references}
    able |= {"background": any(each.transparency for each in models), "max_cost": setup.priced}
    able["model"] = len(setup.names) > 1
    return [name for name, can in able.items() if not can]


def texts_of(request: Request) -> dict[str, str]:
    """What a person would type for this request. Fields at their defaults are left out."""
    given = request.model_dump(exclude_defaults=True)
    return {name: _text(given[name], each.kind) for name, each in FIELDS.items() if name in given}


def _text(value: object, kind: FieldKind) -> str:
    match value:
        case list():
            return (", " if kind in ("numbers", "names") else "\n").join(
                _text(each, "text") for each in value
            )
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.12g}"
    return str(value) if kind == "words" else " ".join(str(value).split())


def value_of(text: str, kind: FieldKind) -> object:
    """None for a field left blank, which is its default."""
    match kind:
        case "lines" | "pictures":
            return [line.strip() for line in text.splitlines() if line.strip()] or None
        case "numbers" if len(numbers := text.replace(", ", " ").split()) > 1:
            return numbers
    return text.strip() or None


WORDS = {
    "missing": "Fill this in.",
    "literal_error": "Use {expected}.",
    "bool_parsing": "Use yes or no.",
    "int_parsing": "Use a whole number.",
    "int_parsing_size": "Use a smaller number.",
    "float_parsing": "Use a number, such as 2.5.",
    "finite_number": "Use a number, such as 2.5.",
    "greater_than": "Use more than {gt:,.0f}.",
    "greater_than_equal": "Use {ge:,.0f} or more.",
    "less_than": "Use less than {lt:,.0f}.",
    "less_than_equal": "Use {le:,.0f} or less.",
    "string_too_long": "{which} has {length:,} characters; the most is {max_length:,}.",
    "too_long": "That is {actual_length}; the most is {max_length}.",
}


def in_words(problem: Mapping[str, Any]) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    line = [f"Line {part + 1}" for part in problem["loc"] if isinstance(part, int)]
    known = {"which": line[0] if line else "This", "length": len(str(problem["input"]))}
    return WORDS.get(problem["type"], "This can't be used here.").format(**known, **problem.get("ctx", {}))


def in_page_words(message: str) -> str:
    """With a field's label in place of its name or its flag. A name that is a plain word stays."""

    def label(found: re.Match[str]) -> str:
        name = found[0].strip("`-").replace("-", "_")
        is_plain = found[0].isalpha()
        return f"“{FIELDS[name].label}”" if name in FIELDS and not is_plain else found[0]

    return re.sub(r"(?<![\w-])(`\w+`|(--)?[a-z]+([_-][a-z]+)*)(?![\w-])", label, message)
