"""One role's settings: which service refines, draws or judges, and within what limits."""

import json
import re
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator
from pydantic_settings import NoDecode

from imageloop.domain.setup import HELPERS as HELPERS
from imageloop.domain.setup import Editing, PromptStyle, draws, is_named, prefix_of
from imageloop.domain.setup import RoleName as RoleName
from imageloop.domain.text import redacted

ROLES: tuple[RoleName, ...] = ("refiner", "generator", "critic")
Kind = Literal[
    "openai",
    "transformers",
    "ovh",
    "openrouter",
    "fal",
    "replicate",
    "horde",
    "comfyui",
    "a1111",
    "diffusers",
    "function",
    "none",
]
AMOUNT = r"[0-9]{0,9}\.?[0-9]{1,12}"
SIZE = r"[1-9][0-9]{1,3}x[1-9][0-9]{1,3}"


def origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


def may_use_proxy(url: str) -> bool:
    """HTTP_PROXY is for other machines: a proxy can't reach this one, and must not see its calls."""
    return not is_loopback(origin(url)[1])


def checked_url(url: str) -> str:
    url = url.strip()
    scheme, host, _ = origin(url)
    if scheme not in ("http", "https") or not host:
        raise ValueError("must be a URL that starts with http:// or https://")
    if "@" in urlsplit(url).netloc:
        raise ValueError("must not hold a password: put user:password in the role's API_KEY")
    return url.rstrip("/")


def checked_key(key: SecretStr) -> SecretStr:
    text = key.get_secret_value().strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("has characters that an HTTP header can't carry")
    return SecretStr(text)


class RoleSettings(BaseModel):
    """The `IMAGELOOP_<ROLE>__*` variables that every role takes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: Kind = "openai"
    url: str = ""
    model: str = ""
    api_key: SecretStr = SecretStr("")
    timeout: float = Field(default=120, gt=0)
    attempts: int = Field(default=4, ge=1, le=20)
    rate_per_minute: int = Field(default=0, ge=0, le=10**6)  # 0: no limit
    concurrency: int = Field(default=0, ge=0, le=1000)  # 0: no limit
    device: str | None = None
    price: str | None = None
    extra: Annotated[dict[str, Any], NoDecode] = {}  # Added to each call's JSON

    _checked_key = field_validator("api_key")(checked_key)

    @field_validator("url")
    @classmethod
    def _checked_url(cls, url: str) -> str:
        return url and checked_url(url)

    @field_validator("price", mode="before")
    @classmethod
    def _checked_price(cls, price: object) -> str | None:
        text = f"{price:.12f}" if isinstance(price, float) else str(price).strip()
        if price is not None and not re.fullmatch(rf"{AMOUNT}( *, *{AMOUNT})?", text):
            raise ValueError(
                "must have no currency: like 0.04 for a picture, or 0.1,0.5 for a million tokens in and out"
            )
        return None if price is None else text

    @field_validator("extra", mode="before")
    @classmethod
    def _checked_extra(cls, extra: object) -> object:
        with suppress(TypeError, ValueError):
            extra = json.loads(extra) if isinstance(extra, str) else extra
            if isinstance(extra, dict) and json.dumps(extra, allow_nan=False):
                return extra
        raise ValueError("""must be a JSON object, such as '{"quality": "low"}'""")


class ChatSettings(RoleSettings):
    """Of a role that reads or writes words."""

    reasoning_effort: str | None = None
    threshold: float | None = Field(default=None, ge=0, le=1)
    picture_side: int | None = Field(default=None, ge=64, le=4096)
    instructions: str = Field(default="", max_length=4000)  # House rules


class DrawingSettings(RoleSettings):
    """Of a role that draws."""

    steps: int | None = Field(default=None, ge=1, le=500)
    guidance: float | None = Field(default=None, ge=0, le=50)
    sampler: str | None = None
    graph: Path | None = None
    dialect: Literal["openai", "together", "localai", "xai"] | None = None
    sizes: str | None = None  # The only ones that the model draws, where its name doesn't tell
    prompt_style: PromptStyle | None = None
    edits: str | None = None
    transparency: bool | None = None

    @field_validator("edits")
    @classmethod
    def _checked_edits(cls, edits: str | None) -> str | None:
        ways = {way.strip() for way in (edits or "none").lower().split(",")}
        if ways != {"none"} and not ways <= Editing.model_fields.keys():
            raise ValueError("must be none, or some of instruction,mask,references")
        return edits and ",".join(sorted(ways))

    @property
    def editing(self) -> Editing | None:
        """What `EDITS` says."""
        ways = (self.edits or "").split(",")
        return Editing(**{way: way in ways for way in Editing.model_fields}) if self.edits else None

    @field_validator("sizes")
    @classmethod
    def _checked_sizes(cls, sizes: str | None) -> str | None:
        if sizes and not re.fullmatch(rf" *{SIZE}( *, *{SIZE})* *", sizes):
            raise ValueError("must be like 1024x1024,1536x1024")
        return sizes


class Role(ChatSettings, DrawingSettings):
    """A role's settings with the profile's and the kind's defaults filled in."""

    name: RoleName
    sandbox: bool = False
    aliases: dict[str, str] = {}

    def variable(self, setting: str) -> str:
        """The environment variable that a user should change to fix `setting`, such as "MODEL"."""
        return self.aliases.get(setting, prefix_of(self.name) + setting)

    @property
    def key(self) -> str:
        return self.api_key.get_secret_value()

    @property
    def who(self) -> str:
        return f"the model {self.name}" if is_named(self.name) else f"the {self.name}"

    @property
    def label(self) -> str:
        """How messages name this service."""
        return f"{self.who} at {urlsplit(self.url).netloc}" if self.url else f"{self.who} {self.model}"

    def endpoint(self, path: str) -> str:
        """The URL with `path` added before its query, such as Azure's `?api-version=`."""
        base, mark, query = self.url.partition("?")
        return f"{base.rstrip('/')}{path}{mark and ('&' if '?' in path else '?')}{query}"

    def redact(self, text: str) -> str:
        return redacted(text, self.key)

    @property
    def draws(self) -> bool:
        return draws(self.name)

    @property
    def title(self) -> str:
        """How results name the model."""
        model = "sandbox" if self.sandbox else self.model
        if not is_named(self.name):
            return model or self.kind
        return self.name if model in ("", self.name) else f"{self.name} ({model})"

    @property
    def prices(self) -> list[float]:
        """Of a picture; for a chat role, of a million tokens in and out."""
        return [float(part) for part in self.price.split(",")] if self.price else []

    def chat_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        prices = self.prices
        return (input_tokens * prices[0] + output_tokens * prices[-1]) / 10**6 if prices else None

    @property
    def quota(self) -> tuple[object, ...]:
        """The same for roles that share one limit."""
        return origin(self.url), self.model, self.key, self.device

    @property
    def limited(self) -> bool:
        return bool(self.rate_per_minute or self.concurrency)


