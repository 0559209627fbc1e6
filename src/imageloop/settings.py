"""Settings from the environment or a `.env` file, and the roles that follow from them."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from dotenv import dotenv_values
from platformdirs import user_data_path
from pydantic import AfterValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from imageloop.domain.names import TASK_QUEUE
from imageloop.domain.setup import DRAWING_ROLES
from imageloop.domain.text import one_line
from imageloop.errors import BadSettings
from imageloop.roles import (
    HELPERS,
    ROLES,
    Kind,
    Role,
    RoleName,
    RoleSettings,
    checked_key,
    checked_url,
    origin,
)

OVH_CHAT_URL = "https://oai.endpoints.kepler.ai.cloud.ovh.net/v1"
OVH_SD_URL = "https://stable-diffusion-xl.endpoints.kepler.ai.cloud.ovh.net/api/text2image"

CHAT_KINDS: dict[Kind, dict[str, Any]] = {
    "openai": {},
    "transformers": {"model": "Qwen/Qwen3-VL-4B-Instruct", "concurrency": 1, "timeout": 600},
}
LOCATOR_KINDS: dict[Kind, dict[str, Any]] = {
    "transformers": {"model": "google/owlv2-base-patch16-ensemble", "concurrency": 1, "timeout": 600},
}
GENERATOR_KINDS: dict[Kind, dict[str, Any]] = {
    "ovh": {},
    "openai": {},
    "comfyui": {"url": "http://127.0.0.1:8188", "concurrency": 1},
    "a1111": {"url": "http://127.0.0.1:7860", "concurrency": 1},
    "diffusers": {"model": "stabilityai/stable-diffusion-xl-base-1.0", "concurrency": 1, "timeout": 3600},
}
OVH_CHOICES = {"profile", "ovh_token", "ovh_chat_url", "ovh_model", "ovh_sd_url"}
ALWAYS_IN_IDENTITY = {
    *("url", "model", "device", "reasoning_effort", "threshold", "picture_side"),
    *("steps", "guidance", "sampler", "graph", "dialect"),
}
IN_PROCESS = ("transformers", "diffusers")

Url = Annotated[str, AfterValidator(checked_url)]
Key = Annotated[SecretStr, AfterValidator(checked_key)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="IMAGELOOP_",
        env_nested_delimiter="__",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        populate_by_name=True,
    )

    profile: Literal["ovh", "local", "sandbox"] = "ovh"
    refiner: RoleSettings = RoleSettings()
    generator: RoleSettings = RoleSettings()
    critic: RoleSettings = RoleSettings()
    fallback: RoleSettings = RoleSettings()
    editor: RoleSettings = RoleSettings()
    locator: RoleSettings = RoleSettings()

    ovh_token: Key = Field(default=SecretStr(""), validation_alias="OVH_AI_ENDPOINTS_ACCESS_TOKEN")
    ovh_chat_url: Url = Field(default=OVH_CHAT_URL, validation_alias="OVH_AI_ENDPOINTS_MODEL_URL")
    ovh_model: str = Field(default="gpt-oss-120b", validation_alias="OVH_AI_ENDPOINTS_MODEL_NAME")
    ovh_sd_url: Url = Field(default=OVH_SD_URL, validation_alias="OVH_AI_ENDPOINTS_SD_URL")

    home: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] = user_data_path(
        "imageloop", appauthor=False
    )
    store: str | None = Field(default=None, pattern=r"^s3://[^/]+")
    outage_seconds: float = Field(default=3600, ge=0)
    grace_seconds: float = Field(default=130, ge=0)

    temporal_port: int | None = Field(default=None, ge=1, le=65535)
    temporal_ui_port: int | None = Field(default=None, ge=1, le=65535)
    temporal_ui_url: Url | None = None
    temporal_binary: str | None = None
    temporal_metrics: str | None = Field(default=None, pattern=r"^(.+:)?[0-9]{1,5}$")
    search_attributes: bool | None = None  # By default, only where Temporal is embedded

    api_token: Key = SecretStr("")
    public_url: Url | None = None
    webhook_hosts: str = ""
    webhook_secret: Key = SecretStr("")

    def role(self, name: RoleName) -> Role:
        """The role's own variables over its profile's, over its kind's defaults."""
        own = self._own(name)
        profile = self._profile(name)
        if name in HELPERS:  # Only ever what the user named: no profile's host, and no other role's key.
            inherited: dict[str, Any] = {"kind": "transformers" if name == "locator" else "openai"}
        elif not self._points_elsewhere(name):
            self._refuse_silent_ovh(name)
            inherited = profile
        elif own.get("kind", profile["kind"]) == profile["kind"]:
            # Another host gets neither the profile's key nor its limits.
            inherited = {"kind": profile["kind"], "model": profile.get("model", "")}
        else:
            inherited = {}

        kinds = (
            GENERATOR_KINDS if name in DRAWING_ROLES else LOCATOR_KINDS if name == "locator" else CHAT_KINDS
        )
        values = inherited | own
        if values["kind"] == "function":
            return Role(name=name, **values)
        if values["kind"] not in kinds:
            raise BadSettings(f"IMAGELOOP_{name.upper()}__KIND: must be one of {', '.join(kinds)}")
        values["aliases"] = {k: v for k, v in values.get("aliases", {}).items() if k.lower() not in own}
        role = Role(name=name, **kinds[values["kind"]] | values)
        if not (role.url or role.sandbox or role.kind in IN_PROCESS):
            raise BadSettings(f"{role.variable('URL')}: required for kind {role.kind}")
        return role

    def with_functions(self, functions: Mapping[RoleName, object]) -> Self:
        """With these roles done by the caller's own functions. Only their limits are kept."""
        limits = {"timeout", "attempts", "rate_per_minute", "concurrency", "threshold", "picture_side"}
        limits |= {"price", "prompt_style"}
        roles = {
            str(name): RoleSettings(
                kind="function",
                model=getattr(function, "__name__", "function"),
                **{setting: value for setting, value in self._own(name).items() if setting in limits},
            )
            for name, function in functions.items()
        }
        return self.model_copy(update=roles)

    def with_helpers(self, names: Iterable[RoleName]) -> list[RoleName]:
        """These roles, then the optional ones that are set up and go with them."""
        names = list(names)
        return names + [name for name, helped in HELPERS.items() if helped in names and self._own(name)]

    @property
    def own_queue(self) -> str:
        """A queue named after the providers, so that commands with different ones never trade work."""
        roles = [_identity(self.role(name)) for name in self.with_helpers(ROLES)]
        return f"{TASK_QUEUE}-{_hash((self.store, roles))}"

    def fingerprint(self, roles: Iterable[Role]) -> str:
        return _hash([_identity(role.model_copy(update={"price": None})) for role in roles])

    @property
    def names_providers(self) -> bool:
        return bool(self.model_fields_set & {*ROLES, *HELPERS, *OVH_CHOICES})

    @property
    def secrets(self) -> list[str]:
        keys = [self.ovh_token, self.api_token, self.webhook_secret]
        keys += [getattr(self, name).api_key for name in (*ROLES, *HELPERS)]
        return [key.get_secret_value() for key in keys if key]

    def _own(self, name: RoleName) -> dict[str, Any]:
        own: RoleSettings = getattr(self, name)
        return own.model_dump(exclude_unset=True)

    def _profile(self, name: RoleName) -> dict[str, Any]:
        draws = name == "generator"
        if self.profile == "sandbox":
            return {"kind": "a1111" if draws else "openai", "sandbox": True, "url": "", "concurrency": 0} | (
                {} if draws else {"model": "sandbox"}
            )
        if self.profile == "local":
            return {"kind": "diffusers" if draws else "transformers"}

        aliases = {
            "API_KEY": "OVH_AI_ENDPOINTS_ACCESS_TOKEN",
            "URL": "OVH_AI_ENDPOINTS_SD_URL" if draws else "OVH_AI_ENDPOINTS_MODEL_URL",
        }
        keyed = self.ovh_token or self._own(name).get("api_key")
        shared = {"api_key": self.ovh_token, "rate_per_minute": 400 if keyed else 2, "aliases": aliases}
        if draws:
            return shared | {"kind": "ovh", "url": self.ovh_sd_url}
        if name == "refiner":
            aliases["MODEL"] = "OVH_AI_ENDPOINTS_MODEL_NAME"
        model = self.ovh_model if name == "refiner" else "Qwen3.8-27B"
        return shared | {"kind": "openai", "url": self.ovh_chat_url, "model": model}

    def _points_elsewhere(self, name: RoleName) -> bool:
        own, profile = self._own(name), self._profile(name)
        if "url" in own:
            return origin(own["url"]) != origin(profile.get("url", ""))
        return bool(own.get("kind", profile["kind"]) != profile["kind"])

    def _refuse_silent_ovh(self, name: RoleName) -> None:
        """OVH is only the default: it gets no prompt, picture or key that was meant for another place."""
        own, prefix = self._own(name), f"IMAGELOOP_{name.upper()}__"
        if self.model_fields_set & OVH_CHOICES or "url" in own:
            return
        if any(self._points_elsewhere(other) for other in ROLES):
            raise BadSettings(
                f"The {name} is not set up. Set {prefix}URL or {prefix}KIND, "
                "or IMAGELOOP_PROFILE=ovh to send its work to OVH."
            )
        if "api_key" in own and own.get("kind") == "openai":
            raise BadSettings(f"{prefix}URL: required, to say which host {prefix}API_KEY is for")


