"""Whether a model's quote is in the user's words, in any language."""

import unicodedata
from functools import lru_cache


@lru_cache(maxsize=256)
def bare(text: str) -> str:
    """Without case, spacing and punctuation, and with one form for each letter."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return "".join(each for each in folded if unicodedata.category(each)[0] not in "PZC")


def is_in(quote: str, *texts: str) -> bool:
    wanted = bare(quote)
    return bool(wanted) and any(wanted in bare(text) for text in texts)
