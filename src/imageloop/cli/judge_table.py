"""The rows of `judge --table`."""

import os
from pathlib import Path
from typing import Any

from imageloop.batches.tables import TableRow, items_in, read_table
from imageloop.cli.common import say
from imageloop.domain.model import parse
from imageloop.domain.request import Request
from imageloop.errors import BadInput
from imageloop.prompting.judge_files import Case

RIGHT = ("1", "yes", "y", "true", "right", "correct", "good", "ok", "pass", "accept", "accepted")
WRONG = ("0", "no", "n", "false", "wrong", "incorrect", "bad", "fail", "reject", "rejected", "not accepted")
LABELS = dict.fromkeys(RIGHT, True) | dict.fromkeys(WRONG, False)


def cases_in(path: Path, encoding: str | None, flags: dict[str, Any]) -> list[Case]:
    """Every row is checked before any is paid for."""
    parse(Request, flags | {"prompt": "any"})  # A wrong flag is no row's fault.
    table = read_table(path, {"file", "prompt"}, encoding=encoding)
    if not table.rows:
        raise BadInput(f"{path.name}: there are no rows under the header")
    if table.encoding and not encoding:
        say(f"{path.name} was read as {table.encoding}, as it is not Unicode; --encoding names another.")
    for note in table.notes:
        say(note)

    labels = [label for row in table.rows if (label := _label(row))]
    labelled = 2 * sum(label in LABELS for label in labels) >= len(labels)
    if not labelled:  # It may as well hold captions or classes.
        say(f"{path.name}: the column label is ignored, as it doesn't say yes or no.")

    def case(row: TableRow) -> Case:
        file, label = row.cells.get("file"), _label(row) if labelled else ""
        fields = {name: _items(row, name) + flags.get(name, []) for name in ("must", "avoid", "checks")}
        words = {
            "prompt": row.cells.get("prompt", ""),
            "style": row.cells.get("style") or flags.get("style", ""),
        }
        try:
            if not isinstance(file, str):
                raise BadInput("file: required, as text")
            if label and label not in LABELS:
                raise BadInput("label: must be yes or no (or 1 or 0), or empty")
            request = parse(Request, flags | fields | words)
        except BadInput as error:
            raise BadInput(f"{path.name}: row {row.number}, column {error}") from None
        picture = Path(os.path.expanduser(file))
        found = path.parent / picture if os.path.exists(path.parent / picture) else picture
        return Case(file, found, request, LABELS.get(label))

    return [case(row) for row in table.rows]


def _label(row: TableRow) -> str:
    cell = row.cells.get("label")
    return "" if cell is None else str(cell).strip().casefold().removesuffix(".0")


def _items(row: TableRow, column: str) -> list[Any]:
    cell = row.cells.get(column, [])
    if isinstance(cell, str):
        return items_in(cell)
    return cell if isinstance(cell, list) else [cell]
