"""What pydantic finds wrong with a value, in a user's words."""

from collections.abc import Mapping
from typing import Any

WORDS = {
    "missing": "Fill this in.",
    "literal_error": "Use {expected}.",
    "bool_parsing": "Use yes or no.",
    "int_parsing": "Use a whole number.",
    "int_parsing_size": "Use a smaller number.",
    "float_parsing": "Use a number, such as 2.5.",
    "finite_number": "Use a number, such as 2.5.",
    "greater_than": "Use more than {gt:,.0f}.",
    "greater_than_equal": "Use {ge:,.0f} or more.",
    "less_than": "Use less than {lt:,.0f}.",
    "less_than_equal": "Use {le:,.0f} or less.",
    "string_too_long": "{which} has {length:,} characters; the most is {max_length:,}.",
    "too_long": "That is {actual_length}; the most is {max_length}.",
}


def in_words(problem: Mapping[str, Any]) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    line = [f"Line {part + 1}" for part in problem["loc"] if isinstance(part, int)]
    known = {"which": line[0] if line else "This", "length": len(str(problem["input"]))}
    return WORDS.get(problem["type"], "This can't be used here.").format(**known, **problem.get("ctx", {}))
