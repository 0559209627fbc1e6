"""A flag for each field of a request, made from its schema. The request does the checking."""

import json
from collections.abc import Callable
from typing import Any

import click

from imageloop.domain.request import PICTURE_FIELDS, Request

FIELDS: dict[str, dict[str, Any]] = Request.model_json_schema()["properties"]
# A repeatable flag names one item.
ONE_OF = {"checks": "check", "references": "reference", "style_references": "style-reference"}
TYPES = {"string": str, "integer": int, "number": float}


def request_flags(
    *names: str, without: tuple[str, ...] = (), show_defaults: bool = True
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Add flags for these fields; with no names, for all. Pass what they collect through `given`."""

    def add(command: Callable[..., Any]) -> Callable[..., Any]:
        for name in reversed(names or [name for name in FIELDS if name not in ("prompt", "rerun", *without)]):
            field = FIELDS[name] if show_defaults else FIELDS[name] | {"default": None}
            command = flag_for(name, field)(command)
        return command

    return add


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that the user typed, as request fields. Pictures still need `Client.with_uploads`."""
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in flags.items()
        if value not in (None, ())
    }


def flag_for(name: str, field: dict[str, Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    flag, words = ONE_OF.get(name, name).replace("_", "-"), field.get("description", "")
    metavar = "FILE" if name in PICTURE_FIELDS else None
    if default := field.get("default"):
        default = "on" if default is True else default
        words += f" Default: {default:g}." if isinstance(default, float) else f" Default: {default}."
    match [form for form in field.get("anyOf", [field]) if form.get("type") != "null"]:
        case [{"type": "boolean"}]:
            return click.option(f"--{flag}/--no-{flag}", default=None, help=words)
        case [{"type": "array", "items": item}]:
            return click.option(
                f"--{flag}",
                name,
                type=_type(item),
                multiple=True,
                metavar=metavar,
                help=f"{words} Repeatable.",
            )
        case [{"type": "object"}]:
            return click.option(f"--{flag}", multiple=True, callback=_pairs, metavar="KEY=VALUE", help=words)
        case [{"type": "number"}, {"type": "array"}]:
            return click.option(f"--{flag}", multiple=True, callback=_numbers, metavar="N[,N...]", help=words)
        case [{"type": "string"}, {"type": "array"}]:
            return click.option(
                f"--{flag}", multiple=True, callback=_names, metavar="NAME[,NAME...]", help=words
            )
        case forms:
            return click.option(f"--{flag}", type=_type(forms[0]), metavar=metavar, help=words)


def _type(form: dict[str, Any]) -> Any:
    return click.Choice(form["enum"]) if "enum" in form else TYPES[form["type"]]


def _numbers(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> Any:
    try:
        numbers = [float(number) for text in texts for number in text.split(",")]
    except ValueError:
        raise click.BadParameter("give a number such as 0.8, or one a round: 0.9,0.8") from None
    return numbers[0] if len(numbers) == 1 else numbers or None


def _names(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> Any:
    return ",".join(texts) if texts else None


def _pairs(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> Any:
    pairs: dict[str, Any] = {}
    try:
        for text in texts:
            pairs |= json.loads(text) if text.startswith("{") else dict([text.split("=", 1)])
    except ValueError:
        raise click.BadParameter("give KEY=VALUE, or a JSON object") from None
    return pairs or None
