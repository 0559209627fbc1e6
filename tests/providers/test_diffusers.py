import asyncio
import io
import sys
import threading
from types import SimpleNamespace

import pytest
from PIL import Image, ImageChops

from imageloop import pictures
from imageloop.config.roles import Role
from imageloop.domain.setup import Editing
from imageloop.providers.base import progress
from imageloop.providers.errors import Flaky, Rejected
from imageloop.providers.local import diffusers_generator, offloading
from tests.support.orders import MemoryNotes, cancel, order, until
from tests.support.tiny_transformers import build_tiny
from tests.support.wire import png

STEPS = 10
slow = pytest.mark.slow


def small(**fields):
    return order(width=96, height=64, **fields)


class Steps:
    """Counts the network's passes, and holds the thread inside one of them."""

    def __init__(self, generator, hold_at=None):
        self.count, self.hold_at, self.go_on = 0, hold_at, threading.Event()
        generator._loader._loading.result().pipeline.unet.register_forward_pre_hook(self._pass)

    def _pass(self, *_):
        self.count += 1
        if self.count == self.hold_at:
            self.go_on.wait(60)


async def stop_half_way(generator, wanted):
    await generator.load()
    steps = Steps(generator, hold_at=6)
    drawing = asyncio.create_task(generator.draw(wanted))
    await until(lambda: steps.count == 6 and wanted.notes)
    await cancel(drawing)
    return steps


async def test_without_the_extra_it_says_what_to_install(make, monkeypatch):
    monkeypatch.delitem(sys.modules, "imageloop.providers.local.pipelines", raising=False)
    monkeypatch.setitem(sys.modules, "diffusers", None)
    generator = make("diffusers", model="any")
    for call in (generator.load, generator.diagnose):
        with pytest.raises(Rejected, match="needs diffusers: install imageloop with its extra `local`"):
            await call()


async def test_the_model_loads_once_for_concurrent_and_cancelled_callers(make, monkeypatch):
    loads, downloaded, status = [], threading.Event(), progress()
    monkeypatch.setattr(
        diffusers_generator, "_pipeline_class", lambda: lambda *_: loads.append(downloaded.wait())
    )
    generator = make("diffusers", model="some/model")
    first, *others = [asyncio.create_task(generator.load()) for _ in range(3)]
    await until(lambda: status.note.startswith("loading some/model"))
    await cancel(first)
    downloaded.set()
    await asyncio.gather(*others, generator.load())
    assert len(loads) == 1


@slow
@pytest.mark.parametrize("sampler", [None, "euler_ancestral", "dpmpp_2m", "dpmpp_2m_karras", "ddim"])
async def test_another_worker_goes_on_from_the_checkpoint_to_the_same_pixels(make, tiny_sdxl, sampler):
    first, second = (make("diffusers", model=tiny_sdxl, steps=STEPS, sampler=sampler) for _ in range(2))
    whole, wanted = await first.draw(small()), small()
    steps = await stop_half_way(first, wanted)
    steps.go_on.set()
    await until(lambda: not first._drawing)
    assert steps.count == 6

    assert await second.has_job(wanted)
    await second.load()
    resumed = Steps(second)
    assert await second.draw(wanted) == whole
    assert resumed.count == STEPS - 5 and not wanted.notes
    assert Image.open(io.BytesIO(whole)).size == (96, 64)


@slow
async def test_a_broken_or_foreign_checkpoint_is_forgotten_and_the_next_try_starts_again(make, tiny_sdxl):
    generator, other = make("diffusers", model=tiny_sdxl, steps=STEPS), small(seed=99)
    whole = await generator.draw(small())
    (await stop_half_way(generator, other)).go_on.set()
    await until(lambda: not generator._drawing)
    [(name, checkpoint)] = other.notes.items()
    for stored in (checkpoint, checkpoint[:-9], b"junk"):
        wanted = small(notes=MemoryNotes({name: stored}))
        with pytest.raises(Flaky, match="checkpoint"):
            await generator.draw(wanted)
        assert not await generator.has_job(wanted)
        assert await generator.draw(wanted) == whole


