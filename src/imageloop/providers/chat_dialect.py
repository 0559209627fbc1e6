"""Which optional request fields a chat server takes, learnt from what it rejects."""

import re
from dataclasses import dataclass
from typing import Any

from imageloop.providers.base import Ask
from imageloop.roles import Role

MAX_HEADROOM = 8192

# What to leave out, in turn, when a server doesn't say what it dislikes.
GUESSES = (
    {"logprobs", "top_logprobs"},
    {"maxLength", "seed"},
    {"response_format"},
    {"reasoning_effort"},
    {"max_tokens"},
    {"temperature"},
    {"max_completion_tokens"},
)
SYNONYMS = {"response_format": "response_format|json_schema", "logprobs": "logprobs|log probabilities"}
PARTS = {"top_logprobs": "logprobs", "maxLength": "response_format"}


@dataclass(frozen=True)
class Trial:
    """One request's options, and what was believed when it left. Other calls may have learnt more since."""

    options: dict[str, Any]
    sent: frozenset[str]
    guesses: tuple[frozenset[str], ...]
    headroom: int


class Dialect:
    def __init__(self, role: Role) -> None:
        # A keyless OVH user has two calls a minute, so the first try already suits its thinking models.
        model = role.model.lower()
        usual = "low" if "gpt-oss" in model else "none" if re.search(r"qwen-?3\.\d", model) else None
        self.effort = role.reasoning_effort or usual
        self.headroom = 0 if self.effort in (None, "none") else 1024  # Thinking counts towards the cap.
        self.rejected: set[str] = set()
        self.accepted: set[str] = set()
        self.guesses: tuple[frozenset[str], ...] = ()

    def trial(self, ask: Ask) -> Trial:
        without = self.rejected.union(*self.guesses)
        uncapped = _without_lengths(ask.schema)
        schema = uncapped if "maxLength" in without else ask.schema
        cap = "max_completion_tokens" if "max_tokens" in without else "max_tokens"
        wanted = {
            cap: ask.max_tokens + self.headroom,
            "temperature": ask.temperature,
            "seed": ask.seed,
            "reasoning_effort": self.effort,
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": ask.name, "schema": schema, "strict": True},
            },
        }
        if ask.logprobs and "logprobs" not in without:
            wanted |= {"logprobs": True, "top_logprobs": 1}  # OVH allows no more.
        options = {name: value for name, value in wanted.items() if value is not None and name not in without}
        lengths = {"maxLength"} if "response_format" in options and schema != uncapped else set()
        return Trial(options, frozenset(options.keys() | lengths), self.guesses, self.headroom)

    def worked(self, trial: Trial) -> None:
        self.accepted |= trial.sent
        if trial.guesses and trial.guesses == self.guesses:
            # The last guess did it. The earlier ones may be innocent, so the next call sends them again.
            self.rejected |= trial.guesses[-1]
            self.guesses = ()

    def adapt(self, trial: Trial, complaint: str, *, may_guess: bool) -> bool:
        """Learn from a rejection. True if the next request will differ."""
        # Some errors quote the whole request, which names every field.
        complaint = re.split(r"""["'](?:messages|input|request)\\?["']:""", complaint, maxsplit=1)[0]
        named = {
            name for name in trial.sent if re.search(rf"\b({SYNONYMS.get(name, name)})\b", complaint, re.I)
        }
        self.rejected |= named - {PARTS[name] for name in named & PARTS.keys()}
        if trial.sent & self.rejected.union(*self.guesses):
            return True
        if not may_guess:
            return False
        for guess in GUESSES:
            if suspects := (trial.sent & guess) - self.accepted:
                self.guesses += (suspects,)
                return True
        self.guesses = ()  # The fault lies elsewhere.
        return False

    def ran_out_thinking(self, trial: Trial) -> None:
        self.headroom = max(self.headroom, min(max(trial.headroom * 4, 2048), MAX_HEADROOM))


def _without_lengths(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    return {key: _without_lengths(value) for key, value in schema.items() if key != "maxLength"}
