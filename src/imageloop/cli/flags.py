"""Every request field as a flag. The contract does the checking."""

from collections.abc import Callable
from typing import Any

import click


def _thresholds(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
    try:
        numbers = [float(number) for text in given for number in text.split(",")]
    except ValueError:
        raise click.BadParameter("give a number such as 0.8, or one a round: 0.9,0.8") from None
    return numbers[0] if len(numbers) == 1 else numbers or None


def _metadata(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
    import json

    metadata: dict[str, Any] = {}
    try:
        for text in given:
            metadata |= json.loads(text) if text.startswith("{") else dict([text.split("=", 1)])
    except ValueError:
        raise click.BadParameter("give KEY=VALUE, or a JSON object") from None
    return metadata or None


def _listed(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> Any:
    return list(given) or None


_FLAGS = [
    click.option("--strategy", type=click.Choice(["checklist", "classic"]), help="Default: checklist."),
    click.option("--max-rounds", type=int, help="1 to 20. Default: 3."),
    click.option(
        "--candidates", type=int, help="Pictures a round, 1 to 8. Default: 2, or 1 if one would wait."
    ),
    click.option("--threshold", multiple=True, callback=_thresholds, help="0 to 1, or one a round: 0.9,0.8."),
    click.option("--refine", type=click.Choice(["always", "on_miss", "never"]), help="Default: always."),
    click.option("--seed", type=int, help="Default: random."),
    click.option("--size", metavar="WxH", help="Default: 1024x1024."),
    click.option("--must", multiple=True, callback=_listed, help="Something it must show. Repeatable."),
    click.option("--avoid", multiple=True, callback=_listed, help="Something it must not show. Repeatable."),
    click.option("--style", help="Steers the prompt; not checked."),
    click.option("--negative-prompt", help="Steers the negative prompt; not checked."),
    click.option(
        "--metadata", multiple=True, callback=_metadata, metavar="KEY=VALUE", help="Returned as given."
    ),
    click.option("--max-images", type=int, help="Budget of pictures."),
    click.option("--max-tokens", type=int, help="Budget of chat tokens."),
    click.option("--max-seconds", type=float, help="Budget of time."),
    click.option("--patience", type=int, help="Stop after this many rounds with no better picture."),
    click.option("--review/--no-review", default=None, help="Wait for a person's approval."),
    click.option("--review-timeout", type=float, metavar="SECONDS", help="Default: a week."),
    click.option("--callback-url", help="Webhook for the result."),
]


def request_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}