OVH_CHAT_URL = "https://oai.endpoints.kepler.ai.cloud.ovh.net/v1"
OVH_SD_URL = "https://stable-diffusion-xl.endpoints.kepler.ai.cloud.ovh.net/api/text2image"
OPENAI_URL = "https://api.openai.com/v1"
OPENROUTER_URL = "https://openrouter.ai/api/v1"
FAL_URL = "https://queue.fal.run"
REPLICATE_URL = "https://api.replicate.com/v1"
HORDE_URL = "https://aihorde.net/api/v2"

IN_PROCESS = ("transformers", "diffusers")
Kinds = dict[Kind, dict[str, Any]]

CHAT_KINDS: Kinds = {
    "openai": {},
    "transformers": {"model": "Qwen/Qwen3-VL-4B-Instruct", "concurrency": 1, "timeout": 600},
}
LOCATOR_KINDS: Kinds = {
    "transformers": {"model": "google/owlv2-base-patch16-ensemble", "concurrency": 1, "timeout": 600},
}
GENERATOR_KINDS: Kinds = {
    "ovh": {},
    "openai": {"timeout": 300},  # A call that is given up on is paid for all the same.
    "openrouter": {"url": OPENROUTER_URL, "model": "google/gemini-3.1-flash-image", "timeout": 300},
    "fal": {"url": FAL_URL, "model": "fal-ai/fast-sdxl"},
    "replicate": {"url": REPLICATE_URL, "model": "stability-ai/sdxl"},
    "horde": {"url": HORDE_URL, "model": "SDXL 1.0", "timeout": 300, "rate_per_minute": 90},
    "comfyui": {"url": "http://127.0.0.1:8188", "concurrency": 1},
    "a1111": {"url": "http://127.0.0.1:7860", "concurrency": 1},
    "diffusers": {"model": "stabilityai/stable-diffusion-xl-base-1.0", "concurrency": 1, "timeout": 3600},
}


def kinds_for(name: RoleName) -> Kinds:
    return GENERATOR_KINDS if draws(name) else LOCATOR_KINDS if name == "locator" else CHAT_KINDS
