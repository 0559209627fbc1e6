"""The services that one process uses, built from its settings."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from imageloop.config.roles import OPENROUTER_URL, Role, origin
from imageloop.config.settings import Settings
from imageloop.domain.setup import RoleName
from imageloop.providers.base import Chat, Generator, Locator, Provider
from imageloop.providers.functions import Function, provider_for_function
from imageloop.providers.service import Limits, RetryingService, Service
from imageloop.storage.files import make_home

CHATS = {"openai": "openai_chat:OpenAIChat", "transformers": "local.transformers_chat:TransformersChat"}
LOCATORS = {"transformers": "local.locator:Detector"}
GENERATORS = {
    "ovh": "ovh:OvhGenerator",
    "openai": "openai_images:OpenAIImages",
    "openrouter": "openrouter:OpenRouter",
    "fal": "fal:Fal",
    "replicate": "replicate:Replicate",
    "horde": "horde:Horde",
    "comfyui": "comfyui.generator:ComfyUI",
    "a1111": "a1111:Automatic1111",
    "diffusers": "local.diffusers_generator:Diffusers",
}


def chat_for(role: Role) -> Chat:
    chat: Chat = resolve_name(f"{__package__}.{CHATS[role.kind]}")(role)
    return chat


def generator_for(role: Role) -> Generator:
    # OpenRouter is OpenAI-compatible for chat alone.
    kind = "openrouter" if origin(role.url) == origin(OPENROUTER_URL) else role.kind
    generator: Generator = resolve_name(f"{__package__}.{GENERATORS[kind]}")(role)
    return generator


def locator_for(role: Role) -> Locator:
    locator: Locator = resolve_name(f"{__package__}.{LOCATORS[role.kind]}")(role)
    return locator


@dataclass(frozen=True)
class Services:
    """None stands for a role that this process doesn't take."""

    refiner: Service[Chat] | None = None
    critic: Service[Chat] | None = None
    locator: Service[Locator] | None = None
    generators: dict[RoleName, Service[Generator]] = field(default_factory=dict)

    def by_role(self) -> dict[RoleName, Service[Any]]:
        others = [each for each in (self.refiner, self.critic, self.locator) if each]
        return {each.role.name: each for each in others} | self.generators


@asynccontextmanager
async def open_services(
    settings: Settings,
    roles: Sequence[RoleName],
    *,
    retrying: bool = False,
    on_cluster: bool = False,
    functions: Mapping[RoleName, Function] | None = None,
) -> AsyncIterator[Services]:
    """`functions` are the caller's own, for the roles of kind `function`."""
    chosen = [settings.role(name) for name in settings.with_helpers(roles)]
    if not on_cluster and any(role.limited for role in chosen):
        make_home(settings.home)
    async with AsyncExitStack() as stack:
        if any(role.sandbox for role in chosen):
            from imageloop.sandbox.server import serving

            url = stack.enter_context(serving())
            chosen = [_on_sandbox(role, url) if role.sandbox else role for role in chosen]

        services: dict[str, Service[Any]] = {}
        for role in chosen:
            provider = _provider(role, functions or {})
            provider.neighbours = [other for other in chosen if other is not role]
            stack.push_async_callback(provider.close)
            limits = Limits(role, None if on_cluster else settings.home / "limits")
            services[role.name] = (RetryingService if retrying else Service)(provider, limits)
        generators = {role.name: services.pop(role.name) for role in chosen if role.draws}
        yield Services(**services, generators=generators)


def _on_sandbox(role: Role, url: str) -> Role:
    return role.model_copy(update={"url": f"{url}/v1" if role.kind == "openai" else url})


def _provider(role: Role, functions: Mapping[RoleName, Function]) -> Provider:
    if role.kind == "function":
        return provider_for_function(role, functions.get(role.name))
    if role.name == "locator":
        return locator_for(role)
    return generator_for(role) if role.draws else chat_for(role)
