import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imageloop.providers.prompt_syntax import for_a1111, for_comfyui, for_images_api, without_tags

PIECES = [*"()[]\\:#|<>{}_ \n1.x", "AND", "BREAK", "embedding:", "lora:", "sd_cpp_extra_args"]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
seeded = settings(derandomize=True, max_examples=300, database=None, deadline=None)


@pytest.mark.parametrize("plain", [without_tags, for_a1111, for_comfyui, for_images_api])
def test_ordinary_words_pass_untouched(plain):
    words = 'Ein Bär & a 猫, 3 < 4, a sign: "BRAND new", 50% off!'
    assert plain(words) == words


@pytest.mark.parametrize(
    ("words", "sent"),
    [
        ("(cat:1.9) [a:b:0.5]", r"\(cat:1.9\) \[a:b:0.5\]"),
        ("salt AND pepper BREAK room", "salt and pepper break room"),
        ("a clock at 5:30", "a clock at 5:30,"),
        ("the #1 dad", "the  1 dad"),
    ],
)
def test_a1111_gets_the_words_without_their_syntax(words, sent):
    assert for_a1111(words) == sent


@seeded
@given(texts)
def test_no_text_is_syntax_to_a1111(text):
    unescaped = re.sub(r"\\[\\()\[\]]", "", sent := for_a1111(text))
    assert not re.search(r"[\\()\[\]]", unescaped)
    assert not re.search(r"#|\bAND\b|\bBREAK\b|<\w+:|:\s*[-+]?[\d.]+\s*$", sent)


@seeded
@given(texts)
def test_no_text_is_syntax_to_comfyui(text):
    assert not re.search(r"(?<!\\)[()]|embedding:", for_comfyui(text))
