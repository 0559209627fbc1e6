"""What a hosted model draws and reads well. Services don't say, so it is told from the model's name."""

import re
from dataclasses import dataclass, replace

from imageloop.domain.request import sides_of
from imageloop.domain.setup import PromptStyle
from imageloop.providers.sizes import SDXL, Sizes
from imageloop.roles import Role


@dataclass(frozen=True)
class Family:
    sizes: Sizes = SDXL
    prompt_style: PromptStyle = "sentences"
    prompt_length: int = 2000  # Characters: about the 512 tokens that a T5 encoder reads
    negative_prompt: bool = False


def _only(*sizes: str) -> Sizes:
    return Sizes(choices=tuple(map(sides_of, sizes)))


STABLE_DIFFUSION_XL = Family(prompt_style="clip", negative_prompt=True)
STABLE_DIFFUSION_1 = replace(
    STABLE_DIFFUSION_XL, sizes=Sizes(min_area=512 * 512, max_area=576 * 576, max_side=768, max_ratio=2)
)
UNKNOWN = Family()  # A megapixel, which all recent models draw, and nothing that it may not take

# The first that matches counts.
FAMILIES = {
    "gpt-image-1|chatgpt-image": Family(_only("1024x1024", "1536x1024", "1024x1536"), prompt_length=32_000),
    "gpt-image": Family(
        Sizes(step=16, min_area=655_360, max_area=8_294_400, max_side=3840), prompt_length=32_000
    ),
    "dall-e-2": Family(_only("256x256", "512x512", "1024x1024"), prompt_length=1000),
    "dall-e": Family(_only("1024x1024", "1792x1024", "1024x1792"), prompt_length=4000),
    "seedream": Family(Sizes(min_area=2560 * 1440, max_area=2048 * 2048, max_side=4096)),
    "nano-banana|gemini": Family(prompt_length=4000),
    "schnell": Family(Sizes(max_side=1408, max_ratio=2), prompt_length=1000),
    "flux": Family(Sizes(max_side=1408, max_ratio=2)),
    "qwen[-_ ]image": Family(negative_prompt=True),
    "(sd|stable[-_ ]diffusion)[-_ ]?v?3": Family(prompt_length=1000, negative_prompt=True),
    "stable-diffusion-xl-base-v10": replace(STABLE_DIFFUSION_XL, sizes=_only("1024x1024")),  # OVH's
    r"xl(?![a-z])|pony|illustrious|cascade": STABLE_DIFFUSION_XL,
    "(sd|stable[-_ ]diffusion)[-_ ]?v?[12]": STABLE_DIFFUSION_1,
}


def family_of(role: Role, unknown: Family = UNKNOWN) -> Family:
    """The role's own `PROMPT_STYLE` and `SIZES` come first."""
    family = next((each for names, each in FAMILIES.items() if re.search(names, role.model, re.I)), unknown)
    if role.prompt_style:
        negative = family.negative_prompt or (role.prompt_style == "clip" and family is unknown)
        family = replace(family, prompt_style=role.prompt_style, negative_prompt=negative)
    return replace(family, sizes=_only(*role.sizes.split(","))) if role.sizes else family
