"""Reading what chat models really write. A reader returns what was said or raises `Unreadable`."""

from activities.replies.answers import read_answers
from activities.replies.prompt import read_prompt
from activities.replies.reading import Unreadable, fields
from activities.replies.score import Critique, read_score

__all__ = ["Critique", "Unreadable", "fields", "read_answers", "read_prompt", "read_score"]
