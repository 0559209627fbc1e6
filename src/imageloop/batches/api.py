"""What a program sends to start a batch, and gets back: over HTTP, and as the workflow's own argument."""

import base64
import json
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from imageloop.batches.sheet import Reading
from imageloop.batches.tables import MAX_ROWS, TableFile
from imageloop.domain.batch import plan
from imageloop.domain.batch.record import BATCH_ID, Batch, Heading, Outcome, Row, Standing
from imageloop.domain.model import Input
from imageloop.domain.names import located
from imageloop.domain.result import Usage
from imageloop.domain.setup import Setup
from imageloop.errors import BadInput

ROWS_SHOWN = 100


class BatchBudget(Input):
    max_cost: Annotated[float, Field(gt=0, le=10**9)] | Literal["none"] | None = Field(
        default=None, description="For the whole batch. It stays until you give another, or `none`."
    )


class SentFile(Input):
    name: str = Field(min_length=1, max_length=200, description="With its extension, as in products.csv.")
    base64: str = Field(description="Its bytes.")
    encoding: str | None = Field(default=None, max_length=40, description="Of text that isn't Unicode.")


class NewBatch(BatchBudget, Reading):
    id: str | None = Field(default=None, pattern=f"^{BATCH_ID}$", description="Makes it safe to send again.")
    name: str | None = Field(default=None, min_length=1, max_length=200, description="Its runs' `batch`.")
    rows: list[dict[str, Any]] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_ROWS,
        description="As a table's: an id, a request's fields, and your own.",
    )
    file: SentFile | None = Field(default=None, description="A table or a workbook, in place of `rows`.")
    defaults: dict[str, Any] = Field(default={}, description="Request fields for the rows that lack them.")
    parallel: int | None = Field(default=None, ge=1, le=500, description="Rows at work at once.")
    start: bool = Field(default=True, description="If false, only say what it would draw and cost.")

    @model_validator(mode="after")
    def _has_one_table(self) -> Self:
        if (self.rows is None) == (self.file is None):
            raise ValueError("rows: give either these or a file")
        return self

    def table_file(self) -> TableFile:
        if not self.file:
            return TableFile("rows.jsonl", "\n".join(map(json.dumps, self.rows or [])).encode())
        try:
            data = base64.b64decode("".join(self.file.base64.split()), validate=True)
        except ValueError:
            raise BadInput("file: base64 must hold the file's bytes, in that encoding") from None
        return TableFile(self.file.name, data, self.file.encoding)


class RowState(BaseModel):
    row: int
    id: str
    state: Standing
    runs: list[str]
    result: Outcome | None
    file: str | None
    problem: str
    usage: Usage
    metadata: dict[str, str]

    @classmethod
    def of(cls, row: Row, base_url: str) -> Self:
        shown = row.shown
        return cls(
            row=row.number,
            id=row.id,
            state=row.standing,
            runs=[*row.runs, *filter(None, [row.open_run])],
            result=shown and shown.updated(image=shown.image and located(shown.image, base_url)),
            file=row.file or None,
            problem=row.problem,
            usage=row.usage + row.usage_in_review,
            metadata=row.request.metadata,
        )


class BatchSummary(BaseModel):
    id: str
    name: str
    created_at: datetime
    state: Literal["running", "held", "review", "ended"]
    counts: dict[Standing, int]
    stopped: str = Field(description="Why rows are held.")
    spent: float
    max_cost: float | None

    @classmethod
    def from_heading(cls, batch: Heading, **more: Any) -> Self:
        known = {name: getattr(batch, name) for name in ("id", "name", "created_at", "max_cost")}
        stopped = f"{batch.stopped} {batch.cause}".strip() if "held" in batch.counts else ""
        return cls(**known, spent=batch.cost, state=batch.state, counts=batch.counts, stopped=stopped, **more)


class BatchState(BatchSummary):
    to_draw: int = Field(description="Rows that are still owed a picture.")
    most_cost: float | None = Field(description="Of those; null with no prices.")
    waits_for: str = Field(default="", description="What is missing, if it runs but nothing works on it.")
    notes: list[str]
    rows: list[RowState]
    next: int | None = Field(description="The `offset` of the next page of rows.")

    @classmethod
    def of(
        cls, batch: Batch, setup: Setup | None, base_url: str, offset: int = 0, limit: int = ROWS_SHOWN
    ) -> Self:
        estimate, end = plan.estimate(batch, setup), offset + limit
        return cls.from_heading(
            batch,
            to_draw=len(estimate.draw),
            most_cost=estimate.most_cost,
            notes=batch.notes,
            rows=[RowState.of(row, base_url) for row in batch.rows[offset:end]],
            next=end if end < len(batch.rows) else None,
        )
