"""diffusers' SDXL pipeline, made to go on from a checkpoint. Everything here blocks."""

import hashlib
import io
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import diffusers
import torch
from diffusers import StableDiffusionXLImg2ImgPipeline, StableDiffusionXLPipeline
from safetensors import SafetensorError
from safetensors.torch import load, save

from imageloop.providers.base import Order
from imageloop.providers.common import DEFAULT_STEPS, given, not_on_offer, quoted
from imageloop.providers.errors import Flaky, Rejected
from imageloop.providers.local.latent_notes import LatentNotes
from imageloop.providers.prompt_syntax import without_tags
from imageloop.roles import Role

# A checkpoint holds all the state that these keep from one step to the next.
SAMPLERS: dict[str, tuple[str, dict[str, Any]]] = {
    "euler": ("EulerDiscreteScheduler", {}),
    "euler_ancestral": ("EulerAncestralDiscreteScheduler", {}),
    "dpmpp_2m": ("DPMSolverMultistepScheduler", {"use_karras_sigmas": False}),
    "dpmpp_2m_karras": ("DPMSolverMultistepScheduler", {"use_karras_sigmas": True}),
    "ddim": ("DDIMScheduler", {}),
}
SMALL_GPU_BYTES = 11 * 2**30

Tensors = dict[str, Any]


class Sdxl:
    def __init__(self, role: Role) -> None:
        self.role, self.steps = role, role.steps or DEFAULT_STEPS
        sampler, (device, dtype) = _sampler(role), _hardware(role)
        try:
            self.pipeline = _load(role.model, device, dtype)
        except Exception as error:  # The hub, the loaders and torch each have errors of their own.
            raise _unloadable(role, error) from None
        if sampler:
            kind, options = sampler
            config = self.pipeline.scheduler.config
            self.pipeline.scheduler = getattr(diffusers, kind).from_config(config, **options)
        self.resumable = any(type(self.pipeline.scheduler).__name__ == kind for kind, _ in SAMPLERS.values())
        self.resumed = _Resumed(
            **self.pipeline.components,
            force_zeros_for_empty_prompt=self.pipeline.config.force_zeros_for_empty_prompt,
        )
        for pipeline in (self.pipeline, self.resumed):
            pipeline.set_progress_bar_config(disable=True)

    @staticmethod
    def describe(role: Role) -> str:
        """Fetches the model's index, and none of its weights."""
        _sampler(role)
        device, dtype = _hardware(role)
        try:
            kind = StableDiffusionXLPipeline.load_config(role.model).get("_class_name")
        except (OSError, ValueError) as error:
            raise _unloadable(role, error) from None
        if not str(kind).startswith("StableDiffusionXL"):
            raise _unloadable(role, f"it is a {kind}")
        slow = "; expect many minutes a picture" if device.type == "cpu" else ""
        return f"{role.model} on {device} in {str(dtype).removeprefix('torch.')}{slow}"

    def draw(self, order: Order, on_step: Callable[[int, int], None]) -> bytes:
        """`on_step` may raise, which leaves the last checkpoint for another try."""
        notes, stamp = LatentNotes(order.notes), self._stamp(order)
        generator = torch.Generator().manual_seed(order.seed)  # On the CPU: the same noise on any device.
        if (stored := notes.read()) is not None:
            if not (checkpoint := _read(stored, stamp)):
                notes.clear()  # Starting again is a new try, which the caller counts.
                raise Flaky(f"{self.role.label} found a checkpoint that is damaged, or from other settings")
            generator.set_state(checkpoint["generator"])
            self.resumed.checkpoint = checkpoint
            pipeline, first = self.resumed, int(checkpoint["done"])
            start = {"image": checkpoint["latents"], "latents": checkpoint["latents"].to(*self._placement())}
        else:
            pipeline, first, start = self.pipeline, 0, {"width": order.width, "height": order.height}

        def after_step(_: Any, index: int, _timestep: Any, tensors: Tensors) -> Tensors:
            done = first + index + 1
            total = len(pipeline.scheduler.timesteps)
            on_step(done, total)
            if self.resumable and done < total:
                state = {"stamp": stamp, "done": torch.tensor(done), "generator": generator.get_state()}
                notes.write(_pack(state | {"latents": tensors["latents"]} | _memory(pipeline.scheduler)))
            return tensors

        try:
            on_step(first, self.steps)
            [picture] = pipeline(
                prompt=without_tags(order.prompt),
                num_inference_steps=self.steps,
                generator=generator,
                callback_on_step_end=after_step,
                **given(
                    negative_prompt=without_tags(order.negative_prompt), guidance_scale=self.role.guidance
                ),
                **start,
            ).images
        except RuntimeError as error:  # Mostly a GPU that is out of memory.
            notes.clear()
            raise Flaky(f"{self.role.label} failed: {quoted(self.role, error)}") from None
        finally:
            notes.settle()
        buffer = io.BytesIO()
        picture.save(buffer, "PNG")
        notes.clear()
        return buffer.getvalue()

    def _placement(self) -> tuple[Any, Any]:
        return self.pipeline._execution_device, self.pipeline.unet.dtype

    def _stamp(self, order: Order) -> Any:
        """A checkpoint made with other words or settings would lead to a wrong picture."""
        role = self.role
        made_with = [role.model, self.steps, role.guidance, role.sampler]
        made_with += [order.prompt, order.negative_prompt, order.seed, order.width, order.height]
        return torch.tensor(list(hashlib.sha256(ascii(made_with).encode()).digest()), dtype=torch.uint8)


