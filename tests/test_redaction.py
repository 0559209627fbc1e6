import html
import json
from base64 import b64encode
from urllib.parse import quote

import pytest

from imageloop.config.roles import Role
from imageloop.domain.text import redacted
from imageloop.providers.http import error_text

KEY = 'sk-a/b+c"d\\e<f'
ALL_ESCAPED = "".join(f"\\u{ord(each):04X}" for each in KEY)
IN_JSON = json.dumps(KEY)[1:-1].replace("/", "\\/").replace("<", "\\u003c")


@pytest.mark.parametrize(
    "echo",
    [
        KEY,
        ALL_ESCAPED,
        IN_JSON,
        json.dumps(IN_JSON)[1:-1],
        quote(KEY),
        html.escape(KEY),
        b64encode(KEY.encode()).decode(),
    ],
)
def test_a_key_is_hidden_however_it_is_escaped(echo):
    assert redacted(f"bad key {echo}.", KEY) == "bad key [key]."


@pytest.mark.parametrize(
    "body", ['{"error": {"message": "%s"}}', '{"other": ["%s"]}', '{"message": "%s', "x" * 190 + "%s"]
)
def test_an_error_shows_no_part_of_the_key(body):
    said = error_text(Role(name="critic", api_key=KEY), (body % ALL_ESCAPED).encode())
    assert "[key]" in said and "sk-" not in said and "u00" not in said


def test_a_placeholder_is_no_secret():
    assert redacted("none of it", "none") == "none of it"
