"""The base of every model, and how a caller's input is checked."""

from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    ValidationError,
    model_validator,
)

from imageloop.domain.text import one_line
from imageloop.errors import BadInput


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def updated(self, **fields: Any) -> Self:
        """A copy with these fields changed. They are not checked again."""
        return self.model_copy(update=fields)


class Input(Model):
    """Something a caller wrote: checked strictly, so that a slip is an error rather than a surprise."""

    # Built at once: as a FastAPI body, a deferred model makes pydantic warn on first use.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=False)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, raw: Any) -> Any:
        if isinstance(raw, dict):
            return {k: v for k, v in raw.items() if v is not None or k not in cls.model_fields}
        return raw


InputT = TypeVar("InputT", bound=Input)


def parse(model: type[InputT], raw: object, *, strict: bool = True) -> InputT:
    """Check a caller's input. `strict=False` also reads numbers and booleans from text, as in a table."""
    if not isinstance(raw, dict):
        needed = ", ".join(name for name, field in model.model_fields.items() if field.is_required())
        raise BadInput(f"{model.__name__.lower()}: must be one JSON object, with at least: {needed}")
    try:
        return model.model_validate(raw, strict=strict)
    except ValidationError as error:
        raise BadInput(explain(error.errors())) from None


def explain(errors: Iterable[Mapping[str, Any]]) -> str:
    """One short line that names each wrong field and never repeats its value."""
    problems: dict[str, str] = {}
    for problem in errors:
        field = one_line(str(problem["loc"][0]), 40) if problem["loc"] else ""
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            message = "unknown field"
        elif problem["type"] == "model_type":
            message = "must be a JSON object"
        problems.setdefault(field, f"{field}: {message}" if field else message)
    return one_line("; ".join(list(problems.values())[:4]))
