"""The sandbox's refiner and critic, behind OpenAI's chat completions."""

import base64
import json
import re
from collections import Counter
from functools import reduce
from typing import Any

from imageloop.sandbox import canvas
from imageloop.sandbox.scene import Shape, Want, changed, unwanted, wants, without_remarks

LabelledLines = dict[str, str]


def chat(request: Any) -> Any:
    content = request["messages"][-1]["content"]
    parts: Any = [{"text": content}] if isinstance(content, str) else content
    text = "\n".join(part["text"] for part in parts if "text" in part)
    pictures = [part["image_url"]["url"].partition(",")[2] for part in parts if "image_url" in part]
    shapes, *references = [canvas.look(base64.b64decode(picture)) for picture in pictures] or [[]]
    lines = dict(re.findall(r"^([\w ]+): (.*)$", text, re.MULTILINE))
    answer: Any
    match request["response_format"]["json_schema"]["name"]:
        case "prompt":
            answer = _prompt(lines)
        case "checks":
            answer = _checks(lines)
        case "features":
            shown = dict.fromkeys(Want(it.form, it.colour) for each in (shapes, *references) for it in each)
            answer = {"features": [f"there is {want}" for want in shown] or ["it has no plain shapes"]}
        case "score":
            answer = _score(lines, shapes)
        case _:
            questions = {name: line for name, line in lines.items() if re.fullmatch(r"q\d+", name)}
            answer = {name: _answer(asked, lines, shapes, references) for name, asked in questions.items()}
    reply = json.dumps(answer)
    return {
        "model": "sandbox",
        "choices": [
            {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": reply}}
        ],
        "usage": {"prompt_tokens": len(text) // 4, "completion_tokens": len(reply) // 4},
    }


def _asked(lines: LabelledLines) -> str:
    return ", ".join(lines[name] for name in ("Request", "Must show") if name in lines)


def _changes(lines: LabelledLines) -> list[str]:
    return [line for name, line in lines.items() if name.startswith("Change ")]


def _items(lines: LabelledLines, name: str) -> list[str]:
    return lines[name].split("; ") if name in lines else []


def _wanted(lines: LabelledLines) -> list[Want]:
    return reduce(changed, _changes(lines), wants(_asked(lines)))


def _replaced(lines: LabelledLines) -> dict[str, list[str]]:
    """The user's lines whose shapes are no longer wanted as they say."""
    if not _changes(lines):
        return {}
    now = [part for want in _wanted(lines) for part in want.parts()]
    said = [*_items(lines, "Must show"), *_items(lines, "Already asked"), *_changes(lines)[:-1]]
    outdated = [words for words in said if any(want not in now for want in wants(words))]
    freed = [words for words in _items(lines, "Must not show") if any(want in now for want in wants(words))]
    return {"replaced": outdated + freed}


def _prompt(lines: LabelledLines) -> Any:
    asked = ", ".join(map(str, _wanted(lines))) if _changes(lines) else ""
    again = ", exactly as described" if "Tried" in lines else ""
    prompt = f"{(asked or _asked(lines))[:200]}, flat shapes on plain paper{again}"
    return {"prompt": prompt, "negative_prompt": "blur", **_replaced(lines)}


def _checks(lines: LabelledLines) -> Any:
    said = [*_changes(lines)[::-1], lines["Request"], *_items(lines, "Must show")]
    wanted, checks = _wanted(lines), []
    for want in wanted:
        about_it = (words for words in said if any(it.noun in (want.noun, "shape") for it in wants(words)))
        quote = next(about_it, said[0])
        for part in want.parts()[bool(want.colour) :]:
            kinds = {"position": part.side, "count": part.count, "attribute": part.colour}
            kind = next((name for name, applies in kinds.items() if applies), "object")
            checks.append(_check(kind, quote, f"Does it show {part}?", part))
    for words in said:
        for gone in unwanted(words):
            if not any(map(gone.names, wanted)):
                checks.append(_check("absent", words, f"Is it free of {gone}?", gone))
    if not checks:  # It knows only shapes and colours.
        checks.append(_check("object", said[0], f'Does this image show "{said[0]}"?', None))
    return {"checks": checks, "steering": [], "clean": False, **_replaced(lines)}


def _check(kind: str, quote: str, question: str, want: Want | None) -> Any:
    return {
        "kind": kind,
        "quote": quote,
        "question": question,
        "subject": want and " ".join(filter(None, [want.colour, want.noun])),
        "relation": None,
        "object": None,
        "count": want and want.count,
        "text": None,
    }


def _score(lines: LabelledLines, shapes: list[Shape]) -> Any:
    """One overall mark, the share of what was asked that is there. So one miss among many can pass."""
    parts = [part for want in _wanted(lines) for part in want.parts()]
    missing = [str(part) for part in parts if not part.met_by(shapes)]
    feedback = f"The sandbox misses {'; '.join(missing)}." if missing else "The sandbox sees nothing wrong."
    return {"feedback": feedback, "score": round(1 - len(missing) / max(len(parts), 1), 2)}


def _answer(question: str, lines: LabelledLines, shapes: list[Shape], others: list[list[Shape]]) -> str:
    if "The edit was" in lines:
        spoilt = _spoilt(others[0], shapes, lines["The edit was"])
        return f"no: {spoilt}" if spoilt else "yes"
    if _holds(question, shapes, others):
        return "yes"
    forms = {want.form for want in (*wants(question), *unwanted(question))}
    alike = Counter((it.form, it.colour) for it in shapes if it.form in forms or not forms)
    seen = [
        str(Want(form, colour, count if 1 < count <= 5 else None)) for (form, colour), count in alike.items()
    ]
    return f"no: {', '.join(seen) or 'no such shape'}"


def _spoilt(before: list[Shape], after: list[Shape], edit: str) -> str:
    """A shape that has changed, though the edit's words are not about it."""
    edit = without_remarks(edit).lower()
    named = [*wants(edit), *unwanted(edit)]
    singled_out = re.findall(r"\b(?:make|turn|paint) the (\w+) (\w+) \w+", edit)
    old, new = (Counter((it.form, it.colour) for it in shapes) for shapes in (before, after))
    for form, colour in old - new:
        is_named = any(want.noun != "shape" and want.form == form for want in named)
        is_other = any(noun == form and was != colour for was, noun in singled_out)
        is_it = any(want.noun == "shape" and (form, want.colour) in new - old for want in named)
        if is_other or not (is_named or is_it):
            return f"the {colour} {form} has changed"
    return ""


def _holds(question: str, shapes: list[Shape], references: list[list[Shape]]) -> bool:
    if "the look of" in question:
        return True
    if "the very same" in question:
        seen = {(shape.form, shape.colour) for shape in shapes}
        return all((shape.form, shape.colour) in seen for picture in references for shape in picture)
    if "in the style" in question:  # The toy has one look, and its colours name no shapes.
        return True
    first, *changes = question.split('", then "')
    there = all(want.met_by(shapes) for want in reduce(changed, changes, wants(first)))
    return there and not any(want.met_by(shapes) for want in unwanted([first, *changes][-1]))
