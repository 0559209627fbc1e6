"""A table's columns and cells as people write them, read as a request's fields."""

import json
import re
import unicodedata
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from imageloop.batches.tables import items_in, normalised
from imageloop.domain.model import explain
from imageloop.domain.request import PICTURE_FIELDS, Request
from imageloop.errors import BadInput
from imageloop.views.fields import WORDS, in_words

FIELDS = [name for name in Request.model_fields if name != "rerun"]
ALIASES = {
    alias: field
    for field, aliases in {
        "prompt": ["prompts"],
        "size": ["aspect_ratio", "aspectratio", "aspect", "image_size"],
        "image": ["input_image", "init_image", "source_image"],
        "mask": ["mask_image"],
        "references": ["reference_image", "reference_images", "referenceimage", "ref_image", "ref_images"],
        "style_references": ["style_reference"],
    }.items()
    for alias in aliases
}
# These may as well be a product's own, so the user is asked.
MAY_MEAN = {"rounds": "max_rounds", "negative": "negative_prompt", "callback": "callback_url"}
MAY_MEAN |= dict.fromkeys(["ratio", "resolution", "image_width", "image_height"], "size")
LISTS = ("must", "avoid", "checks", "references", "style_references")
NUMBERS = {"seed", "threshold", "candidates", "patience", "review_timeout"}
NUMBERS |= {name for name in FIELDS if name.startswith("max_")}
# What a failed formula leaves. A CSV has it in its spreadsheet's language.
FORMULA_ERROR = re.compile(
    r"#(N/[ABD]|NV|Н/Д|GETTING_DATA|(NAME|NAAM|NOME?|¿NOMBRE|ИМЯ)\?"
    r"|¡?(REF|RIF|BEZUG|VERW|ССЫЛКА|VALUE|VALEUR|VALORE?|WERT|WAARDE|ЗНАЧ|DIV/0|DEEL/0|ДЕЛ/0"
    r"|NUM|NOMBRE|ZAHL|NULL|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|ERROR|UNSAVED)!)|Err:5[0-9]{2}"
)


def field_of(column: str) -> str | None:
    return column if column in FIELDS else ALIASES.get(column)


def metadata_key(column: str, header: str, *, may_be_a_field: bool) -> str:
    """The key under which a column passes through."""
    if header.lower().startswith("metadata."):
        return header[len("metadata.") :]
    if not may_be_a_field or field_of(column):  # Then the user has said which columns are.
        return header
    alike = get_close_matches(column, FIELDS, cutoff=0.8) or get_close_matches(column, ALIASES, cutoff=0.9)
    if meant := MAY_MEAN.get(column) or next(map(field_of, alike), None):
        raise BadInput(f"column {header}: did you mean {meant}? If not, call it metadata.{header}")
    return header


def value_of(field: str, cell: Any) -> Any:
    if isinstance(cell, str) and field not in ("metadata", *PICTURE_FIELDS):
        # Or a row that looks alike is paid again.
        cell = unicodedata.normalize("NFC", cell).replace("\xa0", " ")
    if field in LISTS:
        return items_in(cell) if isinstance(cell, str) else cell
    if isinstance(cell, bool) and field not in ("review", "mend"):
        return str(cell)  # Or it would pass for the number 1.
    if not isinstance(cell, str):
        return cell
    match field:
        case "strategy" | "refine" | "background" | "mask_part":
            return normalised(cell)
        case "size" if time := re.fullmatch(r"([0-9]{1,2}):([0-9]{2})(?::00)?", cell):
            return f"{int(time[1])}:{int(time[2])}"  # A spreadsheet takes 16:9 for nine past four.
        case "threshold":
            numbers = [_number(each) for each in re.split(r"\|" if "." not in cell else "[|,]", cell)]
            return numbers[0] if len(numbers) == 1 else numbers
        case "seed" | "max_images" | "max_tokens" | "max_seconds" | "review_timeout" | "max_cost" if (
            re.fullmatch(r"[1-9][0-9]{0,2}[.,][0-9]{3}", cell)
        ):
            raise BadInput(f"{field}: {cell} could be thousands or a fraction; write it with no separator")
        case "max_cost":
            return _number(cell.strip("$€£¥ "))
        case "max_seconds" | "review_timeout" | "max_rounds" | "candidates" | "patience":
            return _number(cell)
        case "metadata":
            with suppress(ValueError, RecursionError):
                return json.loads(cell)
    return cell


def request_of(fields: dict[str, Any]) -> Request:
    """What is wrong is said in plain words: sheets are written by people with no terminal too."""
    try:
        return Request.model_validate(fields, strict=False)
    except ValidationError as error:
        problems = [
            {**each, "msg": in_words(each)} if each["type"] in WORDS else each for each in error.errors()
        ]
        raise BadInput(explain(problems)) from None


def as_text(cell: Any) -> str:
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def _number(text: str) -> float | str:
    with suppress(ValueError):
        number = text.strip().replace(",", ".")
        return float(number[:-1]) / 100 if number.endswith("%") else float(number)
    return text
