"""How chat servers differ: in the fields that they take, and in the shapes of their replies."""

import json
import re
from typing import Any

from imageloop.config.roles import Role, origin
from imageloop.providers.base import Ask, Reply, Token

MAX_HEADROOM = 8192

SYNONYMS = {"response_format": "response_format|json_schema", "logprobs": "logprobs|log probabilities"}
# A schema's bounds, which some servers don't take. Our own reading of a reply holds them anyway.
BOUNDS = {"maxLength", "minLength", "maxItems", "minItems", "maximum", "minimum", "pattern"}
PARTS = {"top_logprobs": "logprobs"} | dict.fromkeys(BOUNDS, "response_format")  # Each can go alone.
_OUT_OF_ROOM = re.compile("output limit was reached", re.I)
_ONE_PICTURE = re.compile(
    r"\b(?:most|one|1|single|multi|multiple|many|number of|max\w*)\b.{0,20}\bimage", re.I
)


class Dialect:
    def __init__(self, role: Role) -> None:
        # A keyless OVH user has two calls a minute, so the first try already suits its thinking models.
        model = role.model.lower()
        usual = "low" if "gpt-oss" in model else "none" if re.search(r"qwen-?3\.\d", model) else None
        self.effort = role.reasoning_effort or usual
        self.headroom = 0 if self.effort in (None, "none") else 1024  # Thinking counts towards the cap.
        host = origin(role.url)[1] or ""
        self.rejected = {"max_tokens"} if host == "api.openai.com" else set()
        self.extra = role.extra
        self.one_picture = False
        self.counts_logprobs = host.endswith((".together.ai", ".together.xyz")) or role.dialect == "together"

    def options(self, ask: Ask) -> dict[str, Any]:
        schema = _without(self.rejected & BOUNDS, ask.schema)
        cap = "max_completion_tokens" if "max_tokens" in self.rejected else "max_tokens"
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
        if ask.logprobs and "logprobs" not in self.rejected:
            # OVH allows no more than one rival.
            wanted |= {"logprobs": 1} if self.counts_logprobs else {"logprobs": True, "top_logprobs": 1}
        left_out = self.rejected | self.extra.keys()  # The user's own fields are sent as they are.
        if "max_completion_tokens" in self.extra:
            left_out.add("max_tokens")
        return {name: value for name, value in wanted.items() if value is not None and name not in left_out}

    def drop_named(self, options: dict[str, Any], complaint: str) -> set[str]:
        """The fields of `options` that the error names. Later requests leave them out."""
        # Some errors quote the whole request, which names every field.
        complaint = re.split(r"""["'](?:messages|input|request)\\?["']:""", complaint, maxsplit=1)[0]
        sent = [*options, *(name for name in BOUNDS if options != _without({name}, options))]
        complaint = re.sub("(max|min)_(items|length)", r"\1\2", complaint)  # As Gemini spells them
        named = {name for name in sent if re.search(rf"\b({SYNONYMS.get(name, name)})\b", complaint, re.I)}
        named -= {PARTS[name] for name in named & PARTS.keys()}
        if (
            options.get("logprobs") is True
            and "logprobs" in named
            and re.search(r"\bint(eger)?\b", complaint)
        ):
            self.counts_logprobs = True
        else:
            self.rejected |= named
        return named

    def joins_pictures_after(self, complaint: str) -> bool:
        """Whether the error is about a call's several pictures. Later calls show them side by side."""
        about_them = bool(_ONE_PICTURE.search(complaint))
        self.one_picture |= about_them
        return about_them

    def is_out_of_room(self, complaint: str) -> bool:
        """OpenAI's error for a model that thought up to the cap. It names `max_tokens`, but takes it."""
        return bool(_OUT_OF_ROOM.search(complaint))

    def ran_out_thinking(self, headroom: int) -> None:
        """`headroom` is what that request had. Other calls may have raised it since."""
        self.headroom = max(self.headroom, min(max(headroom * 4, 2048), MAX_HEADROOM))