@slow
async def test_abandon_deletes_the_checkpoint(make, tiny_sdxl):
    generator, wanted = make("diffusers", model=tiny_sdxl, steps=STEPS), small()
    steps = await stop_half_way(generator, wanted)
    await generator.abandon(wanted)
    steps.go_on.set()
    await until(lambda: not generator._drawing and not wanted.notes)


@slow
async def test_a_store_that_hangs_does_not_hold_up_the_picture(make, tiny_sdxl, monkeypatch):
    monkeypatch.setattr(diffusers_generator, "PATIENCE_SECONDS", 0.1)
    generator, notes, back = make("diffusers", model=tiny_sdxl, steps=STEPS), MemoryNotes(), threading.Event()
    notes.write = lambda *_: back.wait()
    try:
        assert await generator.draw(small(notes=notes)) == await generator.draw(small())
    finally:
        back.set()


@slow
async def test_pictures_at_once_are_the_same_as_one_by_one(make, tiny_sdxl):
    generator = make("diffusers", model=tiny_sdxl, steps=4)
    together = await asyncio.gather(*(generator.draw(small(seed=seed)) for seed in range(3)))
    assert together == [await generator.draw(small(seed=seed)) for seed in range(3)]


@slow
async def test_guidance_and_sampler_change_the_picture(make, tiny_sdxl):
    settings = [{}, {"guidance": 0}, {"sampler": "ddim"}]
    assert len({await make("diffusers", model=tiny_sdxl, steps=3, **s).draw(small()) for s in settings}) == 3


@slow
@pytest.mark.parametrize("setting", ["model", "sampler", "device"])
async def test_a_wrong_setting_is_named(make, tiny_sdxl, tmp_path, setting):
    generator = make("diffusers", **{"model": tiny_sdxl, setting: str(tmp_path)})
    for call in (generator.load, generator.diagnose):
        with pytest.raises(Rejected, match=f"^IMAGELOOP_GENERATOR__{setting.upper()}"):
            await call()


@pytest.mark.parametrize(
    ("model", "style", "ignores", "editing"),
    [
        ("stabilityai/stable-diffusion-xl-base-1.0", "clip", set(), Editing(mask=True)),
        ("stabilityai/stable-diffusion-3.5-medium", "sentences", set(), Editing(mask=True)),
        ("black-forest-labs/FLUX.1-dev", "sentences", {"negative_prompt"}, Editing(mask=True)),
        ("black-forest-labs/FLUX.1-Kontext-dev", "sentences", {"negative_prompt"}, Editing(instruction=True)),
        ("someone/something-new", "clip", set(), Editing()),
    ],
)
async def test_a_family_is_known_by_name_before_anything_loads(make, model, style, ignores, editing):
    generator = make("diffusers", model=model)
    assert (generator.prompt_style, generator.ignores, generator.editing) == (style, ignores, editing)


@pytest.mark.parametrize(
    ("card", "others", "offloaded"),
    [
        (12, 0, "nothing"),
        (8, 0, "idle parts"),
        (24, 8.3, "nothing"),
        (16, 8.3, "idle parts"),
        (12, 8.3, "idle layers"),
    ],
)
def test_what_is_offloaded_depends_on_the_room_that_other_models_leave(card, others, offloaded):
    sdxl = [gib * offloading.GIB for gib in (4.8, 1.3, 0.2, 0.2)]
    assert offloading.offloading((card - others) * offloading.GIB, sdxl) == offloaded


@slow
def test_other_roles_on_the_card_count_once_for_each_model_before_they_load(monkeypatch, tmp_path):
    import torch
    import transformers

    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1)
    config.save_pretrained(tmp_path)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=10**9))
    chats = [Role(name=name, kind="transformers", model=str(tmp_path)) for name in ("refiner", "critic")]

    weights = 2 * transformers.GPT2Model(config).num_parameters()
    assert offloading.room_on(torch.device("cuda"), chats) == 10**9 - weights
    elsewhere = [role.model_copy(update={"device": "cuda:1"}) for role in chats]
    assert offloading.room_on(torch.device("cuda"), elsewhere) == 10**9


