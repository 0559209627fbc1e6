"""From a table's rows to requests. Every row is checked before any is started."""

import json
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from imageloop.callbacks import check_callback
from imageloop.domain.model import parse
from imageloop.domain.phrases import counted
from imageloop.domain.request import Named, Request
from imageloop.errors import BadInput
from imageloop.settings import Settings
from imageloop.storage.names import file_stem
from imageloop.storage.runs import digest
from imageloop.tables import Row, Table, items_in, normalised, read_table

FIELDS = [name for name in Request.model_fields if name != "rerun"]
SHORT_FOR = {"rounds": "max_rounds", "negative": "negative_prompt", "callback": "callback_url"}


@dataclass(frozen=True)
class Job:
    row: int
    id: str
    request: Request


class BadRows(BadInput):
    """Several rows are wrong. `problems` has a line for each."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(f"{counted(len(problems), 'row')} are wrong; none was started")
        self.problems = problems


def read_rows(path: Path, encoding: str | None = None) -> Table:
    table = read_table(path, {"prompt"}, lines_as="prompt", encoding=encoding)
    if not table.rows:
        raise BadInput(f"{path.name}: there are no rows under the header")
    return table


def jobs_in(table: Table, source: str, defaults: dict[str, Any], settings: Settings | None) -> list[Job]:
    """`source` names the table in errors. `settings` are the worker's, where they are known."""
    parse(Request, defaults | {"prompt": "any"})  # A wrong flag is no row's fault.
    extras = {
        name: _key(source, name, header)
        for name, header in table.columns.items()
        if name not in ("id", *FIELDS)
    }

    jobs, errors, rows_by_file = [], [], dict[str, int]()
    namer = Namer(settings)
    for row in table.rows:
        try:
            request = _request(row, extras, defaults)
            if settings:
                check_callback(settings, request.callback_url)
            run_id = (
                parse(Named, {"id": _text(row.cells["id"])}).id if "id" in row.cells else namer.name(request)
            )
            # Ids name files too, and many file systems don't tell capitals apart.
            if (first := rows_by_file.setdefault(file_stem(run_id).casefold(), row.number)) != row.number:
                raise BadInput(f"id: the same as in row {first}")
            jobs.append(Job(row.number, run_id, request))
        except BadInput as error:
            errors.append(f"{source}: row {row.number}, column {error}")
    if errors:
        raise BadInput(errors[0]) if len(errors) == 1 else BadRows(errors)
    return jobs


class Namer:
    """A row with no id is named by what it asks, so rows may be added, moved or edited later."""

    def __init__(self, settings: Settings | None) -> None:
        # A trial on the sandbox, or on another model, must not stand in for the real batch.
        generator = settings.role("generator") if settings else None
        self.drawn_by = generator and (generator.sandbox, generator.kind, generator.model)
        self.seen: Counter[str] = Counter()

    def name(self, request: Request) -> str:
        asked = json.dumps(request.model_dump(mode="json", exclude_defaults=True), sort_keys=True)
        self.seen[asked] += 1
        words = "-".join(re.findall(r"[^\W_]+", request.prompt.lower()))[:40].strip("-")
        return f"{words or 'picture'}-{digest(repr((asked, self.seen[asked], self.drawn_by)))[:10]}"


def _key(source: str, name: str, header: str) -> str:
    """The key under which a column passes through as metadata."""
    if header.lower().startswith("metadata."):
        return header[len("metadata.") :]
    if meant := SHORT_FOR.get(name) or next(iter(get_close_matches(name, FIELDS, cutoff=0.8)), None):
        raise BadInput(f"{source}: column {header}: did you mean {meant}? If not, call it metadata.{header}")
    return header


def _request(row: Row, extras: dict[str, str], defaults: dict[str, Any]) -> Request:
    fields = {name: _value(name, cell) for name, cell in row.cells.items() if name in FIELDS}
    metadata = fields.get("metadata", {})
    if isinstance(metadata, dict):
        passed = {key: _text(row.cells[name]) for name, key in extras.items() if name in row.cells}
        fields["metadata"] = defaults.get("metadata", {}) | metadata | passed
    if fields.get("strategy") == "classic":
        defaults = defaults | {"candidates": None}
    return parse(Request, defaults | fields, strict=False)


def _value(field: str, cell: Any) -> Any:
    """A cell as people type it."""
    if isinstance(cell, str) and field != "metadata":
        # Or a row that looks alike is paid again.
        cell = unicodedata.normalize("NFC", cell).replace("\xa0", " ")
    if field in ("must", "avoid"):
        return items_in(cell) if isinstance(cell, str) else cell
    if isinstance(cell, bool) and field != "review":
        return str(cell)  # Or it would pass for the number 1.
    if not isinstance(cell, str):
        return cell
    match field:
        case "strategy" | "refine":
            return normalised(cell)
        case "threshold":
            numbers = [_number(each) for each in re.split(r"\|" if "." not in cell else "[|,]", cell)]
            return numbers[0] if len(numbers) == 1 else numbers
        case "seed" | "max_images" | "max_tokens" | "max_seconds" | "review_timeout" if re.fullmatch(
            r"[1-9][0-9]{0,2}[.,][0-9]{3}", cell
        ):
            raise BadInput(f"{field}: {cell} could be thousands or a fraction; write it with no separator")
        case "max_seconds" | "review_timeout" | "max_rounds" | "candidates" | "patience":
            return _number(cell)
        case "metadata":
            with suppress(ValueError, RecursionError):
                return json.loads(cell)
    return cell


def _number(text: str) -> float | str:
    with suppress(ValueError):
        number = text.strip().replace(",", ".")
        return float(number[:-1]) / 100 if number.endswith("%") else float(number)
    return text


def _text(cell: Any) -> str:
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
