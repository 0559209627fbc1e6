import asyncio
import io
import sys
import threading

import pytest
from PIL import Image

from imageloop.providers.errors import Flaky, Rejected
from imageloop.providers.local import diffusers_generator as diffusers_sdxl
from imageloop.providers.local import latent_notes
from imageloop.providers.progress import progress
from tests.support.orders import MemoryNotes, cancel, order, until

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
    monkeypatch.delitem(sys.modules, "imageloop.providers.local.sdxl_pipeline", raising=False)
    monkeypatch.setitem(sys.modules, "diffusers", None)
    generator = make("diffusers", model="any")
    for call in (generator.load, generator.diagnose):
        with pytest.raises(Rejected, match="needs diffusers: install imageloop with its extra `local`"):
            await call()


async def test_the_model_loads_once_for_concurrent_and_cancelled_callers(make, monkeypatch):
    loads, downloaded, status = [], threading.Event(), progress()
    monkeypatch.setattr(
        diffusers_sdxl, "_pipeline_class", lambda: lambda role: loads.append(downloaded.wait())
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
    monkeypatch.setattr(latent_notes, "PATIENCE_SECONDS", 0.1)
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
