import re

import pytest

from imageloop.cli.common import say_error
from imageloop.domain.text import one_line
from imageloop.providers.errors import Rejected
from tests.support.fake_generators import FakeOvh
from tests.support.orders import order
from tests.support.wire import Answer, Wire


async def test_an_anonymous_call_has_two_prompts_and_no_authorization(make):
    with FakeOvh() as ovh:
        await make("ovh", ovh.url).draw(order())
    [call] = ovh.calls
    assert call.json == {"prompt": "a red cat", "negative_prompt": "blurry"}
    assert call.headers["accept"] == "application/octet-stream" and "authorization" not in call.headers


async def test_a_retired_endpoint_is_two_lines_with_commands_to_copy(make, capsys):
    with Wire(lambda _: Answer("", 404)) as ovh, pytest.raises(Rejected) as raised:
        await make("ovh", ovh.url).draw(order())
    say_error(one_line(str(raised.value)))

    cause, commands = capsys.readouterr().err.splitlines()
    assert "2027-02-10" in cause and "volunteers" in commands
    assert re.findall(r'imageloop run --profile (\w+) "a red fox"', commands) == ["horde", "openai"]


async def test_diagnose_finds_a_bad_key(make):
    with Wire(lambda _: Answer("", 403)) as ovh, pytest.raises(Rejected, match="API_KEY"):
        await make("ovh", ovh.url, api_key="wrong").diagnose()
