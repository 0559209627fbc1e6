"""The graphs for a user who has none: Stable Diffusion from an empty canvas, or from a picture."""

from typing import Any

from imageloop.providers.comfyui.nodes import Nodes
from imageloop.providers.common import DEFAULT_STEPS


def _node(class_type: str, **inputs: Any) -> dict[str, Any]:
    return {"class_type": class_type, "inputs": inputs}


def _sampler(denoise: float) -> dict[str, Any]:
    return _node(
        "KSampler",
        model=["1", 0],
        positive=["2", 0],
        negative=["3", 0],
        latent_image=["4", 0],
        seed=0,
        steps=DEFAULT_STEPS,
        cfg=7.0,
        sampler_name="euler",
        scheduler="normal",
        denoise=denoise,
    )


STANDARD: Nodes = {
    "1": _node("CheckpointLoaderSimple", ckpt_name=""),
    "2": _node("CLIPTextEncode", text="", clip=["1", 1]),
    "3": _node("CLIPTextEncode", text="", clip=["1", 1]),
    "4": _node("EmptyLatentImage", width=1024, height=1024, batch_size=1),
    "5": _sampler(denoise=1.0),
    "6": _node("VAEDecode", samples=["5", 0], vae=["1", 2]),
    "7": _node("SaveImage", images=["6", 0], filename_prefix=""),
}


def repainting(strength: float) -> Nodes:
    return STANDARD | {
        "8": _node("LoadImage", image="%image%"),
        "9": _node("LoadImageMask", image="%mask%", channel="red"),
        "10": _node("VAEEncode", pixels=["8", 0], vae=["1", 2]),
        "4": _node("SetLatentNoiseMask", samples=["10", 0], mask=["9", 0]),
        "5": _sampler(denoise=strength),
    }
