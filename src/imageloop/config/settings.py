"""Settings from the environment or a `.env` file, and the roles that follow from them."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from dotenv import dotenv_values
from platformdirs import user_data_path
from pydantic import AfterValidator, Field, SecretStr, ValidationError, field_validator
from pydantic_core import to_json
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from imageloop.config.roles import (
    FAL_URL,
    IN_PROCESS,
    OPENAI_URL,
    OPENROUTER_URL,
    OVH_CHAT_URL,
    OVH_SD_URL,
    REPLICATE_URL,
    ROLES,
    ChatSettings,
    DrawingSettings,
    Role,
    RoleSettings,
    checked_key,
    checked_url,
    kinds_for,
    origin,
)
from imageloop.domain.names import TASK_QUEUE
from imageloop.domain.request import MODEL_NAME
from imageloop.domain.setup import HELPERS, RoleName, is_named, prefix_of
from imageloop.domain.text import one_line
from imageloop.errors import BadSettings

# The services' own variables. Each is sent to that host alone, and naming one chooses nothing.
HOST_KEYS = {
    origin(OPENAI_URL): "OPENAI_API_KEY",
    origin(OPENROUTER_URL): "OPENROUTER_API_KEY",
    origin(FAL_URL): "FAL_KEY",
    origin(REPLICATE_URL): "REPLICATE_API_TOKEN",
}
OPENAI_CHAT_MODEL, OPENAI_IMAGE_MODEL = "gpt-6-luna", "gpt-image-2.6-flare"
TAKEN_NAMES = {*ROLES, *HELPERS, "loop", "imageloop"}
OVH_CHOICES = {"profile", "ovh_token", "ovh_chat_url", "ovh_model", "ovh_sd_url"}
# What makes one role another, in the order that stored hashes have. The later ones count only if set.
IDENTITY = (
    *("kind", "url", "model", "device", "reasoning_effort", "threshold", "picture_side"),
    *("steps", "guidance", "sampler", "graph", "dialect"),
)
IDENTITY_IF_SET = ("sizes", "price", "extra", "instructions", "prompt_style", "edits", "transparency")
# What an editor or a fallback on the generator's host takes over, if it has another model
OF_THE_HOST = {
    *("kind", "url", "api_key", "dialect", "device", "sandbox", "aliases"),
    *("timeout", "attempts", "rate_per_minute", "concurrency"),
}

Url = Annotated[str, AfterValidator(checked_url)]
Key = Annotated[SecretStr, AfterValidator(checked_key)]
# One folder has one path, however it is spelt: locks and servers are known by it.
RealPath = Annotated[Path, AfterValidator(lambda path: Path(os.path.realpath(os.path.expanduser(path))))]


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

    profile: Literal["ovh", "openai", "horde", "local", "sandbox"] = "ovh"
    refiner: ChatSettings = ChatSettings()
    generator: DrawingSettings = DrawingSettings()
    critic: ChatSettings = ChatSettings()
    fallback: DrawingSettings = DrawingSettings()
    editor: DrawingSettings = DrawingSettings()
    locator: ChatSettings = ChatSettings()
    models: dict[str, DrawingSettings] = {}  # Further generators, by name

    ovh_token: Key = Field(default=SecretStr(""), validation_alias="OVH_AI_ENDPOINTS_ACCESS_TOKEN")
    ovh_chat_url: Url = Field(default=OVH_CHAT_URL, validation_alias="OVH_AI_ENDPOINTS_MODEL_URL")
    ovh_model: str = Field(default="gpt-oss-120b", validation_alias="OVH_AI_ENDPOINTS_MODEL_NAME")
    ovh_sd_url: Url = Field(default=OVH_SD_URL, validation_alias="OVH_AI_ENDPOINTS_SD_URL")

    openai_api_key: Key = Field(default=SecretStr(""), validation_alias="OPENAI_API_KEY")
    openrouter_api_key: Key = Field(default=SecretStr(""), validation_alias="OPENROUTER_API_KEY")
    fal_key: Key = Field(default=SecretStr(""), validation_alias="FAL_KEY")
    replicate_api_token: Key = Field(default=SecretStr(""), validation_alias="REPLICATE_API_TOKEN")

    home: RealPath = user_data_path("imageloop", appauthor=False)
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

    @field_validator("models")
    @classmethod
    def _checked_names(cls, models: dict[str, DrawingSettings]) -> dict[str, DrawingSettings]:
        for name in models:
            if name.lower() in TAKEN_NAMES or not re.fullmatch(MODEL_NAME, name):
                raise ValueError(
                    f"{name} can't be a model's name; use letters, digits and _, and no role's name"
                )
        return {name.lower(): model for name, model in sorted(models.items())}

    def role(self, name: RoleName) -> Role:
        """The role's own variables over its profile's, over its kind's defaults."""
        own = self._own(name)
        values = self._inherited(name) | own
        if values["kind"] == "function":
            return Role(name=name, **values)
        if values["kind"] not in (kinds := kinds_for(name)):
            raise BadSettings(f"{prefix_of(name)}KIND: must be one of {', '.join(kinds)}")
        values = kinds[values["kind"]] | values
        values["aliases"] = {k: v for k, v in values.get("aliases", {}).items() if k.lower() not in own}
        role = self._with_host_key(Role(name=name, **values))
        _refuse_misplaced(role)
        if not (role.url or role.sandbox or role.kind in IN_PROCESS):
            raise BadSettings(f"{role.variable('URL')}: required for kind {role.kind}")
        return role

    def with_functions(self, functions: Mapping[RoleName, object]) -> Self:
        """With these roles done by the caller's own functions. Only their limits are kept."""
        limits = {"timeout", "attempts", "rate_per_minute", "concurrency", "threshold", "picture_side"}
        limits |= {"price", "prompt_style", "edits", "transparency"}
        roles = {
            str(name): type(getattr(self, name))(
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
        helpers = HELPERS | dict.fromkeys(self.models, "generator")
        names += [name for name, helped in helpers.items() if helped in names and self._has(name)]
        return list(dict.fromkeys(names))

    @property
    def own_queue(self) -> str:
        """A queue named after the models, so that commands with different ones never trade work."""
        return self._queue(without=("price", "instructions"))

    @property
    def format_2_queue(self) -> str:
        """Where format 2 left these settings' open runs."""
        return self._queue(without=())

    def _queue(self, without: tuple[str, ...]) -> str:
        # A helper that a profile only implies is left out, as that profile's open runs began without it.
        names = [name for name in self.with_helpers(ROLES) if name in ROLES or self._own(name)]
        return f"{TASK_QUEUE}-{_hash((self.store, [_identity(self.role(name), without) for name in names]))}"

    def fingerprint(self, roles: Iterable[Role]) -> str:
        return _hash([_identity(role, without=("price",)) for role in roles])

    @property
    def names_providers(self) -> bool:
        return bool(self.model_fields_set & {*ROLES, *HELPERS, "models", *OVH_CHOICES})

    @property
    def secrets(self) -> list[str]:
        keys = [self.ovh_token, self.api_token, self.webhook_secret]
        keys += [getattr(self, variable.lower()) for variable in HOST_KEYS.values()]
        keys += [getattr(self, name).api_key for name in (*ROLES, *HELPERS)]
        keys += [model.api_key for model in self.models.values()]
        return [key.get_secret_value() for key in keys if key]

    def _own(self, name: RoleName) -> dict[str, Any]:
        if is_named(name) and name not in self.models:
            raise BadSettings(f"{prefix_of(name)}KIND: required, as no model is called {name}")
        own: RoleSettings = self.models[name] if is_named(name) else getattr(self, name)
        return own.model_dump(exclude_unset=True)

    def _has(self, helper: RoleName) -> bool:
        if own := self._own(helper):
            return own.get("kind") != "none"
        return helper == "locator" and self.profile == "local" and not self._points_elsewhere("critic")

    def _inherited(self, name: RoleName) -> dict[str, Any]:
        own = self._own(name)
        if name == "locator":
            return {"kind": "transformers", "device": self.critic.device}
        if own.get("kind") == "ovh" and origin(own.get("url", self.ovh_sd_url)) == origin(self.ovh_sd_url):
            return self._ovh(name)
        if name in HELPERS or is_named(name):
            return self._from_generator(name)
        profile = self._profile(name)
        if not self._points_elsewhere(name):
            self._refuse_silent_ovh(name)
            self._refuse_stray_key(name)
            return profile
        if own.get("kind", profile["kind"]) != profile["kind"]:
            return {}
        # Another host gets neither the profile's key nor its limits.
        return {name: profile[name] for name in ("kind", "model") if name in profile}

    def _from_generator(self, name: RoleName) -> dict[str, Any]:
        """Any other model is on the generator's host, unless it names another, or its own key."""
        own, prefix = self._own(name), prefix_of(name)
        if name == "fallback" and not own.keys() & {"kind", "url", "model", "graph"}:
            raise BadSettings(f"{prefix}KIND: required, or {prefix}MODEL, to say what takes over")
        try:
            generator = self.role("generator")
        except BadSettings:
            if not own.keys() & {"kind", "url"}:
                raise
            return {"kind": "openai"}
        same_host = origin(own["url"]) == origin(generator.url) if "url" in own else "api_key" not in own
        if not same_host and "kind" not in own and generator.kind in ("comfyui", "a1111"):
            raise BadSettings(f"{prefix}KIND: required, to say what kind of server it is")
        if not same_host or own.get("kind", generator.kind) != generator.kind:
            return {"kind": "openai"}
        if generator.kind in ("ovh", "function") and "url" not in own:
            raise BadSettings(
                f"{prefix}KIND: required, as a generator of kind {generator.kind} has no other model"
            )
        same_model = own.get("model", generator.model) == generator.model and "graph" not in own
        if name != "editor" and "kind" in own:  # Then it means its kind's own model.
            same_model = False
        values = (
            generator.model_dump(exclude={"name"})
            if same_model
            else generator.model_dump(include=OF_THE_HOST)
        )
        return values | {"aliases": {setting: generator.variable(setting) for setting in ("URL", "API_KEY")}}

    def _with_host_key(self, role: Role) -> Role:
        if role.key or not (variable := HOST_KEYS.get(origin(role.url))):
            return role
        if not (key := getattr(self, variable.lower())):
            raise BadSettings(f"{variable}: required for {role.label}")
        return role.model_copy(update={"api_key": key, "aliases": role.aliases | {"API_KEY": variable}})

    def _profile(self, name: RoleName) -> dict[str, Any]:
        draws = name == "generator"
        if self.profile == "sandbox":
            toy = {"kind": "a1111"} if draws else {"kind": "openai", "model": "sandbox"}
            return toy | {"sandbox": True, "url": "", "concurrency": 0}
        if self.profile == "local":
            return {"kind": "diffusers" if draws else "transformers"}
        if self.profile == "openai":
            usual = (
                {"model": OPENAI_IMAGE_MODEL}
                if draws
                else {"model": OPENAI_CHAT_MODEL, "reasoning_effort": "none"}
            )
            return {"kind": "openai", "url": OPENAI_URL} | ({} if "model" in self._own(name) else usual)
        if self.profile == "horde" and draws:
            return {"kind": "horde"}
        return self._ovh(name)

    def _ovh(self, name: RoleName) -> dict[str, Any]:
        draws = name not in ("refiner", "critic")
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

    def _refuse_stray_key(self, name: RoleName) -> None:
        """A key with no host may be OVH's, and a change of profile must not take it elsewhere."""
        own, prefix = self._own(name), prefix_of(name)
        elsewhere = self.profile == "openai" or self._profile(name)["kind"] == "horde"
        if elsewhere and "api_key" in own and not own.keys() & {"url", "kind"}:
            raise BadSettings(
                f"{prefix}KIND: required, or {prefix}URL, to say which host {prefix}API_KEY is for"
            )

    def _refuse_silent_ovh(self, name: RoleName) -> None:
        """OVH is only the default: it gets no prompt, picture or key that was meant for another place."""
        own, prefix = self._own(name), prefix_of(name)
        if self.model_fields_set & OVH_CHOICES or "url" in own:
            return
        if any(self._points_elsewhere(other) for other in ROLES):
            raise BadSettings(
                f"The {name} is not set up. Set {prefix}URL or {prefix}KIND, "
                "or IMAGELOOP_PROFILE=ovh to send its work to OVH."
            )
        if "api_key" in own and own.get("kind") == "openai":
            raise BadSettings(f"{prefix}URL: required, to say which host {prefix}API_KEY is for")


def _refuse_misplaced(role: Role) -> None:
    """A setting that this role would ignore is a mistake, which a user should hear of."""
    for setting, misplaced, reason in (
        ("PRICE", role.draws and len(role.prices) > 1, "a picture has one price, written like 0.04"),
        ("PRICE", role.name == "locator" and role.price, "the locator runs here, and has no price"),
        ("INSTRUCTIONS", role.name == "locator" and role.instructions, "the locator takes none"),
    ):
        if misplaced:
            raise BadSettings(f"{role.variable(setting)}: {reason}")


def _identity(role: Role, without: tuple[str, ...]) -> str:
    """Open runs are on queues named after this, so for the same settings it must never change.

    Keys and limits are no part of it: after a crash, one may well renew a key or raise a timeout.
    """
    values = role.model_dump(mode="json")
    optional = [name for name in IDENTITY_IF_SET if values[name] and name not in without]
    return to_json({name: values[name] for name in (*IDENTITY, *optional, "name", "sandbox")}).decode()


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
        message = "not a setting of this role" if problem["type"] == "extra_forbidden" else problem["msg"]
        variable = name if name.startswith("OVH_") or name in HOST_KEYS.values() else f"IMAGELOOP_{name}"
        raise BadSettings(one_line(f"{variable}: {message.removeprefix('Value error, ')}")) from None
    except UnicodeError:
        raise BadSettings(".env: must be saved as UTF-8") from None
    except SettingsError as error:
        if role := re.search(r'field "(\w+)"', str(error)):  # As for IMAGELOOP_FALLBACK=fal
            variable = "IMAGELOOP_MODELS__NAME" if role[1] == "models" else f"IMAGELOOP_{role[1].upper()}"
            raise BadSettings(f"{variable}: not a setting; use {variable}__KIND and the like") from None
        raise BadSettings(one_line(str(error))) from None
