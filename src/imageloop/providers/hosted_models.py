"""The families of models that only services have, and the services' limits on the others."""

from imageloop.providers.families import FAMILIES, SD3, Family, only
from imageloop.providers.sizes import SDXL, Sizes


def _modern(sizes: Sizes = SDXL, prompt_length: int = 2000) -> Family:
    """It reads sentences and has no negative prompt. 2000 characters are about a T5's 512 tokens."""
    return Family(sizes, "sentences", prompt_length, frozenset({"negative_prompt"}))


UNKNOWN = _modern()  # A megapixel, which all recent models draw, and nothing that it may not take
FLUX_SIZES = Sizes(max_side=1408, max_ratio=2)  # Within the tightest host's limits

HOSTED_FAMILIES = {
    "gpt-image-1|chatgpt-image": _modern(only("1024x1024", "1536x1024", "1024x1536"), 32_000),
    "gpt-image": _modern(Sizes(step=16, min_area=655_360, max_area=8_294_400, max_side=3840), 32_000),
    "dall-e-2": _modern(only("256x256", "512x512", "1024x1024"), 1000),
    "dall-e": _modern(only("1024x1024", "1792x1024", "1024x1792"), 4000),
    "seedream": _modern(Sizes(min_area=2560 * 1440, max_area=2048 * 2048, max_side=4096)),
    "nano-banana|gemini": _modern(prompt_length=4000),
    "schnell": _modern(FLUX_SIZES, 1000),
    "flux": _modern(FLUX_SIZES),
    "diffusion.v3": SD3,
    "qwen.image": Family(SDXL, "sentences", 2000),
    "stable-diffusion-xl-base-v10": Family(only("1024x1024")),  # OVH's
    "cascade": Family(SDXL),
} | {pattern: family for pattern, family in FAMILIES.items() if pattern != "flux"}