def edits():
    mask = Image.new("L", (64, 64))
    mask.paste(255, (0, 0, 32, 64))
    starts = [{}, {"image": png(1)}, {"image": png(2)}, {"image": png(1), "mask": pictures.to_png(mask)}]
    return [order(width=64, height=64, **start) for start in starts]


@slow
@pytest.mark.parametrize("offloaded", ["idle parts", "idle layers"])
async def test_offloading_changes_no_picture(make, tiny_sdxl, monkeypatch, offloaded):
    whole, lean = (make("diffusers", model=tiny_sdxl, steps=4) for _ in range(2))
    await whole.load()
    monkeypatch.setattr(offloading, "room_on", lambda *_: 0)
    monkeypatch.setattr(offloading, "offloading", lambda *_: offloaded)
    for wanted in edits():
        one, other = [pictures.decode(await each.draw(wanted)) for each in (lean, whole)]
        assert max(ImageChops.difference(one, other).tobytes()) <= 1  # Rounding
    unet = lean._loader._loading.result().pipeline.unet
    assert (
        hasattr(unet, "_hf_hook") if offloaded == "idle parts" else hasattr(unet.conv_in, "_diffusers_hook")
    )


@slow
async def test_edits_use_the_weights_that_draw_and_leave_drawing_as_it_was(make, tiny_sdxl):
    generator = make("diffusers", model=tiny_sdxl, steps=STEPS)
    await generator.load()
    steps = Steps(generator)
    drawn = [await generator.draw(wanted) for wanted in edits()]

    assert len(set(drawn)) == 4 and steps.count == STEPS + 5 + 5 + 9
    assert await generator.draw(edits()[0]) == drawn[0]
    assert generator.sizes.nearest(1024, 1024) <= (80, 80)


@slow
@pytest.mark.parametrize("name", ["FluxPipeline", "StableDiffusion3Pipeline"])
async def test_other_families_draw_and_edit(make, tmp_path, name):
    generator, status = make("diffusers", model=build_tiny(tmp_path, name), steps=4), progress()
    drawn = [await generator.draw(wanted) for wanted in edits()]

    assert len(set(drawn)) == 4 and {pictures.decode(each).size for each in drawn} == {(64, 64)}
    assert generator.prompt_style == "sentences" and generator.editing.mask and status.fraction == 1
    heeded = await generator.draw(order(width=64, height=64, negative_prompt="dogs")) != drawn[0]
    assert heeded == ("negative_prompt" not in generator.ignores)
    with pytest.raises(Rejected, match="SAMPLER: this model works only with its own"):
        await make("diffusers", model=str(tmp_path), sampler="ddim").diagnose()


@slow
async def test_kontext_is_given_the_instruction(make, tmp_path):
    extra = {"max_area": 64 * 64, "_auto_resize": False}
    generator = make("diffusers", model=build_tiny(tmp_path, "FluxKontextPipeline"), steps=2, extra=extra)
    told = [("a cat", "make it blue"), ("a dog", "make it blue"), ("a cat", "add a hat")]
    drawn = [await generator.draw(small(image=png(1), prompt=p, instruction=i)) for p, i in told]
    assert drawn[0] == drawn[1] != drawn[2]


@slow
async def test_extra_arguments_reach_the_pipeline_and_an_unknown_one_is_named(make, tiny_sdxl):
    plain, rescaled, wrong = (
        make("diffusers", model=tiny_sdxl, steps=2, extra=extra)
        for extra in ({}, {"guidance_rescale": 1}, {"x": 1})
    )
    assert await plain.draw(small()) != await rescaled.draw(small())
    with pytest.raises(Rejected, match=r"EXTRA: .* has no 'x'"):
        await wrong.draw(small())
