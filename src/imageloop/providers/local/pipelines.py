"""A diffusers model, the pipelines that share its weights, and SDXL's checkpoints. Everything here blocks."""

import hashlib
import inspect
import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import diffusers
import torch
from diffusers import StableDiffusionXLImg2ImgPipeline
from safetensors import SafetensorError
from safetensors.torch import load, save

from imageloop import pictures
from imageloop.config.roles import Role
from imageloop.providers.base import Order
from imageloop.providers.common import DEFAULT_STEPS, given, not_on_offer, quoted, strength
from imageloop.providers.errors import Flaky, Rejected
from imageloop.providers.families import family_of
from imageloop.providers.local.diffusers_generator import LatentNotes
from imageloop.providers.local.offloading import place
from imageloop.providers.prompt_syntax import without_tags

# A checkpoint holds all the state that these keep from one step to the next.
SAMPLERS: dict[str, tuple[str, dict[str, Any]]] = {
    "euler": ("EulerDiscreteScheduler", {}),
    "euler_ancestral": ("EulerAncestralDiscreteScheduler", {}),
    "dpmpp_2m": ("DPMSolverMultistepScheduler", {"use_karras_sigmas": False}),
    "dpmpp_2m_karras": ("DPMSolverMultistepScheduler", {"use_karras_sigmas": True}),
    "ddim": ("DDIMScheduler", {}),
}


class Pipelines:
    def __init__(self, role: Role, neighbours: Sequence[Role]) -> None:
        self.role, (device, dtype) = role, _checked(role)
        try:
            self.pipeline = pipeline = _load(role.model, dtype)
            place(pipeline, device, neighbours)
        except Exception as error:  # The hub, the loaders and torch each have errors of their own.
            raise _unloadable(role, error) from None
        if role.sampler:
            kind, options = SAMPLERS[role.sampler]
            pipeline.scheduler = getattr(diffusers, kind).from_config(pipeline.scheduler.config, **options)

        # The pipelines that edit have other defaults, so those for drawing are given to all.
        own = {name: parameter.default for name, parameter in _parameters(pipeline).items()}
        steps = DEFAULT_STEPS if hasattr(pipeline, "unet") else own["num_inference_steps"]
        family = family_of(role.model)
        guidance = 0 if family.steps and family.cfg == 1 else own.get("guidance_scale")
        self.steps: int = role.steps or family.steps or steps
        self.guidance = guidance if role.guidance is None else role.guidance

        self.resumed = None
        known_sampler = any(type(pipeline.scheduler).__name__ == kind for kind, _ in SAMPLERS.values())
        if isinstance(pipeline, diffusers.StableDiffusionXLPipeline) and known_sampler:
            zeros = pipeline.config.force_zeros_for_empty_prompt
            self.resumed = Resumed(**pipeline.components, force_zeros_for_empty_prompt=zeros)

    @staticmethod
    def describe(role: Role) -> str:
        """Fetches the model's index, and none of its weights."""
        device, dtype = _checked(role)
        slow = "; expect many minutes a picture" if device.type == "cpu" else ""
        return f"{role.model} on {device} in {str(dtype).removeprefix('torch.')}{slow}"

    def draw(self, order: Order, on_step: Callable[[int, int], None], *, instructed: bool) -> bytes:
        """`on_step` may raise, which leaves the last checkpoint for another try."""
        notes, stamp = LatentNotes(order.notes), self._stamp(order)
        generator = torch.Generator().manual_seed(order.seed)  # On the CPU: the same noise on any device.
        resumed, first = None if order.image else self.resumed, 0
        pipeline, start = self._start(order, instructed)
        arguments = self._arguments(pipeline, order, start)
        if (stored := notes.read()) is not None:
            if not (resumed and (checkpoint := unpacked(stored, stamp))):
                notes.clear()  # Starting again is a new try, which the caller counts.
                raise Flaky(f"{self.role.label} found a checkpoint that is damaged, or from other settings")
            generator.set_state(checkpoint["generator"])
            pipeline, first = resumed, int(checkpoint["done"])
            arguments = self._arguments(pipeline, order, resumed.start_at(checkpoint))

        def after_step(_: Any, index: int, _timestep: Any, tensors: Tensors) -> Tensors:
            done, total = first + index + 1, first + pipeline.num_timesteps
            on_step(done, total)
            if resumed and done < total:
                notes.write(packed(stamp, done, tensors["latents"], generator, pipeline.scheduler))
            return tensors

        pipeline.set_progress_bar_config(disable=True)
        try:
            on_step(first, self.steps)
            picture = pipeline(**arguments, generator=generator, callback_on_step_end=after_step).images[0]
        except RuntimeError as error:  # Mostly a GPU that is out of memory.
            notes.clear()
            raise Flaky(f"{self.role.label} failed: {quoted(self.role, error)}") from None
        except (ValueError, TypeError) as error:
            settings = f"{self.role.variable('MODEL')} and {self.role.variable('EXTRA')}"
            raise Rejected(
                f"{self.role.label} failed: {quoted(self.role, error)}; check {settings}"
            ) from None
        finally:
            notes.settle()
            self.pipeline.maybe_free_model_hooks()  # Only the first pipeline knows what to offload.
        buffer = io.BytesIO()
        picture.save(buffer, "PNG")
        notes.clear()
        return buffer.getvalue()

    def _start(self, order: Order, instructed: bool) -> tuple[Any, dict[str, Any]]:
        """The pipeline for this order, and its own arguments."""
        if not order.image:
            return self.pipeline, {}
        start: dict[str, Any] = {"image": pictures.decode(order.image)}
        if instructed:
            return self.pipeline, start | given(prompt=without_tags(order.instruction))
        start["strength"] = min(max(strength(self.role, order), 1.01 / self.steps), 1)  # At least one step
        if order.mask:
            start["mask_image"] = pictures.decode(order.mask)
        task = diffusers.AutoPipelineForInpainting if order.mask else diffusers.AutoPipelineForImage2Image
        try:
            return task.from_pipe(self.pipeline), start
        except ValueError:
            raise Rejected(f"{self.role.variable('MODEL')}: diffusers can't edit with this model") from None

    def _arguments(self, pipeline: Any, order: Order, start: dict[str, Any]) -> dict[str, Any]:
        """Those that this pipeline takes."""
        role, taken = self.role, _parameters(pipeline)
        if unknown := role.extra.keys() - {"strength", *_parameters(self.pipeline), *taken}:
            raise not_on_offer(role, "EXTRA", min(unknown), taken)
        arguments = given(
            prompt=without_tags(order.prompt),
            negative_prompt=without_tags(order.negative_prompt),
            width=order.width,
            height=order.height,
            num_inference_steps=self.steps,
            guidance_scale=self.guidance,
        )
        return {name: value for name, value in (arguments | role.extra | start).items() if name in taken}

    def _stamp(self, order: Order) -> Any:
        role = self.role
        settings = [role.model, self.steps, role.guidance, role.sampler, *role.extra.items()]
        return stamp_of(
            [*settings, order.prompt, order.negative_prompt, order.seed, order.width, order.height]
        )