def _without(keywords: set[str], schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without(keywords, each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    # A dict under such a name is a property that happens to be called so.
    kept = {key: value for key, value in schema.items() if key not in keywords or isinstance(value, dict)}
    return {key: _without(keywords, value) for key, value in kept.items()}


# With any number of backslashes, as a reply may be encoded more than once.
_ESCAPE = re.compile(r"(?<!\\)\\++(?:(?:u00|x)([2-7][0-9a-fA-F])|(/))")


def read_completion(role: Role, completion: Any) -> tuple[Reply, bool]:
    """The reply, and whether the model spent tokens on thinking."""
    choice = completion["choices"][0]
    message, finish = choice["message"], choice.get("finish_reason")
    content = message.get("content") or ""
    parts = content if isinstance(content, list) else [content]
    text = "".join(part if isinstance(part, str) else _part(part, "text") for part in parts)
    refusal = message.get("refusal") or "".join(_part(part, "refusal") for part in parts)
    if finish == "content_filter":
        text, refusal = "", refusal or "a content filter stopped it"
    usage, tokens = completion.get("usage"), _tokens(choice.get("logprobs"))
    spelled = "".join(token.text for token in tokens)
    reply = Reply(
        text=_without_key(role, text),
        refusal=_without_key(role, str(refusal)),
        cut_off=finish == "length",
        tokens=tokens if _without_key(role, spelled) == spelled else [],
        input_tokens=_count(usage, "prompt_tokens"),
        output_tokens=_count(usage, "completion_tokens"),
    )
    hidden = isinstance(usage, dict) and _count(usage.get("completion_tokens_details"), "reasoning_tokens")
    apart = message.get("reasoning") or message.get("reasoning_content")
    return reply, reply.cut_off and bool(hidden or apart or not text.strip() or shows_thinking(text))


def _without_key(role: Role, text: str) -> str:
    """The text is JSON that is yet to be decoded, so escapes could spell the key."""
    text = role.redact(text)
    plain = _ESCAPE.sub(lambda found: found[2] or json.dumps(chr(int(found[1], 16)))[1:-1], text)
    return hidden if (hidden := role.redact(plain)) != plain else text


def _part(part: Any, kind: str) -> str:
    wanted = isinstance(part, dict) and part.get("type", kind) in (kind, f"output_{kind}")
    return str(part.get(kind) or "") if wanted else ""


def _tokens(logprobs: Any) -> list[Token]:
    """None at all where they are malformed: the plain answer still stands."""
    try:
        if not logprobs.get("content"):  # Together gives two lists.
            pairs = zip(logprobs["tokens"], logprobs["token_logprobs"], strict=True)
            return [Token(str(text), float(logprob)) for text, logprob in pairs]
        return [
            Token(
                str(token["token"]),
                float(token["logprob"]),
                {str(rival["token"]): float(rival["logprob"]) for rival in token.get("top_logprobs") or []},
            )
            for token in logprobs["content"]
        ]
    except (LookupError, AttributeError, TypeError, ValueError, OverflowError):
        return []


def _count(usage: Any, name: str) -> int:
    count = usage.get(name) if isinstance(usage, dict) else 0
    return int(count) if isinstance(count, int | float) and 0 <= count < 10**9 else 0


_NAME = r"(?:\w{1,12}[:_])?(?:think(?:ing)?|thoughts?|reason(?:ing)?|analysis|reflection|scratchpad)"
_OPENS = rf"<\|?{_NAME}\|?>|\[{_NAME}\]|◁think▷|<\|begin_of_thought\|>|<\|channel\|>analysis"
_CLOSES = rf"<\|?/{_NAME}\|?>|\[/{_NAME}\]|◁/think▷|<\|end_of_thought\|>|<\|channel\|>final|assistantfinal"
_JSON_STRING = r':\s*+"(?:\\.|[^"\\\n])*+"\s*+[,}]'  # A tag inside one is only text.
_TAGS = re.compile(rf"(?P<opens>{_OPENS})|(?P<closes>{_CLOSES})|{_JSON_STRING}", re.I)
_MARKERS = re.compile(r"</?(?:answer|output|response)>|<\|\w{1,20}\|>|\ufeff")


def shows_thinking(text: str) -> bool:
    return any(tag.lastgroup for tag in _TAGS.finditer(text))


def without_thinking(text: str) -> str:
    """Either tag may be missing: a chat template can hold the first, and a token cap can take the second."""
    kept: list[str] = []
    start: int | None = 0  # None within a thought
    for tag in _TAGS.finditer(text):
        if tag["opens"] and start is not None:
            kept.append(text[start : tag.start()])
            start = None
        elif tag["closes"]:
            if start is not None:
                kept.clear()
            start = tag.end()
    return _MARKERS.sub("", "\n".join(kept if start is None else [*kept, text[start:]]))
