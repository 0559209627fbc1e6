"""Checkpoints of SDXL's denoising, and the pipeline that goes on from one. Everything here blocks."""

import hashlib
from contextlib import suppress
from typing import Any

import torch
from diffusers import StableDiffusionXLImg2ImgPipeline
from safetensors import SafetensorError
from safetensors.torch import load, save

Tensors = dict[str, Any]


class Resumed(StableDiffusionXLImg2ImgPipeline):  # type: ignore[misc]
    """The image-to-image loop is the same as text-to-image's, and can start at any step."""

    checkpoint: Tensors

    def start_at(self, checkpoint: Tensors) -> Tensors:
        """The call's arguments."""
        self.checkpoint, latents = checkpoint, checkpoint["latents"]
        return {"image": latents, "latents": latents.to(self._execution_device, self.unet.dtype)}

    def get_timesteps(self, steps: int, _strength: float, device: Any, **_: Any) -> tuple[Any, int]:
        scheduler, done = self.scheduler, int(self.checkpoint["done"])
        if hasattr(scheduler, "set_begin_index"):
            scheduler.set_begin_index(done)
        for age in range(len(getattr(scheduler, "model_outputs", []))):
            if (output := self.checkpoint.get(f"output{age}")) is not None:
                scheduler.model_outputs[age] = output.to(device)
                scheduler.lower_order_nums += 1
        return scheduler.timesteps[done:], steps - done


def stamp_of(made_with: list[Any]) -> Any:
    """A checkpoint made with other words or settings would lead to a wrong picture."""
    return torch.tensor(list(hashlib.sha256(ascii(made_with).encode()).digest()), dtype=torch.uint8)


def packed(stamp: Any, done: int, latents: Any, generator: Any, scheduler: Any) -> bytes:
    tensors = {
        "stamp": stamp,
        "done": torch.tensor(done),
        "latents": latents,
        "generator": generator.get_state(),
    }
    outputs = getattr(scheduler, "model_outputs", [])  # A multistep sampler's last ones
    tensors |= {f"output{age}": output for age, output in enumerate(outputs) if output is not None}
    return bytes(save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}))


def unpacked(data: bytes, stamp: Any) -> Tensors | None:
    with suppress(SafetensorError, KeyError):
        checkpoint: Tensors = load(data)
        if torch.equal(checkpoint["stamp"], stamp):
            return checkpoint
    return None