def _parameters(pipeline: Any) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(pipeline.__call__).parameters)


def _checked(role: Role) -> tuple[Any, Any]:
    """The device and the weights' type, once the settings are known to be usable."""
    if role.sampler and role.sampler not in SAMPLERS:
        raise not_on_offer(role, "SAMPLER", role.sampler, SAMPLERS)
    try:
        device = torch.device(
            role.device or torch.accelerator.current_accelerator(check_available=True) or "cpu"
        )
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise Rejected(f"{role.variable('DEVICE')}: can't be used ({quoted(role, error, 120)})") from None
    try:
        index = diffusers.DiffusionPipeline.load_config(role.model)
    except (OSError, ValueError) as error:
        raise _unloadable(role, error) from None
    if role.sampler and "unet" not in index:
        raise Rejected(f"{role.variable('SAMPLER')}: this model works only with its own; leave it unset")
    if device.type == "cpu":
        return device, torch.float32
    return device, torch.float16 if "unet" in index else torch.bfloat16  # Newer families overflow in float16.


def _load(model: str, dtype: Any) -> Any:
    options = {"dtype": dtype, "use_safetensors": True}
    try:  # Half the download, where the model has this variant.
        return diffusers.AutoPipelineForText2Image.from_pretrained(model, variant="fp16", **options)
    except (OSError, ValueError):
        return diffusers.AutoPipelineForText2Image.from_pretrained(model, **options)


def _unloadable(role: Role, cause: object) -> Rejected:
    return Rejected(f"{role.variable('MODEL')}: can't be loaded by diffusers ({quoted(role, cause)})")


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
