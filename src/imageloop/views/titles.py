"""Short titles for long prompts, which keep the words that tell them apart."""

from os.path import commonprefix

from imageloop.domain.text import clip

OPENING, CONTEXT = 2, 2  # Words kept from the start, and before the first that differs
ALWAYS_SEEN = 30  # Characters: what even a phone's card has room for, before a few more words
LONGEST = 200


def titles(prompts: list[str]) -> list[str]:
    return [clip(_title(prompt, prompts), LONGEST) for prompt in prompts]


def _title(prompt: str, others: list[str]) -> str:
    starts = (commonprefix([prompt, other]) for other in others if other != prompt)  # noqa: RUF071 (not paths)
    shared = max(starts, key=len, default="")
    if len(shared) <= ALWAYS_SEEN:
        return prompt
    # Where words have no spaces between them, as in Chinese, characters stand in.
    opening = " ".join(shared.split(" ")[:OPENING])[: ALWAYS_SEEN // 2]
    context = " ".join(shared.split(" ")[-CONTEXT - 1 :])[-ALWAYS_SEEN // 2 - 5 :]
    return f"{opening} … {context}{prompt[len(shared) :]}"