class _Resumed(StableDiffusionXLImg2ImgPipeline):  # type: ignore[misc]
    """The image-to-image loop is the same as text-to-image's, and can start at any step."""

    checkpoint: Tensors

    def get_timesteps(self, steps: int, _strength: float, device: Any, **_: Any) -> tuple[Any, int]:
        scheduler, done = self.scheduler, int(self.checkpoint["done"])
        if hasattr(scheduler, "set_begin_index"):
            scheduler.set_begin_index(done)
        for age in range(len(getattr(scheduler, "model_outputs", []))):
            if (output := self.checkpoint.get(f"output{age}")) is not None:
                scheduler.model_outputs[age] = output.to(device)
                scheduler.lower_order_nums += 1
        return scheduler.timesteps[done:], steps - done


def _memory(scheduler: Any) -> Tensors:
    """A multistep sampler's last outputs."""
    outputs = getattr(scheduler, "model_outputs", [])
    return {f"output{age}": output for age, output in enumerate(outputs) if output is not None}


def _pack(tensors: Tensors) -> bytes:
    return bytes(save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}))


def _read(data: bytes, stamp: Any) -> Tensors | None:
    with suppress(SafetensorError, KeyError):
        checkpoint: Tensors = load(data)
        if torch.equal(checkpoint["stamp"], stamp):
            return checkpoint
    return None


def _sampler(role: Role) -> tuple[str, dict[str, Any]] | None:
    if role.sampler and role.sampler not in SAMPLERS:
        raise not_on_offer(role, "SAMPLER", role.sampler, SAMPLERS)
    return SAMPLERS.get(role.sampler or "")


def _hardware(role: Role) -> tuple[Any, Any]:
    try:
        device = torch.device(
            role.device or torch.accelerator.current_accelerator(check_available=True) or "cpu"
        )
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise Rejected(f"{role.variable('DEVICE')}: can't be used ({quoted(role, error, 120)})") from None
    return device, torch.float32 if device.type == "cpu" else torch.float16


def _load(model: str, device: Any, dtype: Any) -> Any:
    options = {"dtype": dtype, "use_safetensors": True}
    try:  # Half the download, where the model has this variant.
        pipeline = StableDiffusionXLPipeline.from_pretrained(model, variant="fp16", **options)
    except (OSError, ValueError):
        pipeline = StableDiffusionXLPipeline.from_pretrained(model, **options)
    if device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory < SMALL_GPU_BYTES:
        pipeline.enable_model_cpu_offload(device=device)
        return pipeline
    return pipeline.to(device)


def _unloadable(role: Role, cause: object) -> Rejected:
    return Rejected(f"{role.variable('MODEL')}: can't be loaded as an SDXL pipeline ({quoted(role, cause)})")
