"""The kinds of back end that each role may have, and their default settings."""

from typing import Any

from imageloop.config.roles import Kind
from imageloop.domain.setup import RoleName, draws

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
