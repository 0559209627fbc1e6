"""One module for each wire protocol or in-process model, imported only when a role uses it."""

from pkgutil import resolve_name

from activities.providers.base import Chat, Generator
from imageloop.roles import Role

CHATS = {"openai": "openai_chat:OpenAIChat", "transformers": "transformers_chat:TransformersChat"}
GENERATORS = {
    "ovh": "ovh:OvhGenerator",
    "openai": "openai_images:OpenAIImages",
    "comfyui": "comfyui:ComfyUI",
    "a1111": "a1111:Automatic1111",
    "diffusers": "diffusers_sdxl:DiffusersSdxl",
}


def chat_for(role: Role) -> Chat:
    chat: Chat = resolve_name(f"{__name__}.{CHATS[role.kind]}")(role)
    return chat


def generator_for(role: Role) -> Generator:
    generator: Generator = resolve_name(f"{__name__}.{GENERATORS[role.kind]}")(role)
    return generator
