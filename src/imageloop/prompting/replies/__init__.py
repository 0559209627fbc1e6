"""Reading what chat models really write. A reader returns what was said or raises `Unreadable`."""

from imageloop.prompting.replies.answers import read_answers
from imageloop.prompting.replies.checks import Written, read_checks
from imageloop.prompting.replies.prompt import read_prompt
from imageloop.prompting.replies.reading import Unreadable, fields, strings
from imageloop.prompting.replies.score import Critique, read_score

__all__ = [
    "Critique",
    "Unreadable",
    "Written",
    "fields",
    "read_answers",
    "read_checks",
    "read_prompt",
    "read_score",
    "strings",
]
