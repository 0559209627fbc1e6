"""What a model draws and reads well. Servers don't say, so it is told from the model's name."""

import re
from dataclasses import dataclass

from imageloop.domain.request import sides_of
from imageloop.domain.setup import PromptStyle
from imageloop.providers.base import Generator
from imageloop.providers.sizes import SDXL, Sizes


@dataclass(frozen=True)
class Family:
    sizes: Sizes
    prompt_style: PromptStyle = "clip"
    prompt_length: int = 4000
    ignores: frozenset[str] = frozenset()


def around(side: int, largest: float = 1.5) -> Sizes:
    """For a model that draws best at the area of a square with this side, and up to `largest` times that."""
    area = max(side, 64) ** 2
    step = 64 if side >= 512 else 16
    return Sizes(step=step, min_area=area * 2 // 3, max_area=int(area * largest), max_side=max(side, 64) * 2)


def only(*sizes: str) -> Sizes:
    return Sizes(choices=tuple(map(sides_of, sizes)))


UP_TO_A_MEGAPIXEL = Sizes(min_area=512 * 512)
# Their T5 reads 256 tokens, or 512 in FLUX.1-dev; a token is about four characters.
FLUX = Family(
    Sizes(step=16, min_area=512 * 512, max_area=1440 * 1440),
    "sentences",
    1000,
    frozenset({"negative_prompt"}),
)
SD3 = Family(SDXL, "sentences", 1000)
FAMILIES = {
    r"flux": FLUX,
    r"(sd|diffusion).?3|hidream|qwen|lumina": SD3,
    r"(sd|sdxl|sd.xl).turbo": Family(around(512)),
    r"xl|pony|illustrious|noobai|^$": Family(SDXL),
    r"(sd|diffusion|\bv).?v?1[._-]?[45]": Family(around(512)),
    r"(sd|diffusion).?v?2|\bv2.[01]": Family(Sizes(min_area=512 * 512, max_area=768 * 768)),
}


UNNAMED = Family(UP_TO_A_MEGAPIXEL)


def family_of(model: str, unknown: Family = UNNAMED, families: dict[str, Family] = FAMILIES) -> Family:
    """The first that matches counts. No name means SDXL."""
    name = re.split(r"[/\\]", model.lower().rstrip("/"))
    for text in (name[-1], "/".join(name)):  # A folder may say what the file's own name doesn't.
        for pattern, family in families.items():
            if re.search(pattern, text):
                return family
    return unknown


class FamilyGenerator(Generator):
    """A back end that runs whichever model it is given. The role's `SIZES` and `PROMPT_STYLE` come first."""

    @property
    def family(self) -> Family:
        return family_of(self.role.model)

    @property
    def ignores(self) -> frozenset[str]:
        return self.family.ignores

    @property
    def sizes(self) -> Sizes:
        return only(*self.role.sizes.split(",")) if self.role.sizes else self.family.sizes

    @property
    def prompt_style(self) -> PromptStyle:
        return self.role.prompt_style or self.family.prompt_style

    @property
    def prompt_length(self) -> int:
        return self.family.prompt_length
