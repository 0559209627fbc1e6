"""The command group, and the flags that are made from a request's fields."""

import click
import pytest
from click.testing import CliRunner
from pydantic import BaseModel

from imageloop.cli.flags import flag_for, given, request_flags
from imageloop.cli.main import COMMANDS, main
from imageloop.domain.request import Request


def collected(flags, arguments):
    command = click.command()(flags(lambda **values: given(values)))
    return command.main(arguments, standalone_mode=False)


def test_the_releases_flags_give_the_fields_that_they_gave():
    arguments = (
        "--strategy classic --max-rounds 4 --candidates 1 --threshold 0.9,0.8 --threshold 0.7 --refine never "
        "--seed 0 --size 512x512 --must a --must b --avoid c --style ink --negative-prompt blur "
        '--metadata k=v=w --metadata {"sku":"7"} --max-images 5 --max-tokens 6 --max-seconds 1.5 '
        "--patience 2 --no-review --review-timeout 60 --callback-url http://shop/hook"
    )

    assert collected(request_flags(), arguments.split()) == {
        "strategy": "classic",
        "max_rounds": 4,
        "candidates": 1,
        "threshold": [0.9, 0.8, 0.7],
        "refine": "never",
        "seed": 0,
        "size": "512x512",
        "must": ["a", "b"],
        "avoid": ["c"],
        "style": "ink",
        "negative_prompt": "blur",
        "metadata": {"k": "v=w", "sku": "7"},
        "max_images": 5,
        "max_tokens": 6,
        "max_seconds": 1.5,
        "patience": 2,
        "review": False,
        "review_timeout": 60,
        "callback_url": "http://shop/hook",
    }


def test_a_repeatable_flag_names_one_item():
    arguments = "--check a? --check b? --image a.png --mask m.png --reference r.png --max-cost 0.5 --no-mend"

    assert collected(request_flags(), arguments.split()) == {
        "checks": ["a?", "b?"],
        "image": "a.png",
        "mask": "m.png",
        "references": ["r.png"],
        "max_cost": 0.5,
        "mend": False,
    }


def test_a_flag_that_is_left_out_overrides_nothing():
    assert collected(request_flags(), []) == {}


def test_rerun_claims_no_default_where_the_earlier_runs_value_holds():
    run, rerun = (CliRunner().invoke(main, [name, "--help"]).output for name in ("run", "rerun"))

    assert "Default: 3" in run and "Default: 3" not in rerun


class Later(BaseModel):
    words: list[str] = []
    top_price: float | None = None
    caption: str | None = None


@pytest.mark.parametrize(
    ("name", "arguments", "value"),
    [
        ("words", ["--words", "a", "--words", "b"], ["a", "b"]),
        ("top_price", ["--top-price", "0.5"], 0.5),
        ("caption", ["--caption", "7"], "7"),
    ],
)
def test_a_new_field_gets_a_flag_by_itself(name, arguments, value):
    flag = flag_for(name, Later.model_json_schema()["properties"][name])

    assert collected(flag, arguments) == {name: value}


@pytest.mark.parametrize("name", ["run", "rerun", "batch"])
def test_every_request_field_is_a_flag(name):
    flags = {parameter.name for parameter in main.get_command(None, name).params}

    assert set(Request.model_fields) - {"prompt", "rerun"} <= flags


@pytest.mark.parametrize("name", COMMANDS)
def test_every_listed_command_loads(name):
    assert main.get_command(None, name).name == name
    assert CliRunner().invoke(main, [name, "--help"]).exit_code == 0


def test_a_helper_module_is_no_command():
    assert "No such command" in CliRunner().invoke(main, ["flags"]).stderr