def _identity(role: Role) -> str:
    """Open runs are on queues named after this, so for the same settings it must never change."""
    # After a crash, one may well raise a timeout or renew a key before resuming.
    same_provider = {"api_key", "timeout", "attempts", "rate_per_minute", "concurrency", "aliases"}
    unset = {name for name, value in role if name not in ALWAYS_IN_IDENTITY and value in (None, "", {})}
    return role.model_dump_json(exclude=same_provider | unset)


def _hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]


def load_settings(**overrides: Any) -> Settings:
    try:
        for name, value in dotenv_values(".env", encoding="utf-8-sig").items():
            if value and name.startswith(("TEMPORAL_", "AWS_")):  # Their libraries read only the environment.
                os.environ.setdefault(name, value)
        return Settings(**overrides)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        name = "__".join(map(str, problem["loc"])).upper()
        message = "unknown setting" if problem["type"] == "extra_forbidden" else problem["msg"]
        variable = name if name.startswith("OVH_") else f"IMAGELOOP_{name}"
        raise BadSettings(one_line(f"{variable}: {message.removeprefix('Value error, ')}")) from None
    except UnicodeError:
        raise BadSettings(".env: must be saved as UTF-8") from None
    except SettingsError as error:
        raise BadSettings(one_line(str(error))) from None
